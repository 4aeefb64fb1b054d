import importlib.util
import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def missing(reason):
    """Skip on a laptop, fail in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def data():
    """The folder of real data, with series/, files/ and smoke/."""
    folder = os.environ.get("XDYAD_DATA")
    if not folder or not Path(folder).is_dir():
        missing("set XDYAD_DATA to the folder of real ocean data")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def needs():
    """`needs("esmpy")` stops a test that an absent optional package would break."""

    def check(package):
        if importlib.util.find_spec(package) is None:
            missing(f"{package} is not installed; `make setup` installs it")

    return check

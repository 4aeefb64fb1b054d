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


@pytest.fixture(scope="session")
def _ocean():
    import xdyad

    return xdyad.samples.ocean(days=60, shape=(40, 56))


@pytest.fixture
def ocean(_ocean):
    """Sixty days of the sample sea on one tile; a copy that a test may spoil."""
    return _ocean.copy(deep=True)


@pytest.fixture(scope="session")
def tiny_model(_ocean):
    """A very small default network, trained just enough to differ from persistence."""
    options = {"widths": (8, 8, 8), "depths": (1, 1, 1), "latent": 8}
    return _ocean.dyad.fit(
        max_steps=12, options=options, learning_rate=0.01, batch_size=4, progress=False
    )

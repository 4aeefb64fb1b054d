import pytest

from tests.sources.conftest import breaches, own_home, service  # noqa: F401


@pytest.fixture(autouse=True)
def on_loopback(breaches):  # noqa: F811
    """Every cluster that these tests start stays on this machine."""

import pytest

from tests.verify.cases import noisy, record


@pytest.fixture(scope="module")
def truth():
    return record()


@pytest.fixture(scope="module")
def sst(truth):
    return truth[["thetao"]]


@pytest.fixture(scope="module")
def runs(sst):
    return noisy(sst)

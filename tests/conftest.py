import pytest

import ranef
from ranef.runtime.threads import one_blas_thread


@pytest.fixture
def sleep():
    return ranef.datasets.load("sleepstudy")


@pytest.fixture
def oats():
    return ranef.datasets.load("oats")


@pytest.fixture(scope="session")
def sleep_fit():
    return ranef.fit("Reaction ~ Days + (Days | Subject)", ranef.datasets.load("sleepstudy"))


@pytest.fixture
def dense_algebra():
    """BLAS's threads spin for many times as long while another test process has a core."""
    with one_blas_thread():
        yield

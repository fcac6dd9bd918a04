import pytest

import ranef


@pytest.fixture
def sleep():
    return ranef.datasets.load("sleepstudy")


@pytest.fixture
def oats():
    return ranef.datasets.load("oats")


@pytest.fixture(scope="session")
def sleep_fit():
    return ranef.fit("Reaction ~ Days + (Days | Subject)", ranef.datasets.load("sleepstudy"))

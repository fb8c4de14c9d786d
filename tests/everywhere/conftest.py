"""A test that takes `name` runs on every case of tests/cases."""

import pytest

from tests.cases import CASES


@pytest.fixture
def case(name):
    return CASES[name]


@pytest.fixture
def built(case, rng, device):
    return case.build(rng)


@pytest.fixture
def tolerance(case):
    return 1e-9 if case.dtypes[0] == "float64" else 2e-5

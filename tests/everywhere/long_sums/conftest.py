"""Each test runs with and without op determinism."""

import pytest


@pytest.fixture(params=["default", "deterministic"])
def summing(request, device):
    if request.param == "deterministic":
        request.getfixturevalue("determinism")

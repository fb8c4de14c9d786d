"""Depthwise convolutions, which have kernels of their own."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import diffops
from tests.ops.test_conv1d import compare, make


@settings(max_examples=60)
@given(
    channels=st.sampled_from([2, 3, 6, 8, 67, 260]),
    taps=st.sampled_from([1, 2, 4, 5, 8, 9, 17, 31, 40]),
    spare=st.sampled_from([0, 1, 14, 15, 16, 150]),
    dilation=st.sampled_from([1, 1, 2, 7]),
    padding=st.sampled_from(["valid", "same", "causal"]),
    dtype=st.sampled_from(["float32", "bfloat16", "float16"]),
    batch=st.sampled_from([1, 3, 20]),
)
def test_any_window(eager, channels, taps, spare, dilation, padding, dtype, batch):
    width = 1 + spare + (taps - 1) * dilation * (padding == "valid")
    options = {"groups": channels, "padding": padding, "dilation_rate": dilation, "dtype": dtype}
    activation = "silu" if dtype == "float32" else None
    sizes, rng = (batch, width, channels, channels, taps), np.random.default_rng(0)
    compare(eager, diffops.conv1d, rng, *sizes, activation=activation, terms=1, **options)


@pytest.mark.parametrize("taps", [3, 5, 19])
def test_an_infinity_stays_in_its_windows(eager, rng, taps):
    arrays = make(rng, 2, 80, 8, 8, taps, groups=8)
    arrays[0][0, 40, 1] = np.inf
    expected = np.zeros((2, 80, 8), bool)
    expected[0, 40 : 40 + taps, 1] = True
    output = eager(diffops.conv1d, *arrays, groups=8, padding="causal")
    np.testing.assert_array_equal(~np.isfinite(output), expected)

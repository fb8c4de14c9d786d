"""conv1d_transpose against a NumPy model that adds each input's window to the output."""

import contextlib

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import diffops
from tests.reference import products as reference
from tests.support import TF32_TOLERANCE, TOLERANCES, Runner, assert_all_close, refused


def check(run, rng, sizes, dtype="float32", tolerance=None, **options):
    batch, width, ins, outs, taps = sizes
    first = options.get("data_format") == "channels_first"
    shapes = (batch, ins, width) if first else (batch, width, ins), (taps, outs, ins), (outs,)
    scales = 1, max(ins, 1) ** -0.5, 1
    arrays = [
        (k * rng.standard_normal(x)).astype(dtype) for x, k in zip(shapes, scales, strict=True)
    ]
    [output] = reference.conv1d_transpose(*arrays, **options)[:1]
    grad = rng.standard_normal(output.shape).astype(dtype)
    expected = reference.conv1d_transpose(*arrays, grad=grad, **options)
    found = run.with_gradients(diffops.conv1d_transpose, *arrays, grad=grad, **options)
    assert_all_close(found, expected, tolerance or TOLERANCES[dtype], terms=1)


@settings(max_examples=40)
@given(
    st.tuples(
        *(st.sampled_from(x) for x in ([1, 3], [1, 9, 70], [1, 8, 33], [1, 4, 24], [1, 2, 5, 16]))
    ),
    st.sampled_from([1, 2, 3, 8]),
    st.sampled_from([1, 1, 2]),
    st.sampled_from(["valid", "same"]),
    st.sampled_from([None, None, 0, 1]),
    st.sampled_from(["channels_last", "channels_first"]),
    st.sampled_from([None, "tanh", "gelu"]),
    st.booleans(),
)
def test_any_window(eager, sizes, stride, dilation, padding, extra, layout, activation, portable):
    even = (sizes[4] - 1) * dilation % 2
    assume(extra is None or (extra < stride and not (padding == "same" and even and extra == 0)))
    options = {"strides": stride, "dilation_rate": dilation, "padding": padding}
    options |= {"output_padding": extra, "data_format": layout, "activation": activation}
    with diffops.portable() if portable else contextlib.nullcontext():
        check(eager, np.random.default_rng(0), sizes, **options)


@pytest.mark.parametrize("extra", [None, 0, 1])
def test_the_portable_form_of_one_tap_with_a_stride(run, rng, extra):
    """oneDNN's own gradient writes outside its memory here, with AVX-512."""
    with diffops.portable():
        check(run, rng, (3, 70, 1, 4, 1), strides=8, output_padding=extra)


@pytest.mark.parametrize(
    ("taps", "stride", "dilation"), [(2, 3, 1), (5, 2, 1), (8, 3, 1), (3, 2, 2)]
)
@pytest.mark.parametrize("padding", ["valid", "same"])
@pytest.mark.parametrize("extra", [None, 1])
def test_the_portable_form_of_an_unknown_kernel(
    device, rng, taps, stride, dilation, padding, extra
):
    options = {"strides": stride, "dilation_rate": dilation, "padding": padding}
    with diffops.portable():
        check(Runner(device, "graph"), rng, (2, 9, 3, 4, taps), output_padding=extra, **options)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("sizes", [(8, 256, 64, 32, 16), (2, 40, 16, 1, 8), (2, 9, 0, 3, 8)])
def test_a_vocoders_stage_in_every_type(run, rng, sizes, dtype):
    check(run, rng, sizes, dtype, strides=8, padding="same")


@pytest.mark.parametrize("outs", [128, 40])
def test_with_tf32(eager, rng, tf32, outs):
    options = {"strides": 8, "padding": "same", "activation": "tanh"}
    check(eager, rng, (8, 256, 256, outs, 16), tolerance=2 * TF32_TOLERANCE, **options)


def test_refuses_what_has_no_meaning():
    x, kernel = np.ones((1, 4, 3), np.float32), np.ones((2, 5, 3), np.float32)
    with refused("`output_padding` must be None, or from 0 to strides - 1 = 1, got 2"):
        diffops.conv1d_transpose(x, kernel, strides=2, output_padding=2)
    with refused("`output_padding` must not be 0"):
        diffops.conv1d_transpose(x, kernel, strides=2, padding="same", output_padding=0)
    with refused("`kernel` must have shape"):
        diffops.conv1d_transpose(x, kernel.swapaxes(1, 2))
    with refused("`padding` must be"):
        diffops.conv1d_transpose(x, kernel, padding="causal")

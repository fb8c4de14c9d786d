"""DCNv1 and DCNv2."""

from functools import partial

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import tensorflow as tf

import diffops
from tests import torch_calls
from tests.reference import resampling as reference
from tests.reference.sampling import window_layout
from tests.support import (
    TF32_TOLERANCE,
    TOLERANCES,
    assert_all_close,
    assert_close,
    assert_matches_torch,
    refused,
)


def convolve(images, offsets, kernel, bias=None, mask=None, **options):
    return diffops.modulated_deformable_conv2d(images, offsets, kernel, bias, mask=mask, **options)


def portable(*arrays, **options):
    with diffops.portable():
        return convolve(*arrays, **options)


def draw(rng, shape, filters, window=(3, 3), movers=1, dtype="float64", groups=1, **options):
    """The five arrays, and a gradient. Positions are exact in float32."""
    sites = shape[0], *map(len, window_layout(shape[1:3], window, **options)[0])
    kind, points = tf.as_dtype(dtype).as_numpy_dtype, movers * window[0] * window[1]
    shapes = shape, (*window, shape[3] // groups, filters), (filters,), (*sites, filters)
    images, kernel, bias, grad = (rng.standard_normal(x).astype(kind) for x in shapes)
    offsets = 2 * rng.standard_normal((*sites, 2 * points), np.float32)
    offsets, mask = (
        x.astype(np.result_type(kind, "f4")) for x in (offsets, rng.random((*sites, points)))
    )
    return [images, offsets, kernel, bias, mask], grad


def check(runner, arrays, grad, tolerance, function=convolve, **options):
    expected = reference.modulated_deformable_conv2d(*arrays, grad=grad, **options)
    found = runner.with_gradients(function, *arrays, grad=grad, **options)
    assert_all_close(found, expected, max(tolerance, 1e-6))


@pytest.mark.parametrize("name", torch_calls.CONVOLUTIONS)
@pytest.mark.parametrize("function", [convolve, portable])
def test_it_matches_torchvision(run, name, function):
    assert_matches_torch(run, partial(function, **torch_calls.CONVOLUTIONS[name][-1]), name)


@hypothesis.given(st.data())
def test_any_window_and_groups(eager, data):
    def pair(least, most):
        return data.draw(st.tuples(*[st.integers(least, most)] * 2))

    (groups, movers), (each, filters) = pair(1, 4), pair(1, 5)
    padding = data.draw(st.sampled_from(["same", "valid", pair(0, 3)]))
    options = {
        "strides": pair(1, 3),
        "dilation_rate": pair(1, 2),
        "padding": padding,
        "groups": groups,
    }
    shape = 2, *pair(7, 10), np.lcm(groups, movers) * each
    check(
        eager,
        *draw(np.random.default_rng(0), shape, groups * filters, pair(1, 4), movers, **options),
        0,
        **options,
    )


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(
    ("channels", "movers", "groups"), [(3, 1, 1), (96, 1, 1), (64, 2, 4), (12, 2, 3), (6, 1, 6)]
)
def test_any_channels_in_any_type(eager, rng, dtype, channels, movers, groups):
    arrays, grad = draw(rng, (2, 11, 13, channels), 24, movers=movers, dtype=dtype, groups=groups)
    check(eager, arrays, grad, 2 * TOLERANCES[dtype], groups=groups)


def test_tensor_cores(eager, rng, tf32):
    check(eager, *draw(rng, (2, 20, 20, 64), 64, dtype="float32"), TF32_TOLERANCE)


def test_deterministic_sums(eager, rng, determinism):
    check(eager, *draw(rng, (2, 9, 9, 8), 4, dtype="float32"), TOLERANCES["float32"])


@pytest.mark.parametrize("groups", [1, 2])
def test_columns_that_do_not_fit_at_once(eager, rng, groups):
    """Their parts end within rows and examples. Copies of one example give its results."""
    copies = 1100 if eager.device == "gpu" else 70
    arrays, grad = draw(rng, (1, 13, 17, 64), 6, dtype="float32", groups=groups)
    expected = reference.modulated_deformable_conv2d(*arrays, grad=grad, groups=groups)

    def many(i, x, shared):
        return shared * x if i in (2, 3) else np.repeat(x, copies, 0)

    given = [many(i, x, 1) for i, x in enumerate(arrays)]
    found = eager.with_gradients(convolve, *given, grad=many(0, grad, 1), groups=groups)
    assert_all_close(found, [many(i, x, copies) for i, x in enumerate(expected, -1)], 1e-4)


@pytest.mark.parametrize("activation", [None, "gelu", "tanh"])
def test_finite_differences(run, rng, activation):
    arrays, _ = draw(rng, (1, 3, 2, 2), 2, (2, 3), 2, groups=2)
    run.check_gradients(partial(convolve, activation=activation, groups=2), *arrays)


def test_without_offsets_it_is_a_convolution(eager, rng):
    (images, offsets, kernel, *_), _ = draw(rng, (2, 7, 8, 3), 4, (3, 5))
    expected = tf.nn.conv2d(images, kernel, 1, "SAME").numpy()
    assert_close(eager(convolve, images, 0 * offsets, kernel), expected, 1e-12)


@pytest.mark.parametrize("function", [convolve, portable])
def test_a_tap_that_is_not_finite_adds_nothing(eager, rng, function):
    arrays, grad = draw(rng, (1, 4, 5, 4), 3, dtype="float32")
    lost = rng.random(arrays[1].shape) < 0.2
    arrays[1][lost] = 1000
    expected = reference.modulated_deformable_conv2d(*arrays, grad=grad)
    arrays[1][lost] = rng.choice([np.nan, np.inf, -np.inf, 3e38, -1e19], lost.sum())
    assert_all_close(eager.with_gradients(function, *arrays, grad=grad), expected, 2e-5)


@pytest.mark.parametrize(
    ("shape", "filters"), [((0, 3, 3, 2), 4), ((2, 3, 3, 0), 4), ((2, 3, 3, 2), 0)]
)
def test_empty_tensors(eager, rng, shape, filters):
    arrays, grad = draw(rng, shape, filters)
    expected = [0 * grad + arrays[3], *(0 * x for x in arrays)]
    expected[4] = grad.sum((0, 1, 2))
    assert_all_close(eager.with_gradients(convolve, *arrays, grad=grad), expected, 1e-12)


@pytest.mark.parametrize(
    ("index", "shape", "options", "message"),
    [
        (1, (1, 4, 5, 17), {}, r"`offsets` must have 2\*G\*K channels with K = 9.*got 17"),
        (1, (1, 4, 5, 54), {}, "G a divisor of the channels of `images`, got 54"),
        (1, (1, 4, 5, 18), {"strides": 2}, r"`offsets` must have shape.*Ho = 2"),
        (2, (3, 3, 2, 6), {}, r"`kernel` must have shape.*C = 4.*groups = 1, got \[3, 3, 2, 6\]"),
        (2, (3, 3, 1, 6), {"groups": 4}, "divisible by groups = 4, got 6"),
        (3, (5,), {}, r"`bias` must have shape \[Cout\] with Cout = 6"),
        (4, (1, 4, 5, 18), {}, r"`mask` must have shape.*G\*K = 9"),
    ],
)
def test_mistakes_are_named(device, rng, index, shape, options, message):
    arrays, _ = draw(rng, (1, 4, 5, 4), 6)
    arrays[index] = np.ones(shape)
    with refused(message):
        convolve(*arrays, **options)

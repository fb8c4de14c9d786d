"""`grid_sample` and `resample`."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf

import diffops
from tests import torch_calls
from tests.reference import resampling as reference
from tests.support import TOLERANCES, assert_all_close, assert_close, assert_matches_torch, refused

every_option = pytest.mark.parametrize("name", torch_calls.GRIDS)
KINDS = [(2, "bilinear"), (2, "nearest"), (2, "bicubic"), (3, "bilinear")]


def portable(*arrays, **options):
    with diffops.portable():
        return diffops.grid_sample(*arrays, **options)


@every_option
@pytest.mark.parametrize("function", [diffops.grid_sample, portable])
def test_it_matches_pytorch(eager, name, function):
    assert_matches_torch(eager, partial(function, **torch_calls.GRIDS[name][1]), name)


@every_option
def test_every_option_matches_the_model_and_finite_differences(eager, rng, name):
    axes, options = torch_calls.GRIDS[name]
    arrays = rng.standard_normal((2, *[3, 1, 4][-axes:], 2)), rng.normal(0, 1.2, (2, 7, axes))
    grad, function = rng.standard_normal((2, 7, 2)), partial(diffops.grid_sample, **options)
    expected = reference.grid_sample(*arrays, grad=grad, **options)
    assert_all_close(eager.with_gradients(function, *arrays, grad=grad), expected, 1e-6)
    if options["mode"] == "nearest":
        eager.check_gradients(lambda x: function(x, arrays[1]), arrays[0])
    else:
        eager.check_gradients(function, *arrays)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 7, 8, 24, 264])
@pytest.mark.parametrize(("axes", "mode"), KINDS)
def test_any_channels_in_any_type(eager, rng, axes, mode, channels, dtype):
    kind, sites = tf.as_dtype(dtype).as_numpy_dtype, (2, 19, 37) if channels < 24 else (2, 5, 9)
    images = rng.standard_normal((2, *[4, 9, 11][-axes:], channels)).astype(kind)
    positions = np.float32(rng.uniform(-2, 12, (*sites, axes))).astype(np.result_type(kind, "f4"))
    grad = rng.standard_normal((*sites, channels)).astype(kind)
    found = eager.with_gradients(diffops.resample, images, positions, grad=grad, mode=mode)
    expected = reference.resample(images, positions, grad=grad, mode=mode)
    assert_all_close(found[:2], expected[:2], TOLERANCES[dtype])
    assert_close(found[2], expected[2], 2e-5)


@pytest.mark.parametrize("sites", [(), (5,), (70, 1), (1, 70), (2, 3, 1, 2), (0,), (3, 0)])
def test_the_points_may_have_any_axes(run, rng, sites):
    arrays = rng.standard_normal((3, 4, 5, 2)), rng.uniform(-1, 5, (3, *sites, 2))
    grad = rng.standard_normal((3, *sites, 2))
    expected = reference.resample(*arrays, grad=grad)
    assert_all_close(run.with_gradients(diffops.resample, *arrays, grad=grad), expected, 1e-6)


@pytest.mark.parametrize("shape", [(70_000, 1, 2), (1, 1100, 2000)])
def test_a_large_batch_and_a_large_image(eager, rng, shape, determinism):
    images, grad = rng.standard_normal((2, *shape, 1), np.float32)
    positions = np.float32(
        np.broadcast_to(np.moveaxis(np.indices(shape[1:])[::-1], 0, -1), (*shape, 2))
    )
    found = eager.with_gradients(diffops.resample, images, positions, grad=grad)
    assert_all_close(found[:2], [images, grad], 1e-7)


@pytest.mark.parametrize("shape", [(0, 2, 2, 3), (2, 0, 2, 3), (2, 2, 2, 0)])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
def test_empty_images_give_zeros(eager, shape, padding_mode):
    arrays, grad = (np.ones(shape), np.zeros((shape[0], 4, 2))), np.ones((shape[0], 4, shape[3]))
    found = eager.with_gradients(diffops.grid_sample, *arrays, grad=grad, padding_mode=padding_mode)
    assert_all_close(found, [0 * x for x in (grad, *arrays)], 0)


@every_option
@pytest.mark.parametrize("function", [diffops.grid_sample, portable])
def test_positions_that_are_not_finite_read_zeros_or_the_border(eager, rng, name, function):
    axes, options = torch_calls.GRIDS[name]
    images = rng.random((1, *[3] * axes, 2), np.float32)
    grid = np.float32([np.nan, np.inf, -np.inf, 3e38, -1e19])[None, :, None].repeat(axes, 2)
    output, to_images, to_grid = eager.with_gradients(
        function, images, grid, grad=np.ones((1, 5, 2)), **options
    )
    first, last = images.reshape(-1, 2)[[0, -1]] * (options["padding_mode"] == "border")
    assert_close(output[0], np.array([0 * first, last, first, last, first]), 1e-6)
    assert not to_grid.any() and to_images.sum() == pytest.approx(8 * first.any())


def test_a_gradient_that_nobody_wants_changes_no_other(device, rng):
    tensors = tf.constant(rng.random((2, 5, 6, 3))), tf.constant(rng.random((2, 7, 2)))
    expected = reference.grid_sample(*tensors, grad=np.ones((2, 7, 3)))[1:]
    for tensor, right in zip(tensors, expected, strict=True):
        with tf.GradientTape() as tape:
            tape.watch(tensor)
            output = diffops.grid_sample(*tensors)
        assert_close(tape.gradient(output, tensor).numpy(), right, 1e-6)


def test_a_penalty_on_the_slope_trains_the_image(run, rng):
    """As the eikonal loss of a neural field does."""
    grid = tf.constant(rng.uniform(-1, 1, (1, 6, 3)))

    def slopes(volume):
        with tf.GradientTape() as tape:
            tape.watch(grid)
            values = diffops.grid_sample(volume, grid, padding_mode="border")
        return tf.square(tape.gradient(values, grid))

    run.check_gradients(slopes, rng.standard_normal((1, 3, 2, 3, 1)))


@pytest.mark.parametrize(
    ("images", "grid", "options", "message"),
    [
        ((2, 3, 4), (2, 5, 2), {}, r"`images` must have shape \[B, H, W, C\] or"),
        ((2, 3, 4, 1), (2, 5, 3), {}, r"`grid` must have shape \[B, ..., 2\].*got \(2, 5, 3\)"),
        ((2, 3, 4, 1), (1, 5, 2), {}, r"`grid` must have shape \[B, ..., 2\].*got \(1, 5, 2\)"),
        ((2, 3, 3, 4, 1), (2, 3), {"mode": "bicubic"}, "'nearest' for volumes, got 'bicubic'"),
        ((2, 3, 4, 1), (2, 2), {"padding_mode": "wrap"}, "`padding_mode` must be 'zeros' or"),
    ],
)
def test_mistakes_are_named(device, images, grid, options, message):
    with refused(message):
        diffops.grid_sample(tf.ones(images), tf.ones(grid), **options)

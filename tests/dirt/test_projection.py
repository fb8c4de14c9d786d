import inspect

import numpy as np
import pytest
import tensorflow as tf

from diffops.dirt import matrices
from diffops.dirt.projection import unproject_pixels_to_rays
from tests.support import TOLERANCES, assert_all_close, run_in_session

SINGLE, DOUBLE = TOLERANCES["float32"], TOLERANCES["float64"]


def case(rng, cameras=(2,), grid=(2, 3)):
    """The arguments and the results."""
    pixels = rng.uniform(0, 20, [*cameras, *grid, 2])
    matrix = np.eye(4) + rng.uniform(-0.2, 0.2, [*cameras, 4, 4])
    size = rng.integers(20, 40, [*cameras, 2], np.int32)
    starts, ends = np.zeros([2, *cameras, *grid, 3])
    for a in np.ndindex(*cameras):
        for b in np.ndindex(*grid):
            (x, y), (width, height) = pixels[a + b], size[a]
            for points, z in (starts, -1), (ends, 0):
                world = [2 * x / width - 1, 1 - 2 * y / height, z, 1] @ matrix[a]
                points[a + b] = world[:3] / world[3]
    return [pixels, matrix, size], [starts, ends - starts]


def test_signature():
    names = ["pixel_locations", "clip_to_world_matrix", "image_size", "name"]
    assert list(inspect.signature(unproject_pixels_to_rays).parameters) == names


def test_rays_are_not_rounded_to_tf32(run, rng, tf32):
    (pixels, matrix, size), expected = case(rng, grid=(16, 16))
    found = run(unproject_pixels_to_rays, np.float32(pixels), np.float32(matrix), size)
    assert_all_close(found, expected, SINGLE)


@pytest.mark.parametrize("cameras", [(), (2,), (3, 2)])
@pytest.mark.parametrize("grid", [(), (0,), (2,), (2, 3)])
def test_batch_shapes(eager, rng, cameras, grid):
    arrays, expected = case(rng, cameras, grid)
    assert_all_close(eager(unproject_pixels_to_rays, *arrays), expected, DOUBLE)


def test_cameras_share_pixels_and_a_size(eager, rng):
    (pixels, matrix, size), _ = case(rng)
    expected = eager(unproject_pixels_to_rays, pixels[[0, 0]], matrix, size[[0, 0]])
    assert_all_close(eager(unproject_pixels_to_rays, pixels[:1], matrix, size[0]), expected, DOUBLE)


@pytest.mark.parametrize("known", [True, False])
def test_in_a_session(device, rng, known):
    arrays, expected = case(rng)
    found = run_in_session(device, unproject_pixels_to_rays, arrays, known)
    assert_all_close(found, expected, DOUBLE)


def test_image_corners_are_the_frustums_edges(device):
    inverse = tf.Variable(np.linalg.inv(matrices.perspective_projection(1, 3, 2, 0.5)))
    found = tf.function(lambda: unproject_pixels_to_rays([[0, 0], [8, 4]], inverse, (8, 4)))()
    # Clip space has z = 0 at the harmonic mean of near and far, 1.5.
    starts = np.array([[-2, 1, -1], [2, -1, -1]])
    assert_all_close([x.numpy() for x in found], [starts, starts / 2], SINGLE)


def test_gradients(eager, rng):
    (pixels, matrix, size), _ = case(rng, (), (2,))
    eager.check_gradients(lambda *x: tf.stack(unproject_pixels_to_rays(*x, size)), pixels, matrix)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(5, 3), (4, 4), 2], r"`pixel_locations` must have shape \[..., 2\], got \(5, 3\)"),
        ([2, (3, 4), 2], r"`clip_to_world_matrix` must have shape \[..., 4, 4\], got \(3, 4\)"),
        ([2, (4, 4), 3], r"`image_size` must have shape \[..., 2\], got \(3,\)"),
        ([2, (3, 4, 4), 2], r"`pixel_locations` .* of rank 1, got \(2,\)"),
        ([(5, 2), (3, 4, 4), 2], r"`pixel_locations` .* `clip_to_world_matrix`'s \[3\], got \[5\]"),
    ],
)
def test_wrong_shapes(shapes, message):
    with pytest.raises(ValueError, match=message):
        unproject_pixels_to_rays(*map(np.ones, shapes))

"""Antialiased pixels that are too crowded to cut, and so are scanned along lines.

The references are closed forms, and the same scene drawn so large that every pixel is exact.
"""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf

import diffops
from tests import real_meshes, scenes
from tests.reference import rasterise as point_sampled
from tests.support import assert_close, distance, gradient_at

draw = partial(diffops.rasterise, antialias=True)


def results(eager, vertices, colors, faces, side, factor=1):
    """The picture, and the gradients to the vertices and colours, of a smooth loss."""
    ramp = np.linspace(-1, 1, side)
    grad = np.stack(np.broadcast_arrays(ramp, ramp[:, None], 1 + 0 * ramp), -1)
    grad = grad.repeat(factor, 0).repeat(factor, 1) / factor**2
    scene = np.full(grad.shape, 0.2, vertices.dtype), vertices, colors.astype(vertices.dtype), faces
    pixels, _, *gradients = eager.with_gradients(draw, *scene, grad=grad)
    return pixels.reshape(side, factor, side, factor, 3).mean((1, 3)), *gradients


def motions(gradient, vertices):
    return real_meshes.affine_motions(gradient[None], vertices[None])


@pytest.mark.parametrize("side", [8, 32, 64])
def test_a_million_faces_keep_the_gradient_of_their_outline(device, side):
    points, faces = scenes.ball(500)

    def area(zoom):
        vertices = scenes.seen(points) * [zoom, zoom, 1, 1]
        return draw(tf.zeros([side, side, 1]), vertices, tf.ones([len(points), 1]), faces)

    assert gradient_at(area, 1) == pytest.approx(2 * np.sum(area(1.0)), rel=0.02)


def cloth(rng):
    """It has folds, which hide one another."""
    (sheet,), faces = scenes.sheet(rng, 300, reach=0.9, jitter=0)
    x, y = sheet[:, :2].T
    points = np.stack([x, y, 0.15 * np.sin(12 * x + 3 * y)], -1)
    return scenes.seen(points).numpy(), real_meshes.lit(points, faces), faces


def scan(rng):
    points, faces = scenes.ball(250)
    points *= 1 + 0.15 * np.sin(7 * points[:, :1]) * np.cos(6 * points[:, 1:2])
    colors = real_meshes.lit(points, faces)
    return scenes.seen(points + 3e-4 * rng.standard_normal(points.shape)).numpy(), colors, faces


def hair(rng):
    vertices, faces = scenes.hair(rng, 1500, width=3e-3)
    return vertices, 0.5 + vertices[:, :3], faces


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("make", "draws"), [(cloth, 1), (scan, 1), (hair, 6)])
def test_a_crowded_scene_is_close_to_the_exact_one(eager, rng, make, draws, dtype):
    """The gradients of hair are noisy, so their errors are root mean squares."""
    errors = []
    for _ in range(draws):
        vertices, colors, faces = make(rng)
        vertices = dtype(vertices)
        pixels, to_vertices, to_colors = results(eager, vertices, colors, faces, 12)
        exact = results(eager, vertices, colors, faces, 12, factor=40)
        error = np.abs(pixels - exact[0])
        assert 1e-4 < error.max() < 0.04 and error.mean() < 0.003
        of_motions = distance(motions(to_vertices, vertices), motions(exact[1], vertices))
        errors.append([of_motions, distance(vertices.T @ to_colors, vertices.T @ exact[2])])
    assert (np.mean(np.square(errors), 0) ** 0.5 < [0.03, 0.01]).all()


@pytest.mark.parametrize(
    ("count", "width"), [(1500, 3e-2), (1500, 3e-3), (1500, 1e-4), (9000, 5e-4)]
)
def test_the_gradient_of_the_width_of_hairs_is_unbiased(eager, rng, count, width):
    """From hairs that are many samples wide to those that most samples miss."""
    vertices, faces = scenes.hair(rng, count, width)
    vertices[:, :2] *= 0.9
    across = np.zeros_like(vertices)
    across[1::3] = vertices[1::3] - vertices[::3]

    def widening(shift, side):
        scene = np.zeros((side, side, 1)), vertices + np.r_[shift, 0, 0], 0.5 - vertices[:, 2:3]
        found = eager.with_gradients(draw, *map(np.float32, scene), faces, grad=scene[0] + 1)
        return (found[2] * across).sum() / side**2

    ratios = np.array([widening(x, 16) for x in rng.uniform(-0.15, 0.15, (16, 2))])
    ratios /= widening([0, 0], 512)
    assert ratios.mean() == pytest.approx(1, abs=0.03) and ratios.std() < 0.08


def test_an_intersection_of_dense_sheets_has_its_gradient_in_depth(eager, rng):
    (sheet,), faces = scenes.sheet(rng, 150, reach=1.1, jitter=0)
    level, slanted = (sheet * [1, 1, 0, 1] for _ in range(2))
    slanted[:, 2] = (sheet[:, 0] + 0.2 * sheet[:, 1] + 0.013) / 4
    colors = np.float32([[1], [0]]).repeat(len(sheet), 0)
    scene = np.zeros((4, 4, 1), np.float32), np.float32(np.r_[slanted, level]), colors
    gradient = eager.with_gradients(
        draw, *scene, np.r_[faces, faces + len(sheet)], grad=scene[0] + 1
    )[2]
    assert gradient[: len(sheet), 2].sum() == pytest.approx(-32, rel=0.03)


@pytest.mark.parametrize("reach", [0.5, 0.53])
def test_an_edge_counts_once_on_a_pixel_border_or_off_it(eager, rng, reach):
    (sheet,), faces = scenes.sheet(rng, 200, reach, jitter=0)
    scene = np.zeros((8, 8, 1)), sheet * [1, 1, 0, 1], np.ones((len(sheet), 1))
    gradient = eager.with_gradients(draw, *map(np.float32, scene), faces, grad=scene[0] + 1)[2]
    for sign in 1, -1:
        side = sign * sheet[:, 0] > 0.2
        assert gradient[side, 0].sum() == pytest.approx(sign * 32 * reach, rel=0.03)


def test_thousands_of_faces_in_a_pixel(run, rng):
    scene = scenes.dress(rng, *scenes.soup(rng, 6000, 0.02, batch=1), 1, 1, 7, np.float32)
    fine = point_sampled.forward(scene[0].repeat(256, 1).repeat(256, 2), *scene[1:])
    pixels, to_background, _, to_colors = run.with_gradients(draw, *scene, grad=scene[0] * 0 + 1)
    assert_close(pixels, fine.mean((1, 2), keepdims=True), 0.03)
    assert 0 < to_background.max() < 1
    assert_close(to_colors.sum((0, 1)) + to_background.ravel(), np.ones(7), 2e-3)


def test_determinism_repeats_bit_for_bit(eager, rng, determinism):
    vertices, colors, faces = hair(rng)
    first, second = (results(eager, np.float32(vertices), colors, faces, 12) for _ in range(2))
    assert all(a.tobytes() == b.tobytes() for a, b in zip(first, second, strict=True))
    exact = results(eager, np.float32(vertices), colors, faces, 12, factor=40)
    assert distance(motions(first[1], vertices), motions(exact[1], vertices)) < 0.03

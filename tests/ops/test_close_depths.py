"""Faces whose depths tie, or nearly do, in both modes."""

from itertools import permutations

import numpy as np
import pytest
import tensorflow as tf

import diffops
from diffops import render
from tests import scenes
from tests.support import distance, gradient_at

modes = pytest.mark.parametrize("antialias", [False, True])
types = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def doubled(vertices, faces, order):
    """The second copy has vertices of its own, and a colour that must not show."""
    colors = np.repeat(np.array([[1], [0]], vertices.dtype), len(vertices), 0)
    return np.r_[vertices, vertices], colors, np.r_[faces, faces[:, order] + len(vertices)]


@modes
@types
@pytest.mark.parametrize(("rings", "side"), [(2, 300), (8, 256), (60, 128), (120, 12)])
def test_the_earlier_copy_of_a_face_wins_in_any_corner_order(eager, antialias, dtype, rings, side):
    points, faces = scenes.ball(rings)
    vertices, white = dtype(scenes.seen(points)), np.ones((side, side, 1), dtype)
    for order in permutations(range(3)):
        pixels = eager(
            diffops.rasterise, white, *doubled(vertices, faces, order), antialias=antialias
        )
        assert pixels.min() > 1 - 1e-3 * antialias - 1e-6


@types
def test_peeling_finds_the_later_copy_next(device, rng, dtype):
    (vertices,), faces = scenes.soup(rng, 30, 0.3, batch=1, clipped=True)
    vertices, _, both = doubled(dtype(vertices), faces, [2, 1, 0])
    first = render.fragments(vertices, both, 90, 90)
    second = render.fragments(vertices, both, 90, 90, behind=first)
    covered = first.face_ids.numpy() >= 0
    assert covered.any() and (second.face_ids - first.face_ids == len(faces)).numpy()[covered].all()
    np.testing.assert_array_equal(first.depth, second.depth)


@modes
def test_a_second_side_changes_no_gradient(device, antialias):
    points, faces = scenes.ball(12)

    def picture(faces):
        black = tf.zeros([64, 64, 3])
        return lambda p: (
            diffops.rasterise(black, scenes.seen(p), points, faces, antialias=antialias) ** 2
        )

    once, twice = (gradient_at(picture(x), points) for x in (faces, np.r_[faces, faces[:, ::-1]]))
    assert distance(twice, once) < 1e-3


def poster(eye, gap, near, far, cells=1):
    """A wall and then, `gap` before it, a poster of 16 x 16 pixels if it is seen square on."""
    (sheet,), faces = scenes.sheet(np.random.default_rng(0), cells, reach=1, jitter=0)
    wall = np.c_[sheet[:, :2], np.zeros(len(sheet))]
    projection = render.perspective(2 * np.arctan(1.5 / np.linalg.norm(eye)), 1, near, far)
    vertices = render.project(np.r_[wall, wall / 2 + [0, 0, gap]], render.look_at(eye), projection)
    colors = np.float32([[0], [1]]).repeat(len(wall), 0)
    return tf.zeros([48, 48, 1]), vertices, colors, np.r_[faces, faces + len(wall)]


@pytest.mark.parametrize("cells", [1, 40])
@pytest.mark.parametrize("side", [0, 0.5])
@pytest.mark.parametrize(
    ("far_away", "gap", "near", "far"),
    [(100, 0.1, 0.01, 1000), (90, 0.008, 0.1, 100), (5, 2e-5, 0.1, 100), (1e6, 0.5, 0.1, None)],
)
def test_antialiasing_keeps_a_poster_that_the_default_mode_draws(
    device, far_away, gap, near, far, side, cells
):
    scene = poster([side * far_away, 0, far_away], gap, near, far and 1.2 * far, cells)
    sharp, smooth = (np.sum(diffops.rasterise(*scene, antialias=x)) for x in (False, True))
    area = 256 / np.hypot(1, side)  # Where rounding ties some of its depths, less is drawn.
    assert sharp > 0.8 * area and 0.97 * min(sharp, area) < smooth < 1.01 * area


@modes
@types
@pytest.mark.parametrize("depth", [-0.9, 0, 1e-20, 0.3, 0.999])
def test_the_least_difference_in_depth_counts(eager, antialias, dtype, depth):
    nearer = np.nextafter(dtype(depth), dtype(-1)) if depth else -1e-30
    shapes = (-2, 2, -2, 2, 0, depth), (-0.5, 0.5, -0.5, 0.5, 1, nearer)
    scene = scenes.rectangles(16, *shapes, dtype=dtype)
    assert eager(diffops.rasterise, *scene, antialias=antialias).sum() == pytest.approx(64)


@modes
@pytest.mark.parametrize("far_away", [5, 1e3, 1e8])
def test_an_intersection_has_its_gradient_however_far_away(device, antialias, far_away):
    """Moving the slanted plane forward by 1 shows 2 more of it across."""
    flat = np.float64([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]]) * 0.6 * far_away
    slanted = flat + (flat[:, :1] + 0.01 * far_away) * [0, 0, 0.5]
    cameras = render.look_at([0, 0, far_away]), render.perspective(0.4)
    colors, faces = np.float32([[0], [1]]).repeat(4, 0), np.r_[scenes.QUAD, scenes.QUAD + 4]

    def picture(forward):
        points = tf.concat([flat, slanted + tf.cast(forward, tf.float64) * [0, 0, far_away]], 0)
        vertices = tf.cast(render.project(points, *cameras), tf.float32)
        return diffops.rasterise(
            tf.zeros([64, 64, 1]), vertices, colors, faces, antialias=antialias
        )

    assert gradient_at(picture, 0) == pytest.approx(2 * 64 * 32 / np.tan(0.2), rel=0.02)

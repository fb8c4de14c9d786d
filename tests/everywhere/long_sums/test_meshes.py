"""Long sums in the rasteriser, its stages and the cameras."""

import numpy as np
import pytest
import tensorflow as tf

import diffops
from diffops import render
from tests import scenes
from tests.everywhere.long_sums import assert_counts

COVERING, FACE = np.float32([[-1, -1, 0, 1], [3, -1, 0, 1], [-1, 3, 0, 1]]), [[0, 1, 2]]


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize(("batch", "side"), [(1, 4096), (2**20, 1)])
def test_the_corners_of_one_face(summing, antialias, batch, side):
    background = tf.zeros([batch, side, side, 1])
    expected = batch * side**2 * np.array([[0.5], [0.25], [0.25]])
    assert_counts(
        lambda x: diffops.rasterise(background, COVERING, x, FACE, antialias=antialias),
        (3, 1),
        expected,
    )

    def slide(x):
        vertices = COVERING + (x - 1) * [1, 0, 0, 0]
        return diffops.rasterise(background, vertices, [[0], [-4], [0]], FACE, antialias=antialias)

    assert_counts(slide, (), batch * side**2)


def test_a_small_face_in_a_large_batch(summing):
    """Two of them cross, so that antialiasing must cut them."""
    shapes = (-0.5, 0.5, -0.5, 0.5, 1, 0), (0, 1, -0.5, 0.5, 1, 0.5)
    _, vertices, _, faces = scenes.rectangles(1, *shapes)

    def picture(x):
        colors = tf.repeat(x, 4, 0)
        return diffops.rasterise(
            tf.zeros([2**19, 1, 1, 1]), vertices, colors, faces, antialias=True
        )

    assert_counts(picture, (2, 1), [[2**17], [2**16]])


@pytest.mark.parametrize("cells", [1, 700])
@pytest.mark.parametrize("channels", [1, 5])
def test_an_attribute_that_every_face_has(summing, rng, cells, channels):
    vertices, faces = scenes.sheet(rng, cells, reach=1, jitter=0)
    found = render.fragments(np.float32(vertices), faces, 2048, 2048)
    assert_counts(lambda x: render.interpolate(x, 0 * faces, found), (1, channels), 2**22)


def test_the_depth_of_one_face(summing):
    def depth(x):
        return render.fragments(COVERING + (x - 1) * [0, 0, 1, 0], FACE, 4096, 4096).depth

    assert_counts(depth, (), 2**24)


def test_a_background_that_a_large_batch_shares(summing):
    nothing = tf.zeros([2**20, 3, 4])
    assert_counts(lambda x: diffops.rasterise(x, nothing, tf.ones([3, 1]), FACE), (1, 1, 1), 2**20)


def test_the_color_of_a_background(summing):
    def picture(x):
        return render.shade(lambda f: f.barycentrics, 0 * COVERING, FACE, 2048, 2048, background=x)

    assert_counts(picture, (3,), 2**22)


def test_a_camera(summing):
    assert_counts(lambda x: render.project(tf.ones([2**22, 3]), x), (4, 4), 2**22)

"""A gradient stays within 1e-3 however many points or pixels add to it.

Every term is 0.1, whose roundings do not cancel, and one plain float32 sum of them would be off by
percents.
"""

import numpy as np
import pytest
import tensorflow as tf

import diffops
from diffops import render
from tests import scenes
from tests.support import gradient_at

COVERING, FACE = np.float32([[-1, -1, 0, 1], [3, -1, 0, 1], [-1, 3, 0, 1]]), [[0, 1, 2]]


def assert_counts(function, shape, expected):
    found = gradient_at(lambda x: 0.1 * function(x), np.ones(shape))
    np.testing.assert_allclose(found, 0.1 * np.broadcast_to(expected, shape), rtol=1e-3, atol=0)


@pytest.fixture(params=["default", "deterministic"])
def summing(request, device):
    if request.param == "deterministic":
        request.getfixturevalue("determinism")


@pytest.mark.parametrize("filter", ["nearest", "linear", "mipmap"])
def test_one_texel(summing, filter):
    uv = tf.random.stateless_uniform([64, 512, 512, 2], [0, 0])
    slopes = tf.zeros([512, 512, 2, 2])
    assert_counts(
        lambda x: render.texture(x, uv, uv_derivatives=slopes, filter=filter), (1, 1, 1), 2**24
    )


@pytest.mark.parametrize("period", [2, 3, 1024])
def test_two_texels_of_a_large_texture(summing, period):
    """The second takes every so many points."""
    second = np.arange(3 << 22) % period == 0
    uv = np.where(second[:, None], np.float32([0.9, 0.1]), np.float32([0.1, 0.9]))
    expected = np.zeros((512, 512, 2))
    expected[51, 51], expected[460, 460] = (~second).sum(), second.sum()
    assert_counts(lambda x: render.texture(x, uv, filter="nearest"), (512, 512, 2), expected)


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


def test_what_a_large_batch_shares(summing):
    nothing, ramps = tf.zeros([2**20, 3, 4]), tf.tile([[[[0.0], [1]]]], [2**20, 1, 1, 1])
    assert_counts(lambda x: diffops.rasterise(x, nothing, tf.ones([3, 1]), FACE), (1, 1, 1), 2**20)
    assert_counts(lambda x: render.texture(ramps, x / 2), (1, 1, 2), [2**20, 0])


def test_the_color_of_a_background(summing):
    def picture(x):
        return render.shade(lambda f: f.barycentrics, 0 * COVERING, FACE, 2048, 2048, background=x)

    assert_counts(picture, (3,), 2**22)


def test_a_camera(summing):
    assert_counts(lambda x: render.project(tf.ones([2**22, 3]), x), (4, 4), 2**22)


@pytest.mark.parametrize("channels", [1, 16])
def test_the_one_pixel_that_every_query_attends_to(summing, channels):
    locations, weights = tf.fill([1, 2**21, 1, 1, 4, 2], 0.5), tf.ones([1, 2**21, 1, 1, 4])
    assert_counts(
        lambda x: diffops.deformable_attention(x, [(1, 1)], locations, weights),
        (1, 1, 1, channels),
        2**23,
    )


def test_the_one_pixel_that_every_window_reaches(summing):
    rows, columns = np.mgrid[:1024, :1024]
    offsets = np.float32(np.stack([-columns, -rows], -1))[None, :, :, None, None]
    expected = np.zeros((1, 1024, 1024, 4))
    expected[0, 0, 0] = 2**20
    weights = tf.ones(offsets.shape[:-1])
    assert_counts(
        lambda x: diffops.deformable_conv2d(x, offsets, weights, kernel_size=1),
        expected.shape,
        expected,
    )


@pytest.mark.parametrize("channels", [1, 8])
def test_the_weights_of_products(summing, channels):
    rows = 2**24 // channels
    inputs, kernel = tf.ones([16, rows // 16, channels]), tf.ones([channels, channels])

    def conv1d(kernel, bias=None):
        return diffops.conv1d(inputs, kernel[None], bias, algorithm="direct")

    assert_counts(conv1d, kernel.shape, rows)
    assert_counts(lambda x: conv1d(kernel, x), (channels,), rows)
    assert_counts(lambda x: diffops.inner_product(inputs, x), kernel.shape, rows)
    assert_counts(lambda x: diffops.inner_product(inputs, kernel, x), (channels,), rows)

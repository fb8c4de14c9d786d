"""A background that the loss never sees changes no gradient."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf

import diffops
from diffops import dirt, render
from tests import scenes
from tests.support import distance, gradient_at


def shaded(background, vertices, colors, faces, alpha=0):
    def shader(found):
        return tf.pad(
            render.interpolate(colors, faces, found),
            [[0, 0], [0, 0], [0, alpha]],
            constant_values=1,
        )

    return render.shade(shader, vertices, faces, *background.shape[:2], background=background)


def composited(background, vertices, colors, faces):
    def shader(found):
        return tf.where(found.covered, render.interpolate(colors, faces, found), background)

    return render.shade(shader, vertices, faces, *background.shape[:2])


WAYS = {
    "rasterise": diffops.rasterise,
    "antialias": partial(diffops.rasterise, antialias=True),
    "shade": shaded,
    "shade with alpha": partial(shaded, alpha=1),
    "shade, in the shader": composited,
    "dirt": partial(dirt.rasterise_deferred, shader_fn=tf.identity),
}
every_way = pytest.mark.parametrize("way", WAYS)
nothings = pytest.mark.parametrize("nothing", [1e6, np.inf, np.nan])


def depth_gradient(way, mesh, nothing, loss, side=64):
    points, faces = mesh

    def depth(points):
        vertices = scenes.seen(points)
        background = tf.fill([side, side, 1], float(nothing))
        return loss(WAYS[way](background, vertices, vertices[:, 3:], faces))

    return gradient_at(depth, points)


@every_way
@nothings
@pytest.mark.parametrize("rings", [16, 100])
def test_in_the_middle_of_a_ball(device, way, nothing, rings):
    found, expected = (
        depth_gradient(way, scenes.ball(rings), x, lambda image: image[24:40, 24:40])
        for x in (nothing, 0)
    )
    assert distance(found, expected) < 1e-4


@pytest.mark.parametrize("way", ["rasterise", "antialias", "shade"])
@nothings
def test_inside_a_real_mesh(device, real_mesh, way, nothing):
    points, faces = real_mesh
    black = tf.zeros([128, 128, 1])
    mask = WAYS["antialias"](black, scenes.seen(points), tf.ones_like(points[:, :1]), faces)
    inside = -tf.nn.max_pool2d(-mask[None], 3, 1, "SAME")[0] == 1
    assert np.sum(inside) > 100
    found, expected = (
        depth_gradient(way, real_mesh, x, lambda image: tf.where(inside, image, 0), 128)
        for x in (nothing, 0)
    )
    assert distance(found, expected) < 1e-4


@nothings
def test_behind_faces_that_cover_a_pixel_only_together(device, rng, nothing):
    """No layer of this soup is closed, and its crowded middle is scanned."""
    (vertices,), faces = scenes.soup(rng, 3000, 0.25, batch=1)
    colors = np.float32(rng.random((len(vertices), 1)))

    def picture(background):
        background = tf.fill([8, 8, 1], float(background))
        return lambda v: WAYS["antialias"](background, v, colors, faces)[2:6, 2:6]

    assert (
        distance(gradient_at(picture(nothing), vertices), gradient_at(picture(0), vertices)) < 1e-4
    )


@every_way
def test_a_loss_that_masks_out_what_is_not_finite_has_one_finite_gradient(device, way):
    def loss(image):
        return tf.where(tf.math.is_finite(image), image, 0) ** 2

    first, *others = (
        depth_gradient(way, scenes.ball(16), x, loss) for x in (np.nan, np.inf, -np.inf)
    )
    assert np.isfinite(first).all() and first.any()
    assert all(distance(other, first) < 1e-4 for other in others)


@nothings
@pytest.mark.parametrize("side", [16, 32])
def test_behind_a_million_faces(device, nothing, side):
    middle = slice(side * 5 // 16, side * 11 // 16)
    found, expected = (
        depth_gradient("antialias", scenes.ball(500), x, lambda image: image[middle, middle], side)
        for x in (nothing, 0)
    )
    assert distance(found, expected) < 1e-4

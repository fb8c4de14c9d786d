"""shade(..., background=)."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf

from diffops import render
from tests import scenes
from tests.support import assert_all_close, assert_close, refused


def over(background, vertices, colors, faces, size, **options):
    shader = partial(render.interpolate, colors, faces)
    return render.shade(shader, vertices, faces, *size, background=background, **options)


def in_the_shader(background, vertices, colors, faces, size, has_alpha, **options):
    def shader(found):
        own = render.interpolate(colors, faces, found)
        if has_alpha:
            own = own[..., -1:] * own[..., :-1] + (1 - own[..., -1:]) * background
        return tf.where(found.covered, own, background)

    return render.shade(shader, vertices, faces, *size, **options)


@pytest.mark.parametrize("has_alpha", [False, True])
@pytest.mark.parametrize("channels", [1, 3, 6])
@pytest.mark.parametrize("rings", [7, 60])
def test_it_equals_compositing_in_the_shader(run, rng, rings, channels, has_alpha):
    background, vertices, colors, faces = scenes.dress(
        rng, *scenes.blob(rings), 30, 37, channels + has_alpha
    )
    scene = background[..., :channels], vertices, colors, faces
    options = {"grad": rng.standard_normal(scene[0].shape), "size": (30, 37)}
    expected = run.with_gradients(in_the_shader, *scene, has_alpha=has_alpha, **options)
    assert_all_close(run.with_gradients(over, *scene, **options), expected, 1e-10)


@pytest.mark.parametrize("has_alpha", [False, True])
def test_it_equals_that_in_a_peeled_layer(eager, rng, has_alpha):
    background, vertices, colors, faces = scenes.dress(
        rng, *scenes.soup(rng, 40, 0.4), 30, 37, 3 + has_alpha
    )

    def second(function, background, vertices, colors, **options):
        behind = render.fragments(vertices, faces, 30, 37)
        return function(background, vertices, colors, faces, (30, 37), behind=behind, **options)

    scene, grad = (background[..., :3], vertices, colors), rng.standard_normal((2, 30, 37, 3))
    expected = eager.with_gradients(
        partial(second, in_the_shader, has_alpha=has_alpha), *scene, grad=grad
    )
    assert_all_close(
        eager.with_gradients(partial(second, over), *scene, grad=grad), expected, 1e-10
    )


def test_the_background_the_colors_and_alpha_match_finite_differences(run, rng):
    background, vertices, colors, faces = scenes.dress(rng, *scenes.soup(rng, 3, 0.8), 4, 5)
    run.check_gradients(
        lambda b, c: over(b, vertices, c, faces, (4, 5)), background[..., :2], colors
    )


@pytest.mark.parametrize("shape", [(), (3,), (2,), (9, 11, 3), (1, 9, 11, 2), (4, 9, 11, 3)])
def test_it_may_be_a_number_a_color_an_image_or_a_batch(run, rng, shape):
    _, (vertices,), (colors,), faces = scenes.dress(rng, *scenes.blob(6, 1), 1, 1)
    whole = np.broadcast_shapes(shape, (9, 11, shape[-1] if shape else 3))

    def spread(background, *mesh, size):
        batch = [
            tf.broadcast_to(x, [*whole[:-3], *x.shape])
            for x in map(tf.ensure_shape, mesh[:2], (vertices.shape, colors.shape))
        ]
        return over(tf.broadcast_to(background, whole), *batch, mesh[2], size)

    scene = np.asarray(rng.random(shape)), vertices, colors, faces
    options = {"grad": rng.standard_normal(whole), "size": (9, 11)}
    expected = run.with_gradients(spread, *scene, **options)
    assert_all_close(run.with_gradients(over, *scene, **options), expected, 1e-10)


def test_several_images_take_the_same_structure(device):
    (vertices,), faces = scenes.blob(6, 1)

    def shader(found):
        ones = tf.ones_like(found.barycentrics)
        return {"pair": (tf.cast(ones, tf.float16), found.depth), "ids": found.face_ids}

    behind = {"pair": ([0.25, 0.5, 2], np.full((12, 12), np.inf)), "ids": 999}
    vertices = tf.Variable(vertices)
    with tf.GradientTape() as tape:
        images = render.shade(shader, vertices, faces, 12, 12, background=behind)
    colors, depth = images["pair"]
    assert (colors.dtype, images["ids"].dtype) == (tf.float16, tf.int64)
    assert colors[0, 0].numpy().tolist() == [0.25, 0.5, 2] and colors[6, 6, 0] == 1
    assert depth[0, 0] == np.inf and abs(depth[6, 6]) < 1
    assert images["ids"][0, 0] == 999 and images["ids"][6, 6] < len(faces)
    with tf.GradientTape() as other:
        expected = over([0.25, 0.5, 2], vertices, np.ones((42, 3)), faces, (12, 12))
    assert_close(
        tape.gradient(colors, vertices).numpy(), other.gradient(expected, vertices).numpy(), 1e-9
    )


def test_nan_that_the_shader_makes_of_empty_pixels_stays_hidden(eager, rng):
    _, vertices, colors, faces = scenes.dress(rng, *scenes.blob(6), 1, 1)

    def picture(vertices, replaced):
        def shader(found):
            return tf.where(found.covered, render.interpolate(colors, faces, found), replaced)

        return render.shade(shader, vertices, faces, 20, 20, background=0.5)

    grad = rng.standard_normal((2, 20, 20, 3))
    found, expected = (
        eager.with_gradients(picture, vertices, grad=grad, replaced=np.float64(x))
        for x in (np.nan, 0)
    )
    assert_all_close(found, expected, 1e-12)


@pytest.mark.parametrize(
    ("background", "message"),
    [
        ([1, 2, 3, 4], "`background` must have the 3 channels of the shader's image, or one fewer"),
        (np.zeros((8, 9, 3)), r"`background` must have shape .* W = 8"),
        (np.zeros((8, 8)), r"`background` must have shape \[B, H, W, C\] or \[H, W, C\]"),
        (tf.zeros([8, 8, 3], tf.uint8), "`background` must be float64, as the shader's image is"),
    ],
)
def test_a_background_that_does_not_fit_is_refused(device, background, message):
    vertices, faces = scenes.blob(4)
    with refused(message):
        over(background, vertices, np.ones((20, 3)), faces, (8, 8))


@pytest.mark.parametrize("background", [0, (0, 0, 0), {"a": 0}, (0, None)])
def test_a_background_of_another_structure_is_refused(device, background):
    with refused("`background` must have"):
        render.shade(lambda f: (f.depth, f.depth), *scenes.blob(4), 8, 8, background=background)

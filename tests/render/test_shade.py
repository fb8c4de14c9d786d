"""Deferred shading."""

import numpy as np
import pytest
import tensorflow as tf

import diffops
from diffops import render
from tests import scenes
from tests.reference import rasterise as reference
from tests.support import assert_all_close, assert_close, refused


def deferred(background, vertices, colors, faces, shader=tf.identity):
    def shade(found):
        return shader(render.interpolate(colors, faces, found, background=background))

    return render.shade(shade, vertices, faces, *tf.unstack(tf.shape(background)[-3:-1]))


MESHES = {
    "blob": lambda rng: scenes.blob(7),
    "blob of sub-pixel faces": lambda rng: scenes.blob(80),
    "soup": lambda rng: scenes.soup(rng, 60, 0.3),
    "clipped": lambda rng: scenes.soup(rng, 30, 0.5, clipped=True),
}


@pytest.mark.parametrize("name", MESHES)
def test_matches_the_model(run, rng, name):
    scene = scenes.dress(rng, *MESHES[name](rng), 50, 61)
    grad, attributes = rng.standard_normal(scene[0].shape), reference.forward(*scene)
    image, to_attributes = np.sin(3 * attributes), 3 * np.cos(3 * attributes) * grad
    expected = [
        image,
        *reference.backward(*scene, to_attributes, shading=(lambda x: np.sin(3 * x), grad)),
    ]
    actual = run.with_gradients(deferred, *scene, grad=grad, shader=lambda x: tf.sin(3 * x))
    assert_all_close(actual, expected, 1e-8)


@pytest.mark.parametrize("name", ["blob", "soup", "clipped"])
def test_gives_rasterises_gradients_for_an_even_loss_and_no_welds(eager, rng, name):
    """The two differ only in which pixel's gradient weighs each side of a boundary."""
    background, vertices, colors, faces = scenes.dress(
        rng, *MESHES[name](rng), 50, 61, dtype=np.float32
    )
    split = (
        vertices[:, faces.ravel()],
        colors[:, faces.ravel()],
        np.arange(faces.size).reshape(-1, 3),
    )
    scene, grad = (0 * background + 0.4, *split), 0 * background + [1, -2, 0.5]

    def results(function):
        """The copies of a vertex are summed, as only that has a meaning."""
        found = eager.with_gradients(function, *scene, grad=grad)
        joined = np.zeros_like(vertices)
        np.add.at(joined, (slice(None), faces.ravel()), found[2])
        return [*found[:2], joined, found[3]]

    assert_all_close(results(deferred), results(diffops.rasterise), 1e-4)


def test_depth_has_the_gradient_of_a_channel_that_holds_it(run, rng):
    vertices, faces = scenes.soup(rng, 20, 0.4)
    vertices, grad = vertices / vertices[..., 3:], np.ones((2, 30, 30))

    def as_channel(vertices):
        channel = vertices[..., 2:3]
        return diffops.rasterise(np.ones((30, 30, 1)), vertices, channel, faces)[..., 0]

    actual = run.with_gradients(
        lambda v: render.shade(lambda found: found.depth, v, faces, 30, 30), vertices, grad=grad
    )
    expected = run.with_gradients(as_channel, vertices, grad=grad)
    assert_all_close([actual[0], actual[1][..., :3]], [expected[0], expected[1][..., :3]], 1e-9)


def assert_translation_matches(eager, draw, vertices, moved, tolerance, size=64, factor=16):
    """Compares with differences of a supersampled draw(vertices, size), for a ramp as the loss."""
    ramp = np.linspace(-1, 1, size)
    grad = (0.3 + ramp + 2 * ramp[:, None])[..., None]
    actual = eager.with_gradients(draw, vertices, size=size, grad=grad)[1]
    motion = vertices[:, 3:] * moved[:, None]

    def loss(shift):
        fine = eager(draw, vertices + shift * motion, size=size * factor)
        return (fine.reshape(size, factor, size, factor, 1).mean((1, 3)) * grad).sum()

    step = 0.5 / size  # A quarter of a pixel.
    expected = [(loss(step * axis) - loss(-step * axis)) / (2 * step) for axis in np.eye(4)[:2]]
    assert_close((actual * motion).sum(0)[:2], np.array(expected), tolerance)


@pytest.mark.parametrize("name", ["blob", "soup"])
def test_translation_matches_supersampled_differences(eager, rng, name):
    vertices, faces = scenes.blob(10, 1) if name == "blob" else scenes.soup(rng, 30, 0.3, batch=1)
    vertices = vertices[0] * [0.7, 0.7, 1, 1]
    colors = 0.6 + 0.15 * vertices[:, :1] + 0.1 * vertices[:, 1:2]

    def draw(vertices, size):
        return deferred(np.zeros((size, size, 1)), vertices, colors, faces, lambda x: tf.sin(3 * x))

    assert_translation_matches(eager, draw, vertices, np.ones(len(vertices)), 0.055)


def transparent(vertices, colors, faces, size, layers=4):
    """Each face lets half the light through."""
    image, behind = 0, None
    for layer in range(layers):
        color = render.shade(
            lambda found: render.interpolate(colors, faces, found),
            *(vertices, faces, size, size),
            behind=behind,
        )
        image += 0.5 ** (layer + 1) * color
        behind = render.fragments(vertices, faces, size, size, behind=behind)
    return image


@pytest.mark.parametrize("moved", range(3))
def test_an_edge_moves_the_layers_behind_it(run, moved):
    _, vertices, colors, faces = scenes.rectangles(
        1,
        (-0.31, 0.23, -0.4, 0.4, 1, 0),
        (-0.52, 0.61, -0.7, 0.7, 3, 0.2),
        (-0.83, 0.87, -0.9, 0.9, 7, 0.4),
        dtype=np.float64,
    )
    gradient = run.with_gradients(
        lambda v: transparent(v, colors, faces, 40), vertices, grad=np.ones((40, 40, 1))
    )[1]
    # The jump in brightness across each right edge, and that edge's length in pixels.
    jump = [(0.5 + 0.75 + 0.875) - (1.5 + 1.75), (1.5 + 1.75) - 3.5, 3.5][moved]
    expected = jump * [16, 28, 36][moved] * 20
    assert gradient[4 * moved + 1 : 4 * moved + 3, 0].sum() == pytest.approx(expected, rel=0.03)


def test_an_intersection_swaps_two_layers(eager):
    _, vertices, colors, faces = scenes.rectangles(
        1, (-2, 2, -2, 2, 1, lambda x: (x + 0.013) / 4), (-2, 2, -2, 2, 0, 0), dtype=np.float64
    )
    gradient = eager.with_gradients(
        lambda v: transparent(v, colors, faces, 64), vertices, grad=np.ones((64, 64, 1))
    )[1]
    assert gradient[:4, 2].sum() == pytest.approx(-8192 * (0.5 - 0.25), rel=0.032)


def test_a_transparent_blob_before_a_wall_matches_supersampled_differences(eager, rng):
    (blob,), blob_faces = scenes.blob(10, 1)
    (wall,), wall_faces = scenes.sheet(rng, 5)
    wall[:, 2] = 0.99 * wall[:, 3]
    vertices = np.concatenate([blob * [0.7, 0.7, 1, 1], wall])
    faces = np.concatenate([blob_faces, wall_faces + len(blob)])
    moved = np.arange(len(vertices)) < len(blob)
    colors = np.where(moved[:, None], 0.5 + 0.1 * vertices[:, :1], 2.0)

    def draw(vertices, size):
        return transparent(vertices, colors, faces, size)

    assert_translation_matches(eager, draw, vertices, moved, 0.055)


def test_away_from_edges_every_gradient_matches_finite_differences(run, rng):
    _, vertices, uv, faces = scenes.dress(rng, *scenes.sheet(rng, 1), 1, 1, 2)

    def draw(vertices, uv, image, gain):
        def shader(found):
            at, slopes = render.interpolate(uv, faces, found, derivatives=True)
            return gain * render.texture(image, at, uv_derivatives=6 * slopes, filter="mipmap")

        return render.shade(shader, vertices, faces, 3, 3)

    faces = faces[:1]
    vertices[0, faces[0]] = [[-9, -4, 0.2, 2], [7, -3, 0.3, 1.5], [0, 5, -0.2, 1]]
    run.check_gradients(draw, vertices, uv, rng.random((8, 8, 1)), rng.random(1))


def test_a_shader_may_return_several_images_of_any_type(run, rng):
    vertices, faces = scenes.blob(6)

    def shader(found):
        mask = tf.cast(found.covered, tf.float64)
        return {"half": tf.cast(mask, tf.float16), "flat": mask[..., 0], "ids": found.face_ids}

    def total(vertices):
        images = render.shade(shader, vertices, faces, 20, 20)
        assert images["ids"].dtype == tf.int64
        return tf.cast(images["half"], tf.float64) + images["flat"][..., None]

    def doubled(vertices):
        return diffops.rasterise(np.zeros((20, 20, 1)), vertices, np.full((42, 1), 2.0), faces)

    grad = np.ones((2, 20, 20, 1))
    expected = run.with_gradients(doubled, vertices, grad=grad)
    assert_all_close(run.with_gradients(total, vertices, grad=grad), expected, 1e-9)


def test_one_mesh_may_be_shaded_in_a_batch_of_ways(run, rng):
    vertices, faces = scenes.soup(rng, 6, 0.6, batch=1)
    colors, grad = rng.random((3, 18, 1)), rng.standard_normal((3, 12, 12, 1))

    def draw(vertices):
        return transparent(vertices, colors, faces, 12, layers=2)

    pixels, gradient = run.with_gradients(draw, vertices[[0, 0, 0]], grad=grad)
    actual = run.with_gradients(draw, vertices[0], grad=grad)
    assert_all_close(actual, [pixels, gradient.sum(0)], 1e-10)


def test_determinism_repeats_bit_for_bit(run, rng, determinism):
    scene = scenes.dress(rng, *scenes.blob(6), 90, 100, 12, np.float32)
    grad = rng.standard_normal(scene[0].shape)
    expected = reference.backward(*scene, grad, shading=(np.copy, grad))
    first, second = (run.with_gradients(deferred, *scene, grad=grad) for _ in range(2))
    assert_all_close(first[1:], expected, 1e-3)
    assert all(a.tobytes() == b.tobytes() for a, b in zip(first, second, strict=True))


def test_a_shader_must_return_an_image(device):
    mesh = *scenes.blob(4), 8, 8
    with refused(r"`shader\(fragments\)` must have shape .* H = 8"):
        render.shade(lambda found: found.barycentrics[:, ::2], *mesh)
    with refused(r"`shader\(fragments\)` must have shape"):
        render.shade(lambda found: tf.reduce_sum(found.depth), *mesh)
    with refused("`shader` must return an image, got None"):
        render.shade(lambda found: None, *mesh)
    with refused("`shader` must be a function, got ndarray"):
        render.shade(mesh[0], *mesh)

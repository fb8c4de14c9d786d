"""The rasteriser's gradients."""

import numpy as np
import pytest
import tensorflow as tf

import diffops
from tests import scenes
from tests.reference import rasterise as reference
from tests.support import assert_all_close, assert_close


def vertex_gradient(run, scene):
    """Of the sum of the pixels."""
    return run.with_gradients(diffops.rasterise, *scene, grad=np.ones_like(scene[0]))[2]


def test_background_and_colors_match_finite_differences(run, rng):
    background, vertices, colors, faces = scenes.dress(rng, *scenes.soup(rng, 3, 0.8), 5, 6, 2)
    run.check_gradients(lambda b, c: diffops.rasterise(b, vertices, c, faces), background, colors)


def test_vertices_away_from_edges_match_finite_differences(run, rng):
    background, vertices, colors, faces = scenes.dress(rng, *scenes.sheet(rng, 2), 9, 8, 2)
    run.check_gradients(lambda v: diffops.rasterise(background, v, colors, faces), vertices)


MESHES = {
    "fox": lambda rng: scenes.fox(),
    "coarse blob": lambda rng: scenes.blob(6),
    "blob of sub-pixel faces": lambda rng: scenes.blob(120),
    "soup": lambda rng: scenes.soup(rng, 60, 0.3),
    "clipped": lambda rng: scenes.soup(rng, 30, 0.5, clipped=True),
}


@pytest.mark.parametrize("name", MESHES)
def test_float64_matches_the_model(run, rng, name):
    scene = scenes.dress(rng, *MESHES[name](rng), 76, 90)
    grad = rng.standard_normal(scene[0].shape)
    expected = [reference.forward(*scene), *reference.backward(*scene, grad)]
    assert_all_close(run.with_gradients(diffops.rasterise, *scene, grad=grad), expected, 1e-8)


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 13, 33])
@pytest.mark.parametrize("name", ["coarse blob", "soup", "clipped"])
def test_float32_matches_the_model(eager, rng, name, channels):
    scene = scenes.dress(rng, *MESHES[name](rng), 76, 90, channels, np.float32)
    grad = rng.standard_normal(scene[0].shape)
    expected = [reference.forward(*scene), *reference.backward(*scene, grad)]
    assert_all_close(eager.with_gradients(diffops.rasterise, *scene, grad=grad), expected, 1e-3)


def test_flat_shaded_seams_match_the_model(eager, rng):
    vertices, faces = scenes.blob(9)
    unwelded = vertices[:, faces.ravel()], np.arange(faces.size).reshape(-1, 3)
    scene = scenes.dress(rng, *unwelded, 64, 64)
    grad = rng.standard_normal(scene[0].shape)
    actual = eager.with_gradients(diffops.rasterise, *scene, grad=grad)[1:]
    assert_all_close(actual, reference.backward(*scene, grad), 1e-8)


def test_silhouette_of_dirts_square(run):
    gradient = vertex_gradient(run, scenes.rectangles(128, (-0.625, -0.375, -0.125, 0.125, 1, 0)))
    assert gradient[1:3, 0].sum() == pytest.approx(1024, rel=0.004)


def test_silhouette_of_a_triangle_is_the_gradient_of_its_area(run):
    x, y = np.array([-0.61, 0.73, 0.09]), np.array([-0.52, -0.33, 0.68])
    vertices = np.stack([x, y, 0 * x, 0 * x + 1], -1)
    scene = np.zeros((64, 64, 1)), vertices, np.ones((3, 1)), np.array([[0, 1, 2]])
    j, k = [1, 2, 0], [2, 0, 1]
    dx, dy = 512 * (y[j] - y[k]), 512 * (x[k] - x[j])
    expected = np.stack([dx, dy, 0 * x, -x * dx - y * dy], -1)
    assert_close(vertex_gradient(run, scene), expected, 0.024)


def test_a_face_between_centres_has_no_gradient(eager):
    vertices = np.array([[0, 0, 0, 1], [0.3 / 32, 0, 0, 1], [0, 0.2 / 32, 0, 1]])
    scene = np.zeros((64, 64, 1)), vertices, np.ones((3, 1)), np.array([[0, 1, 2]])
    assert not vertex_gradient(eager, scene).any()


def test_crease(run):
    scene = scenes.rectangles(64, (-0.5, 0.007, -0.5, 0.5, 1, 0), (0.007, 0.5, -0.5, 0.5, 0.25, 0))
    assert vertex_gradient(run, scene)[[1, 2, 4, 7], 0].sum() == pytest.approx(768, rel=0.002)


def test_occlusion_moves_only_the_nearer_face(run):
    scene = scenes.rectangles(64, (-0.5, 0.007, -0.5, 0.5, 1, 0), (-2, 2, -2, 2, 0.25, 0.5))
    gradient = vertex_gradient(run, scene)
    assert gradient[1:3, 0].sum() == pytest.approx(768, rel=0.002)
    assert not gradient[4:].any()


def test_intersection_moves_both_faces_in_depth(run):
    scene = scenes.rectangles(
        64, (-2, 2, -2, 2, 1, lambda x: (x + 0.013) / 4), (-2, 2, -2, 2, 0, 0)
    )
    gradient = vertex_gradient(run, scene)
    assert gradient[:4, 2].sum() == pytest.approx(-8192, rel=0.032)
    assert gradient[4:, 2].sum() == pytest.approx(8192, rel=0.032)


@pytest.mark.parametrize("plane", [1, -1])
def test_cut_by_the_far_or_near_plane(run, plane):
    scene = scenes.rectangles(64, (-2, 2, -2, 20, 1, lambda x: x / 2 + 0.9 * plane))
    assert vertex_gradient(run, scene)[:, 2].sum() == pytest.approx(-4096 * plane, rel=1e-4)


@pytest.mark.parametrize(("name", "tolerance"), [("blob", 0.012), ("soup", 0.072)])
def test_translation_matches_supersampled_differences(eager, rng, name, tolerance):
    size, factor = 64, 16
    vertices, faces = scenes.blob(10, 1) if name == "blob" else scenes.soup(rng, 30, 0.3, batch=1)
    vertices[..., :2] *= 0.7  # Keeps all of it in view.
    colors = 0.6 + 0.15 * vertices[..., :1] + 0.1 * vertices[..., 1:2]
    ramp = np.linspace(-1, 1, size)
    grad = (ramp + 2 * ramp[:, None])[None, ..., None]
    actual = eager.with_gradients(diffops.rasterise, 0 * grad, vertices, colors, faces, grad=grad)[
        2
    ]

    def loss(shift):
        background = np.zeros((1, size * factor, size * factor, 1))
        fine = reference.forward(background, vertices + shift * vertices[..., 3:], colors, faces)
        return (fine.reshape(size, factor, size, factor).mean((1, 3)) * grad[0, ..., 0]).sum()

    step = 0.5 / size  # A quarter of a pixel.
    expected = [(loss(step * axis) - loss(-step * axis)) / (2 * step) for axis in np.eye(4)[:2]]
    assert_close((actual * vertices[..., 3:]).sum((0, 1))[:2], np.array(expected), tolerance)


def test_depth_and_mask_as_channels_have_gradients(run):
    background, vertices, _, faces = scenes.rectangles(16, (-0.5, 0.5, -0.5, 0.5, 1, 0.2))

    def depth_and_mask(vertices):
        channels = tf.stack([vertices[:, 2], tf.ones_like(vertices[:, 2])], -1)
        return diffops.rasterise(np.tile(background, 2), vertices, channels, faces)

    pixels, gradient = run.with_gradients(depth_and_mask, vertices, grad=np.ones((16, 16, 2)))
    assert pixels[8, 8].tolist() == pytest.approx([0.2, 1])
    assert gradient[:, 2].sum() == pytest.approx(64)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-3), (np.float64, 1e-8)])
def test_determinism_repeats_bit_for_bit(run, rng, determinism, dtype, tolerance, shared):
    *floats, faces = scenes.dress(rng, *scenes.blob(6, 3), 120, 130, 7, dtype)
    if shared:
        floats = [x[[0, 0, 0]] for x in floats]
    grad = rng.standard_normal(floats[0].shape) * np.logspace(-3, 3, 7)
    expected = reference.backward(*floats, faces, grad)
    if shared:
        floats[1:] = [x[0] for x in floats[1:]]
        expected = [expected[0], *(x.sum(0) for x in expected[1:])]
    first, *others = (
        run.with_gradients(diffops.rasterise, *floats, faces, grad=grad) for _ in range(3)
    )
    assert_all_close(first[1:], expected, tolerance)
    assert_close(first[3][..., 0] * 1e3, expected[2][..., 0] * 1e3, tolerance)
    for other in others:
        assert all(a.tobytes() == b.tobytes() for a, b in zip(first, other, strict=True))


def test_determinism_passes_nan_on(eager, determinism):
    scene = scenes.rectangles(8, (-1, -0.5, -1, 1, 1, 0), (0.5, 1, -1, 1, 1, 0))
    grad = np.ones((8, 8, 1))
    grad[:, 0] = np.nan
    colors = eager.with_gradients(diffops.rasterise, *scene, grad=grad)[3]
    assert np.isnan(colors[:4]).all() and colors[4:].sum() == pytest.approx(16)


@pytest.mark.parametrize("wanted", range(3))
def test_one_input_alone_gets_the_same_gradient(device, rng, wanted):
    *floats, faces = scenes.dress(rng, *scenes.blob(5), 16, 16)
    expected = reference.backward(*floats, faces, np.ones_like(floats[0]))[wanted]
    floats[wanted] = tf.Variable(floats[wanted])
    with tf.GradientTape() as tape:
        pixels = diffops.rasterise(*floats, faces)
    floats[wanted].assign(0 * expected)  # The backward pass sees what the forward pass saw.
    assert_close(tape.gradient(pixels, floats[wanted]).numpy(), expected, 1e-9)


def test_second_order_is_refused(device):
    background, vertices, colors, faces = scenes.rectangles(8, (-0.5, 0.5, -0.5, 0.5, 1, 0))
    vertices = tf.Variable(vertices)
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            pixels = diffops.rasterise(background, vertices, colors, faces)
        first = inner.gradient(pixels, vertices)
    with pytest.raises(LookupError, match="no second-order"):
        outer.gradient(first, vertices)

"""`shade` with shaders that jump where the mesh does not, or that read by pixel."""

from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf

import diffops
from diffops import dirt, render
from tests import scenes
from tests.reference import rasterise as reference
from tests.support import assert_all_close, distance, gradient_at


def own_rows(faces):
    """The indices of attributes that each face has for itself."""
    return np.arange(len(faces)).repeat(3).reshape(-1, 3)


def smooth(rng, side, cells, channels=3):
    return tf.image.resize(rng.standard_normal((cells, cells, channels)), (side, side), "bicubic")


def test_a_border_between_materials_has_a_gradient(run):
    sheet = np.float32(
        [[x, y, 0, 1] for y, middle in ((-2, 0.01), (2, 0.11)) for x in (-2, middle, 2)]
    )
    faces = np.array([[0, 1, 4], [0, 4, 3], [1, 2, 5], [1, 5, 4]])

    def picture(vertices):
        def shader(found):
            return render.interpolate([[1.0], [1], [0], [0]], own_rows(faces), found)

        return render.shade(shader, vertices, faces, 64, 64)

    gradient = run.with_gradients(picture, sheet, grad=np.ones((64, 64, 1)))[1]
    assert gradient[[1, 4], 0].sum() == pytest.approx(64 * 32, rel=1e-3)


@pytest.mark.parametrize("rings", [6, 60])
@pytest.mark.parametrize("jumps", ["materials", "flat normals", "uv seam"])
def test_jumps_across_welded_edges_move_as_in_the_antialiased_image(device, rng, jumps, rings):
    points, faces = scenes.ball(rings)
    corners, split = points[faces], np.arange(faces.size).reshape(-1, 3)
    middles = corners.mean(1, keepdims=True) + 0 * corners
    if jumps == "materials":
        colors = np.float32(middles > 0)
    elif jumps == "flat normals":
        colors = middles / 2 + 0.5
    else:
        turns = (np.arctan2(x[..., 2], -x[..., 0]) / (2 * np.pi) for x in (corners, middles))
        own, middle = turns
        colors = np.stack([own + np.round(middle - own) + 0.5] * 3, -1)
    colors, weights = np.float32(colors).reshape(-1, 3), smooth(rng, 128, 4)

    def moved(motion):
        turned = render.project(points, dirt.matrices.rodrigues(motion[:3]))[:, :3]
        return scenes.seen(turned + motion[3:])

    def shaded(motion):
        def shader(found):
            return render.interpolate(colors, split, found)

        return render.shade(shader, moved(motion), faces, 128, 128) * weights

    def exact(motion):
        vertices = tf.gather(moved(motion), faces.ravel())
        return diffops.rasterise(0 * weights, vertices, colors, split, antialias=True) * weights

    found, expected = (gradient_at(x, [0.1, 0.2, 0, 0, 0, 0]) for x in (shaded, exact))
    assert distance(found, expected) < 0.1


def test_welds_make_no_difference(device, rng, real_mesh):
    points, faces = real_mesh
    colors, weights = np.float32(rng.random((len(faces), 3))), smooth(rng, 128, 4)

    def picture(rows, indices):
        def shader(found):
            return tf.sin(3 * render.interpolate(colors, own_rows(faces), found))

        return lambda p: (
            render.shade(shader, tf.gather(scenes.seen(p), rows), indices, 128, 128) * weights
        )

    welded = gradient_at(picture(np.arange(len(points)), faces), points)
    split = gradient_at(picture(faces.ravel(), np.arange(faces.size).reshape(-1, 3)), points)
    assert distance(welded, split) < 0.03


@pytest.mark.parametrize("cells", [3, 8])
def test_a_welded_sheet_is_within_a_few_percent_of_finite_differences(device, rng, cells):
    _, vertices, colors, faces = scenes.dress(rng, *scenes.sheet(rng, cells), 1, 1)
    weights = tf.cast(smooth(rng, 64, 3), tf.float64)

    def loss(vertices):
        def shader(found):
            return tf.sin(2 * render.interpolate(colors, faces, found))

        return tf.reduce_sum(render.shade(shader, vertices, faces, 64, 64) * weights)

    (analytic,), (numeric,) = tf.test.compute_gradient(loss, [tf.constant(vertices)], delta=1e-7)
    assert distance(analytic, numeric) < 0.02


@pytest.mark.parametrize("rings", [8, 64])
def test_a_ball_of_two_materials_turns_back(device, rings):
    points, faces = scenes.ball(rings)
    colors = np.where(points[faces].mean(1)[:, 1:2] > 0, [1.0, 0.2, 0.2], [0.2, 0.2, 1.0])

    def picture(angle):
        def shader(found):
            return render.interpolate(colors, own_rows(faces), found)

        turned = render.project(points, dirt.matrices.rodrigues([0, 0, angle]))
        return render.shade(shader, scenes.seen(turned), faces, 128, 128, background=0)

    target, angle = picture(0.0), tf.Variable(np.radians(17), dtype=tf.float32)
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.02, 80))

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((picture(angle) - target) ** 2)
        optimizer.apply([tape.gradient(loss, angle)], [angle])

    for _ in range(80):
        step()
    assert abs(np.degrees(angle.numpy())) < 0.5


@pytest.mark.parametrize("rings", [8, 100])
@pytest.mark.parametrize("alpha", [0, 0.1, 1])
@pytest.mark.parametrize("how", ["in the shader", "background"])
def test_a_photograph_behind_glass_is_not_its_edge(device, rng, how, alpha, rings):
    points, faces = scenes.ball(rings)
    photo, weights, colors = smooth(rng, 64, 12), smooth(rng, 64, 3), points / 2 + 0.5

    def composited(found):
        own = render.interpolate(colors, faces, found)
        return tf.where(found.covered, alpha * own + (1 - alpha) * photo, photo)

    def with_alpha(found):
        return render.interpolate(np.c_[colors, alpha + 0 * colors[:, 0]], faces, found)

    def glass(shift):
        mesh = scenes.seen(points + shift), faces, 64, 64
        if how == "background":
            return render.shade(with_alpha, *mesh, background=photo) * weights
        return render.shade(composited, *mesh) * weights

    def opaque(shift, antialias):
        vertices = scenes.seen(points + shift)
        return diffops.rasterise(photo, vertices, colors, faces, antialias=antialias) * weights

    found = gradient_at(glass, [0, 0, 0])
    for antialias, tolerance in (False, 0.01), (True, 0.1):
        whole = gradient_at(partial(opaque, antialias=antialias), [0, 0, 0])
        assert np.linalg.norm(found - alpha * whole) <= (tolerance * alpha + 1e-6) * np.linalg.norm(
            whole
        )


@pytest.mark.parametrize("rings", [7, 80])
def test_a_shader_that_reads_by_pixel_matches_the_model(run, rng, rings):
    background, vertices, colors, faces = scenes.dress(rng, *scenes.blob(rings), 30, 37)
    light, grad = rng.random((30, 37, 3)), rng.standard_normal(background.shape)

    def picture(background, vertices, colors):
        def shader(found):
            return tf.sin(light * render.interpolate(colors, faces, found, background=background))

        return render.shade(shader, vertices, faces, 30, 37)

    scene = background, vertices, colors, faces
    inner = light * reference.forward(*scene)
    shading = lambda x: np.sin(light * x), grad
    expected = reference.backward(*scene, light * np.cos(inner) * grad, shading=shading)
    actual = run.with_gradients(picture, *scene[:3], grad=grad)
    assert_all_close(actual, [np.sin(inner), *expected], 1e-8)


def test_the_further_calls_change_nothing_for_a_shader_that_reads_only_fragments(eager, rng):
    """Mipmaps included, whose levels must be those of each fragment's own place."""
    points, faces = scenes.ball(30)
    texels, grad = rng.random((64, 64, 3)), rng.standard_normal((40, 40, 3))

    def shader(found):
        uv, slopes = render.interpolate(2 * points[:, :2], faces, found, derivatives=True)
        colors = render.texture(texels, uv, uv_derivatives=slopes, filter="mipmap")
        return tf.where(found.covered, colors * found.depth[..., None], 0.25)

    vertices = np.float64(scenes.seen(points))
    five, one = (
        eager.with_gradients(
            lambda v, x=x: render.shade(shader, v, faces, 40, 40, background=x), vertices, grad=grad
        )
        for x in (None, 0.25)
    )
    assert_all_close(five, one, 1e-10)


def test_the_shader_is_called_again_only_for_a_gradient_to_the_vertices(device):
    (vertices,), faces = scenes.blob(6, 1)
    vertices, gain, calls = tf.Variable(vertices), tf.Variable(np.float64(2)), []

    def shader(found):
        calls.append(found.offset)
        return gain * found.barycentrics

    def offsets(vertices, **options):
        calls.clear()
        render.shade(shader, vertices, faces, 8, 8, **options)
        return list(calls)

    assert offsets(vertices) == [None]
    with tf.GradientTape():
        assert offsets(vertices.numpy()) == offsets(vertices, background=0) == [None]
        assert len(offsets(vertices)) == 5 and calls[-1] is None


def test_a_graph_without_a_gradient_runs_the_shader_once(device):
    (vertices,), faces = scenes.blob(6, 1)
    runs = []

    def shader(found):
        def count(depth):
            runs.append(1)
            return depth

        image = tf.numpy_function(
            count, [tf.stop_gradient(found.depth)], tf.float64, stateful=False
        )
        return tf.ensure_shape(image, [8, 8])

    picture = tf.function(lambda v: render.shade(shader, v, faces, 8, 8), autograph=False)
    picture(tf.constant(vertices))
    assert len(runs) == 1


def test_a_saved_model_keeps_the_gradient_of_a_shader_that_reads_by_pixel(device, rng, tmp_path):
    points, faces = scenes.ball(40)
    photo = smooth(rng, 32, 12)

    def picture(points):
        def shader(found):
            return photo * (1 + render.interpolate(points, faces, found))

        return render.shade(shader, scenes.seen(points), faces, 32, 32) ** 2

    module = tf.Module()
    module.picture = tf.function(picture, [tf.TensorSpec(points.shape)], autograph=False)
    tf.saved_model.save(module, tmp_path)
    loaded = tf.saved_model.load(tmp_path).picture
    assert distance(gradient_at(loaded, points), gradient_at(picture, points)) < 1e-4

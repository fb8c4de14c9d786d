"""`shade(antialias=True)`, and culling."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf
import trimesh
from scipy.spatial.transform import Rotation

import diffops
from diffops import render
from tests import real_meshes, scenes, smooth_edges
from tests.support import assert_all_close, assert_close, refused


def smooth(background, vertices, colors, faces, **options):
    shader, size = (
        partial(render.interpolate, colors, faces),
        tf.unstack(tf.shape(background)[-3:-1]),
    )
    return render.shade(
        shader, vertices, faces, *size, background=background, antialias=True, **options
    )


@pytest.mark.parametrize("shader", smooth_edges.SHADERS)
@pytest.mark.parametrize("side", [64, 128, 256])
def test_it_leaves_under_half_the_error_on_real_meshes(device, real_mesh, shader, side):
    assert smooth_edges.error_left(*smooth_edges.scene(shader, *real_mesh), side) < 0.5


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_fence_of_thin_slats_shows_its_mean_colour(eager, dtype):
    """White slats, two to a pixel, before a black wall that hides a white one of small faces."""
    left = np.arange(-1.1, 1.1, 2 / 32 / 2.37)[:, None] + [0, 0.013, 0.013, 0]
    slats = np.stack(np.broadcast_arrays(left, [-2, -2, 2, 2], 0, 1), -1)
    wall = [[[-2, -2, 0.5, 1], [2, -2, 0.5, 1], [2, 2, 0.5, 1], [-2, 2, 0.5, 1]]]
    quads = np.concatenate([wall, slats, slats + np.array([0.013, 0, 0.9, 0])]).astype(dtype)
    faces = (4 * np.arange(len(quads))[:, None, None] + scenes.QUAD).reshape(-1, 3)
    colors = (np.arange(4 * len(quads)) >= 4).astype(dtype)[:, None]
    image = eager(smooth, np.zeros((8, 32, 1), dtype), quads.reshape(-1, 4), colors, faces)
    exact = diffops.rasterise(
        np.zeros((8, 32, 1), dtype), quads.reshape(-1, 4), colors, faces, antialias=True
    )
    assert abs(image - exact.numpy())[:, 2:-2].mean() < 0.1


@pytest.mark.parametrize("clipped", [False, True])
def test_large_faces_come_close_to_their_exact_areas(eager, rng, clipped):
    """With occlusions, intersections, and cuts by the near and the far plane."""
    scene = scenes.dress(rng, *scenes.soup(rng, 6, 0.8, clipped=clipped), 90, 110, 3, np.float32)
    exact = eager(diffops.rasterise, *scene, antialias=True)
    errors = (abs(eager(x, *scene) - exact).mean() for x in (smooth, diffops.rasterise))
    assert np.divide(*errors) < 0.25


def test_a_welded_border_has_its_exact_share(eager):
    vertices = np.float32([[-1, -1, 0, 1], [1, -1, 0, 1], [1, 1, 0, 1], [-1, 1, 0, 1]])
    vertices[:, :2] = vertices[:, :2] @ [[3, 0.7], [0.2, 2]] + 0.013

    def shader(found):
        return tf.cast(found.face_ids, tf.float32)

    actual = eager(
        lambda x: render.shade(shader, x, scenes.QUAD, 40, 50, background=0, antialias=True),
        vertices,
    )
    apart = vertices[np.ravel(scenes.QUAD)], np.repeat([[0], [1]], 3, 0), [[0, 1, 2], [3, 4, 5]]
    exact = diffops.rasterise(np.zeros((40, 50, 1)), *apart, antialias=True)[..., 0]
    assert abs(actual - exact.numpy())[1:-1, 1:-1].max() < 0.01


def test_a_ramp_is_not_blurred_across_a_meshs_edges(eager, rng):
    vertices, faces = scenes.sheet(rng, 12)
    vertices = vertices[:1] / vertices[:1, :, 3:]
    scene = np.zeros((40, 40, 2)), vertices, vertices[..., :2], faces
    assert_close(eager(smooth, *scene), eager(diffops.rasterise, *scene), 1e-9)


def test_a_shader_sees_only_points_on_one_face(device, rng):
    vertices, faces = scenes.soup(rng, 300, 0.1)
    numbers, calls = np.repeat(np.arange(300.0), 3)[:, None], []

    def shader(found):
        calls.append(found)
        return tf.sin(np.pi * render.interpolate(numbers, faces, found))

    image = render.shade(shader, vertices, faces, 24, 24, background=0, antialias=True)
    [found] = calls
    assert abs(image.numpy()).max() < 1e-9 and found.barycentrics.numpy().min() > -1e-9
    assert (found.face_ids != render.fragments(vertices, faces, 24, 24).face_ids).numpy().any()


def test_a_thread_between_the_centres_shows(eager):
    vertices = np.float32([[-1, -0.02, 0, 1], [1, -0.02, 0, 1], [1, 0.03, 0, 1], [-1, 0.03, 0, 1]])
    image = eager(
        smooth,
        np.zeros((8, 8, 1), np.float32),
        vertices,
        np.ones((4, 1), np.float32),
        np.array(scenes.QUAD),
    )
    assert image.mean() == pytest.approx(0.025, abs=1 / 256)


@pytest.mark.parametrize("channels", [2, 3])
def test_gradients_to_colours_and_the_background_are_exact(eager, rng, channels):
    background, vertices, _, faces = scenes.dress(rng, *scenes.blob(4, 1), 9, 8, 2)
    colors = rng.random((vertices.shape[1], channels))
    eager.check_gradients(lambda a, b: smooth(a, vertices, b, faces), background, colors)


@pytest.mark.parametrize("mesh", ["soup", "blob"])
def test_a_shader_that_composites_by_itself_agrees(run, rng, mesh):
    drawn = scenes.soup(rng, 200, 0.15) if mesh == "soup" else scenes.blob(9)
    *floats, faces = scenes.dress(rng, *drawn, 20, 24)

    def by_itself(background, vertices, colors):
        shader = partial(render.interpolate, colors, faces, background=background)
        return render.shade(shader, vertices, faces, 20, 24, antialias=True)

    grad, over = rng.standard_normal(floats[0].shape), partial(smooth, faces=faces)
    assert_all_close(*(run.with_gradients(x, *floats, grad=grad) for x in (by_itself, over)), 1e-9)


def test_a_photograph_behind_glass_stays_sharp(device, rng):
    (vertices, faces), photo = scenes.sheet(rng, 12), rng.random((30, 30, 3))
    clear = tf.constant([0, 0, 0, 0.5], tf.float64)
    for shader, background in (
        (lambda found: tf.where(found.covered, 0.5 * photo, photo), None),
        (lambda found: tf.cast(found.covered, tf.float64) * clear, photo),
    ):
        image = render.shade(
            shader, vertices[0], faces, 30, 30, background=background, antialias=True
        )
        assert_close(image.numpy(), 0.5 * photo, 1e-12)


def test_a_peeled_layer_is_smooth_too(device, rng):
    _, vertices, colors, faces = scenes.dress(rng, *scenes.soup(rng, 20, 0.5), 1, 1)

    def second(side, antialias=False):
        mesh, shader = (vertices, faces, side, side), partial(render.interpolate, colors, faces)
        return render.shade(
            shader, *mesh, behind=render.fragments(*mesh), background=0, antialias=antialias
        )

    truth = tf.nn.avg_pool2d(second(8 * 40), 8, 8, "VALID")
    assert np.mean(abs(second(40, True) - truth)) < 0.5 * np.mean(abs(second(40) - truth))


def test_the_vertices_gradient_is_near_the_exact_one(device, real_mesh):
    assert real_meshes.errors("smooth", *real_mesh, 128).mean() < 0.05


@pytest.mark.slow
def test_a_cube_is_recovered_from_pictures_of_four_by_four(device, rng):
    box = trimesh.creation.box()
    truth = np.float32(box.vertices), np.float32(box.vertices + 0.5)
    points = tf.Variable(truth[0] + np.float32(rng.uniform(-0.3, 0.3, (8, 3))))
    colors, steps, batch = tf.Variable(rng.random((8, 3), np.float32)), 8000, 16
    views = np.tile(np.eye(4, dtype=np.float32), (steps, batch, 1, 1))
    views[..., :3, :3] = Rotation.random(steps * batch, rng).as_matrix().reshape(steps, batch, 3, 3)
    views[..., 3, :3] = rng.uniform(-0.25, 0.25, (steps, batch, 3)) - [0, 0, 3.5]
    optimizer = tf.keras.optimizers.Adam(
        tf.keras.optimizers.schedules.ExponentialDecay(0.03, steps, 0.004)
    )

    @tf.function(jit_compile=True)
    def step(view):
        def draw(points, colors):
            vertices = render.project(points, view, render.perspective(0.76))
            return smooth(tf.zeros([4, 4, 3]), vertices, colors, box.faces)

        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((draw(points, colors) - draw(*truth)) ** 2)
        optimizer.apply(tape.gradient(loss, [points, colors]), [points, colors])

    for view in views:
        step(view)
    assert (
        abs(points.numpy() - truth[0]).max() < 0.01 and abs(colors.numpy() - truth[1]).max() < 0.01
    )


@pytest.mark.parametrize("cull", ["back", "front"])
def test_culling_matches_opengl(eager, rng, opengl, cull):
    scene = scenes.dress(rng, *scenes.soup(rng, 40, 0.5, clipped=True), 60, 70, 3, np.float32)
    expected = opengl.rasterise(*scene, cull)
    assert (abs(eager(diffops.rasterise, *scene, cull=cull) - expected) > 1e-2).mean() < 0.003
    assert (abs(eager(diffops.rasterise, *scene) - expected) > 1e-2).mean() > 0.05


@pytest.mark.parametrize(
    "draw", [diffops.rasterise, partial(diffops.rasterise, antialias=True), smooth]
)
def test_culling_is_leaving_those_faces_out(run, rng, draw):
    *floats, faces = scenes.dress(rng, *scenes.soup(rng, 30, 0.5, 1), 16, 18)
    front = np.linalg.det(floats[1][0][faces][..., [0, 1, 3]]) > 0
    grad = rng.standard_normal(floats[0].shape)
    actual = run.with_gradients(draw, *floats, faces, grad=grad, cull="back")
    assert_all_close(actual, run.with_gradients(draw, *floats, faces[front], grad=grad), 1e-9)


def test_culled_fragments_have_exact_gradients(eager, rng):
    vertices, faces = scenes.soup(rng, 6, 0.8, 1)
    eager.check_gradients(
        lambda x: render.fragments(x, faces, 5, 6, cull="front").barycentrics, vertices, atol=1e-6
    )


def test_another_way_to_cull_is_refused():
    with refused("`cull` must be None or 'back' or 'front', got True"):
        render.fragments(np.ones((3, 4)), [[0, 1, 2]], 2, 2, cull=True)

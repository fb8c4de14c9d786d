"""`draw` of materials that let light through."""

import numpy as np
import pytest
import tensorflow as tf
import trimesh

from diffops import render
from diffops.render import AmbientLight, Material, PointLight
from tests import scenes
from tests.support import assert_all_close, assert_close
from tests.walls import CAMERA, CORNERS


def test_glass_shows_what_is_behind_it(device):
    mesh = render.Mesh(
        np.r_[CORNERS, CORNERS - [0, 0, 1]],
        np.r_[scenes.QUAD, np.add(scenes.QUAD, 4)],
        materials=[Material([1.0, 0, 0], alpha=0.25, alpha_mode="blend"), Material([0, 0, 1.0])],
        face_materials=[0, 0, 1, 1],
    )
    image = render.draw(mesh, *CAMERA, 2, 2, lights=AmbientLight(1.0))
    assert_close(image.numpy()[0, 0], np.array([0.25, 0, 0.75, 1]), 1e-5)


def cards(count, material):
    """That many of one material, before a red wall."""
    return render.Mesh(
        np.concatenate([CORNERS - np.float32([0, 0, 0.1 * i]) for i in range(count + 1)]),
        np.concatenate([np.add(scenes.QUAD, 4 * i) for i in range(count + 1)]),
        materials=[material, Material([1.0, 0, 0])],
        face_materials=[0] * 2 * count + [1, 1],
    )


@pytest.mark.parametrize(("mode", "clear"), [("mask", 1), ("blend", 0.95**20)])
def test_a_wall_shows_and_trains_through_any_number_of_surfaces(run, mode, clear):
    def draw(red):
        mesh = cards(20, Material([0, 0, 1.0], alpha=0.05, alpha_mode=mode))
        mesh.materials[1].base_color = [red, 0, 0]
        return render.draw(mesh, *CAMERA, 2, 2, lights=AmbientLight(), antialias=False)[0, 0]

    pixel, slope = run.with_gradients(draw, np.float32(0.5), grad=np.float32([1, 0, 0, 0]))
    assert_close(np.r_[pixel, slope], np.array([0.5 * clear, 0, 1 - clear, 1, clear]), 1e-5)


def over(colors):
    """Straight RGBA colours, from the front."""
    picture = 0
    for color in tf.unstack(colors)[::-1]:
        picture = color[3] * tf.concat([color[:3], [1]], 0) + (1 - color[3]) * picture
    return picture


@pytest.mark.parametrize(
    "alphas",
    [[0.1] * 9, [1, 0.5, 1, 0.5], [0, 0.3, 0, 0.2, 0.1, 1, 0.4, 0.4], [0.5, 0.9999, 0.5, 0.99]],
    ids=str,
)
def test_every_surface_of_a_stack_has_its_gradients(run, rng, alphas):
    """The alpha of one that hides the rest has the gradient of showing them."""
    mesh = cards(len(alphas) - 1, Material(alpha_mode="blend")).replace(face_materials=None)

    def draw(colors):
        corners = tf.repeat(tf.ensure_shape(colors, [len(alphas), 4]), 4, 0)
        options = {"lights": AmbientLight(), "antialias": False}
        return render.draw(mesh.replace(colors=corners), *CAMERA, 2, 2, **options)[0, 0]

    colors = np.float32(np.c_[rng.uniform(0.1, 0.9, (len(alphas), 3)), alphas])
    grad = np.float32(rng.normal(size=4))
    with tf.GradientTape() as tape:
        tape.watch(watched := tf.constant(colors))
        pixel = over(watched)
    expected = pixel.numpy(), tape.gradient(pixel, watched, tf.constant(grad)).numpy()
    assert_all_close(run.with_gradients(draw, colors, grad=grad), expected, 1e-4)


def test_every_surface_of_a_stack_has_the_gradient_of_its_area(run, rng):
    """Each square lies inside the outline of the one before it."""
    sizes, colors = np.linspace(0.87, 0.15, 7), np.c_[rng.random((7, 3)), np.full(7, 0.2)]
    mesh = cards(6, Material(alpha_mode="blend"))
    mesh = mesh.replace(colors=colors.repeat(4, 0), face_materials=None)
    cos, sin = np.cos(0.08), np.sin(0.08)
    corners = np.float32(mesh.points @ [[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])

    def draw(sizes):
        scale = tf.stack([sizes / 2, sizes / 2, tf.ones_like(sizes)], 1)
        moved = mesh.replace(points=corners * tf.repeat(tf.ensure_shape(scale, [7, 3]), 4, 0))
        picture = render.draw(moved, *CAMERA, 128, 128, lights=AmbientLight(), antialias=False)
        return tf.reduce_mean(picture, [0, 1])

    _, found = run.with_gradients(draw, np.float32(sizes), grad=np.float32([1, 1, 1, 0]))
    jumps = np.diff([0, *(sum(over(colors[: i + 1])[:3]) for i in range(7))])
    assert_close(found, 2 * sizes * jumps, 0.03)


def test_crossing_shapes_have_the_gradient_of_their_motion(device):
    """Where two edges fall between the same two centres, the nearer gets the jump of both."""
    box = trimesh.creation.box([0.9, 0.7, 0.8], trimesh.transformations.euler_matrix(0.4, 0.5, 0.3))
    parts = [trimesh.creation.icosphere(2, x) for x in (0.6, 0.25)] + [box]
    both, paints = trimesh.util.concatenate(parts), zip(np.eye(3), [0.3, 1, 0.4], strict=True)
    of_points, of_faces = (
        np.repeat(range(3), [len(getattr(x, name)) for x in parts])
        for name in ("vertices", "faces")
    )
    materials = [Material(color, alpha=alpha, alpha_mode="blend") for color, alpha in paints]
    mesh = render.Mesh(both.vertices, both.faces, materials=materials, face_materials=of_faces)

    def loss(moves, side):
        points = np.float32(mesh.points) + tf.gather(moves, of_points)[:, None] * [1, 0, 0.5]
        options = {"lights": AmbientLight(), "antialias": False}
        picture = render.draw(mesh.replace(points=points), *CAMERA, side, side, **options)
        centres = (np.arange(side) + 0.5) / side
        weights = np.sin(4 * centres[:, None, None] + 3 * centres[:, None] + np.arange(4))
        return tf.reduce_mean(picture * weights)

    moves = tf.Variable([0, 0, 0.4])
    with tf.GradientTape() as tape:
        found = loss(moves, 256)
    expected = [(loss(moves + x, 384) - loss(moves - x, 384)) / 0.04 for x in 0.02 * np.eye(3)]
    assert_close(
        tf.convert_to_tensor(tape.gradient(found, moves)).numpy(), np.array(expected), 0.06
    )


@pytest.mark.parametrize("lacks", ["faces", "pixels", "cameras"])
def test_nothing_to_draw_has_a_gradient_of_zero(run, lacks):
    mesh = cards(2, Material(alpha=0.5, alpha_mode="blend")).replace(face_materials=None)
    mesh.faces = mesh.faces[:0] if lacks == "faces" else mesh.faces
    views = np.stack([CAMERA[0]] * 2)[: 2 * (lacks != "cameras")]
    size = 2 * (lacks != "pixels"), 3

    def draw(points):
        return render.draw(mesh.replace(points=points), views, CAMERA[1], *size, antialias=False)

    grad = np.ones((len(views), *size, 4), np.float32)
    picture, to_points = run.with_gradients(draw, mesh.points, grad=grad)
    assert picture.shape == grad.shape and not picture.any() and not to_points.any()


class Scene(tf.Module):
    def __init__(self):
        self.alpha, self.lamp = tf.Variable(0.1), tf.Variable([1.0, 1, 3])
        self.points = tf.Variable(cards(6, None).points * np.float32([0.3, 0.3, 1]))

    def draw(self, views):
        mesh = cards(6, Material([0, 0, 1.0], alpha=self.alpha, alpha_mode="blend"))
        options = {"lights": PointLight(self.lamp, 4.0), "antialias": False}
        return render.draw(mesh.replace(points=self.points), views, CAMERA[1], 8, 8, **options)


def results_of(scene, draw):
    with tf.GradientTape() as tape:
        pictures = draw(render.look_at([[0, 0, 4], [4, 1, 2]]))
    gradients = tape.gradient(pictures, [scene.alpha, scene.lamp, scene.points])
    return [tf.convert_to_tensor(x).numpy() for x in (pictures, *gradients)]


@pytest.mark.parametrize("xla", [False, True])
def test_a_stack_trains_from_outside_its_function_and_after_saving(device, tmp_path, xla):
    scene = Scene()
    expected = results_of(scene, scene.draw)
    scene.call = tf.function(scene.draw, [tf.TensorSpec([None, 4, 4])], jit_compile=xla)
    tf.saved_model.save(scene, tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    assert_all_close(results_of(loaded, loaded.call), expected, 1e-4)


def test_stacks_of_different_depths_train_through_vectorized_map(device):
    scene = Scene()
    found = results_of(scene, lambda views: tf.vectorized_map(scene.draw, views))
    assert_all_close(found, results_of(scene, scene.draw), 1e-4)
    mapped = tf.function(lambda views: tf.vectorized_map(scene.draw, views), jit_compile=True)
    with pytest.raises(NotImplementedError, match="Pass it the whole batch"):
        results_of(scene, mapped)

"""Normals, the mesh losses, LargeSteps and spherical harmonics, against trimesh and SciPy."""

import copy
import math

import keras
import numpy as np
import pytest
import scipy
import tensorflow as tf
import trimesh

import diffops
import diffops.dirt
from diffops import render
from diffops._segments import segment_sum
from tests.support import assert_close, refused


def normals(mesh):
    sums = mesh.faces_sparse @ (mesh.face_normals * mesh.area_faces[:, None])
    return trimesh.unitize(sums)


def laplacian(mesh):
    means = [mesh.vertices[x].mean(0) for x in mesh.vertex_neighbors]
    return np.linalg.norm(means - mesh.vertices, axis=1).mean()


MODELS = {
    render.vertex_normals: normals,
    render.laplacian_loss: laplacian,
    render.edge_length_loss: lambda mesh: np.mean(mesh.edges_unique_length**2),
    render.normal_consistency_loss: lambda mesh: np.mean(1 - np.cos(mesh.face_adjacency_angles)),
}
every = pytest.mark.parametrize("function", MODELS, ids=lambda x: x.__name__)


def bumpy(rng, subdivisions=1, holes=3):
    ball = trimesh.creation.icosphere(subdivisions)
    points = ball.vertices + 0.1 * rng.standard_normal(ball.vertices.shape)
    return trimesh.Trimesh(points, ball.faces[holes:], process=False)


@every
def test_matches_trimesh(run, rng, function):
    mesh = bumpy(rng)
    found = run(function, np.float32(mesh.vertices), np.int32(mesh.faces))
    assert_close(found, np.array(MODELS[function](mesh)), 2e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("function", [*MODELS, diffops.dirt.lighting.vertex_normals])
def test_no_bit_depends_on_the_order_of_the_faces(run, rng, function, dtype):
    """A GPU adds them in another order each time."""
    mesh = bumpy(rng, 3)
    orders = np.array(mesh.faces), rng.permutation(mesh.faces)
    np.testing.assert_array_equal(*(run(function, dtype(mesh.vertices), x) for x in orders))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_segments_sum_is_exact_in_any_order(run, rng, dtype):
    values = dtype(rng.standard_normal(5000) * 10.0 ** rng.integers(-9, 3, 5000))
    segments, order = rng.integers(-1, 7, 5000), rng.permutation(5000)
    one, other = (run(segment_sum, values[x], segments[x], count=8) for x in (order, order[::-1]))
    np.testing.assert_array_equal(one, other)
    expected = np.array([math.fsum(values[segments == i]) for i in range(8)])
    assert_close(one, expected, 2 * np.finfo(dtype).eps)


def test_a_tiny_face_beside_huge_ones_keeps_its_normal(run, rng):
    mesh = bumpy(rng)
    points = np.float32(np.r_[1e-6 * mesh.vertices, 1e6 * mesh.vertices])
    found = run(render.vertex_normals, points, np.r_[mesh.faces, mesh.faces + 42])
    assert_close(found, np.tile(normals(mesh), (2, 1)), 2e-5)


@every
def test_a_padded_batch_is_its_meshes(run, rng, function):
    meshes = bumpy(rng, 0, 1), bumpy(rng)
    points, faces = np.full((2, 45, 3), np.nan), np.full((2, 80, 3), -1)
    for i, mesh in enumerate(meshes):
        points[i, : len(mesh.vertices)], faces[i, : len(mesh.faces)] = mesh.vertices, mesh.faces
    expected = [MODELS[function](mesh) for mesh in meshes]
    if function is render.vertex_normals:
        expected = np.stack([np.pad(x, [(0, 45 - len(x)), (0, 0)]) for x in expected])
    else:
        expected = np.array(np.mean(expected))
    found, gradient = run.with_gradients(function, points, faces, grad=np.ones(expected.shape))
    assert_close(found, expected, 1e-11)
    assert np.isfinite(gradient).all() and not gradient[0, 12:].any()


@every
def test_finite_differences(eager, rng, function):
    mesh = bumpy(rng, 0, 1)
    eager.check_gradients(lambda x: function(x, mesh.faces), np.array(mesh.vertices))


@every
def test_map_coordinates_survive(device, rng, function):
    mesh = bumpy(rng)
    found = function(np.array(mesh.vertices) + 5e6, mesh.faces)
    assert found.dtype == tf.float32
    assert_close(found.numpy(), np.array(MODELS[function](mesh)), 2e-5)


@every
@pytest.mark.parametrize("faces", [np.zeros((0, 3), int), [[0, 0, 1], [0, 1, 2], [2, 1, 3]]])
def test_no_faces_and_no_area_give_zeros(eager, function, faces):
    points = np.ones((4, 3), np.float32)
    results = eager.with_gradients(
        function, points, np.int32(faces), grad=function(points, faces) + 1
    )
    assert not any(np.any(x) for x in results)


@every
def test_a_bad_index_is_loud(device, function):
    points, faces = np.float32([np.eye(4, 3)] * 2), np.int32([[0, 1, 2], [1, 0, 4]])
    with refused("`faces` must hold indices below"):
        function(points, faces)
    compiled = tf.function(function, jit_compile=True)
    if device == "gpu":
        assert np.isnan(compiled(points, faces)).any()
    else:
        with refused("`faces` must hold indices below"):
            compiled(points, faces)


@every
def test_gradients_in_a_vectorized_map_over_faces(device, rng, function):
    meshes = bumpy(rng, 0), bumpy(rng, 0)
    points = tf.constant(np.float32([x.vertices for x in meshes]))
    faces = tf.constant(np.int32([meshes[0].faces, meshes[1].faces[::-1]]))

    def gradient(mesh):
        with tf.GradientTape() as tape:
            tape.watch(mesh[0])
            result = function(*mesh)
        return tape.gradient(result, mesh[0])

    found = tf.vectorized_map(gradient, (points, faces), fallback_to_while_loop=False)
    assert_close(found.numpy(), np.stack([*map(gradient, zip(points, faces, strict=True))]), 2e-5)


def test_each_mesh_may_have_its_own_target_length(run, rng):
    meshes, targets = (bumpy(rng), bumpy(rng)), np.array([0.2, 0.9])
    points, faces = np.stack([x.vertices for x in meshes]), np.int32(meshes[0].faces)
    errors = np.stack([x.edges_unique_length for x in meshes]) - targets[:, None]
    found, _, gradient = run.with_gradients(
        lambda x, target: render.edge_length_loss(x, faces, target), points, targets, grad=1.0
    )
    assert_close(found, np.array(np.mean(errors**2)), 1e-11)
    assert_close(gradient, -errors.mean(1), 1e-11)
    with refused(r"`target_length` must be one number, or one for each mesh, got shape \(3,\)"):
        render.edge_length_loss(points, faces, [1, 2, 3])


def test_winding_does_not_change_normal_consistency(rng):
    mesh = bumpy(rng)
    faces = np.where(rng.random((len(mesh.faces), 1)) < 0.5, mesh.faces, mesh.faces[:, ::-1])
    found = render.normal_consistency_loss(mesh.vertices, faces)
    assert float(found) == pytest.approx(MODELS[render.normal_consistency_loss](mesh), 1e-5)


@pytest.mark.parametrize("graph", [False, True])
def test_large_steps_solves_its_system(device, rng, graph):
    mesh = bumpy(rng, holes=0)
    faces = np.stack([mesh.faces, -1 + 0 * mesh.faces])
    shape, step = render.LargeSteps(mesh.vertices, faces, 5), rng.standard_normal((2, 42, 3))
    assert_close(shape.points().numpy(), np.stack([mesh.vertices] * 2), 1e-7)
    shape.variable.assign(step)

    def both():
        with tf.GradientTape() as tape:
            points = shape.points()
        return points, tape.gradient(
            points, shape.trainable_variables, tf.constant(step, "float32")
        )[0]

    points, gradient = tf.function(both)() if graph else both()
    joins = mesh.edges_sparse.toarray()
    expected = np.stack(
        [np.linalg.solve(np.eye(42) + 5 * (np.diag(joins.sum(1)) - joins), step[0]), step[1]]
    )
    assert_close(points.numpy() - mesh.vertices, expected, 2e-5)
    assert_close(gradient.numpy(), expected, 2e-5)


def test_large_steps_takes_a_large_mesh_on_a_map():
    ball = trimesh.creation.icosphere(7)
    shape = render.LargeSteps(np.array(ball.vertices) + 5e6, ball.faces)
    shape.variable.assign_add(np.full((163_842, 3), 0.5))
    assert_close(shape.points().numpy() - 5e6, ball.vertices + 0.5, 1e-4)


def test_large_steps_keeps_far_off_points_and_takes_none(rng):
    mesh = bumpy(rng)
    points = 0.1 * np.array(mesh.vertices) + [6e4, 3e4, 100]
    assert (render.LargeSteps(points, mesh.faces).points().numpy() == points).all()
    assert render.LargeSteps(mesh.vertices, mesh.faces).points().dtype == tf.float32
    assert render.LargeSteps(points[:0], mesh.faces[:0]).points().shape == (0, 3)


def test_large_steps_has_a_gradient_through_a_gather(device, rng):
    mesh = bumpy(rng)
    shape = render.LargeSteps(mesh.vertices, mesh.faces, 0)

    @tf.function
    def gradient():
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(shape.variable)
            chosen = tf.gather(shape.points(), [1, 5])
        return tape.gradient(chosen, shape.variable)

    assert gradient().numpy().tolist() == [[i in (1, 5)] * 3 for i in range(42)]


def test_large_steps_trains_and_is_saved_with_a_keras_model(device, rng, tmp_path):
    mesh = bumpy(rng)

    class Model(keras.Model):
        def __init__(self):
            super().__init__()
            self.steps = render.LargeSteps(mesh.vertices, mesh.faces)

        def call(self, x):
            return x[:, None] * self.steps.points()

    model, other, x = Model(), Model(), np.ones((1, 1), np.float32)
    model.compile(keras.optimizers.SGD(63.0), "mse")  # One step reaches a shifted copy.
    model.fit(x, mesh.vertices[None] + 1, verbose=0)
    assert not model.jit_compile
    model.save_weights(tmp_path / "a.weights.h5")
    other(x)
    other.load_weights(tmp_path / "a.weights.h5")
    assert_close(other.steps.points().numpy(), mesh.vertices + 1, 2e-5)


def test_large_steps_is_made_in_a_nested_build_and_called_without_state(device, rng):
    mesh = bumpy(rng)

    class Inner(keras.Layer):
        def build(self, _):
            self.steps = render.LargeSteps(mesh.vertices, mesh.faces)

        def call(self, x):
            return x[:, None] * self.steps.points()

    class Outer(keras.Layer):
        def __init__(self):
            super().__init__()
            self.inner = Inner()

        def call(self, x):
            return self.inner(x)

    model, x = keras.Sequential([keras.Input([1]), Outer()]), np.ones((1, 1), np.float32)
    moved, _ = model.stateless_call([tf.fill([42, 3], 2.0)], [], x)
    assert_close(moved.numpy()[0], mesh.vertices + 2, 2e-5)
    model.compile(keras.optimizers.SGD(63.0), "mse")
    model.fit(x, mesh.vertices[None] + 1, verbose=0)
    assert_close(model(x).numpy()[0], mesh.vertices + 1, 2e-5)


def test_large_steps_trains_and_is_saved_with_a_module(rng, tmp_path):
    mesh, module, other = bumpy(rng), tf.Module(), tf.Module()
    module.steps, other.steps = (render.LargeSteps(mesh.vertices, mesh.faces) for _ in "ab")
    keras.optimizers.SGD(1.0).apply([-tf.ones([42, 3])], module.trainable_variables)
    tf.train.Checkpoint(other).read(
        tf.train.Checkpoint(module).write(tmp_path / "a")
    ).assert_consumed()
    twin = copy.deepcopy(other.steps)
    twin.weights[0].assign(tf.zeros([42, 3]))
    assert_close(twin.points().numpy(), np.array(mesh.vertices), 1e-7)
    assert_close(other.steps.points().numpy(), mesh.vertices + 1, 2e-5)


def test_spherical_harmonics_match_scipy(run, rng):
    directions = np.r_[rng.standard_normal((20, 3)), [[0, 0, 1], [0, 0, -3]]]
    x, y, z = trimesh.unitize(directions).T
    expected = []
    for band in range(6):
        for m in range(-band, band + 1):
            value = scipy.special.sph_harm_y(band, abs(m), np.arccos(z), np.arctan2(y, x))
            expected.append(
                (-1) ** abs(m) * (2**0.5 if m else 1) * (value.imag if m < 0 else value.real)
            )
    found = run(render.spherical_harmonics, directions, coefficients=np.eye(36))
    assert_close(found, np.stack(expected, -1), 1e-11)


def test_spherical_harmonics_take_a_batch_and_have_gradients(eager, rng):
    directions, weights = rng.standard_normal((2, 2, 2, 3)), rng.standard_normal((2, 9, 3))
    directions[0, 0, 0] = 0, 0, 1
    each = [render.spherical_harmonics(*x) for x in zip(directions, weights, strict=True)]
    assert_close(eager(render.spherical_harmonics, directions, weights), np.stack(each), 2e-5)
    eager.check_gradients(render.spherical_harmonics, directions, weights)
    with refused("`coefficients` must have shape"):
        render.spherical_harmonics(directions, weights[:, :8])


@pytest.mark.parametrize("distance", [1e-3, 5, 1e6])
@pytest.mark.parametrize("antialias", [False, True])
def test_an_orthographic_camera_draws_the_nearer_face_at_its_size(device, distance, antialias):
    square = distance * np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]])
    points = np.r_[square - [0, 0, distance / 100], square]
    faces = np.r_[[[0, 1, 2], [0, 2, 3]], [[4, 5, 6], [4, 6, 7]]]

    def draw(*depths):
        camera = render.look_at([0, 0, distance]), render.orthographic(4 * distance, 2, *depths)
        colors = np.float32([[1], [2]]).repeat(4, 0)
        scene = tf.zeros([8, 16, 1]), render.project(points, *camera), colors, faces
        return diffops.rasterise(*scene, antialias=antialias).numpy()[..., 0]

    square = np.pad(np.ones((4, 4)), [(2, 2), (6, 6)])
    assert_close(draw(), 2 * square, 1e-4)
    assert_close(draw(1.005 * distance, 2 * distance), square, 1e-4)

import inspect

import numpy as np
import pytest
import tensorflow as tf
import trimesh

from diffops.dirt import lighting
from tests.support import TOLERANCES, assert_all_close, assert_close, run_in_session

SINGLE, DOUBLE = TOLERANCES["float32"], TOLERANCES["float64"]
ORIGIN, UP, DOWN = [0, 0, 0], [0, 0, 1], [0, 0, -1]


def meshes(vertices, faces):
    return [
        lighting.vertex_normals(vertices, faces),
        lighting.vertex_normals_pre_split(vertices, faces),
        *lighting.split_vertices_by_face(vertices, faces),
    ]


def meshes_case(rng, batch=(2,), size=4):
    """The arguments of `meshes`, and its results."""
    faces = np.int32(trimesh.creation.box().faces)
    vertices = rng.standard_normal([*batch, 8, size])
    sums = np.zeros([*batch, 8, 3])
    for i in np.ndindex(*batch):
        normals = trimesh.Trimesh(vertices[i][:, :3], faces, process=False).face_normals
        for face, normal in zip(faces, normals, strict=True):
            sums[i][face] += normal
    units = sums / np.linalg.norm(sums, axis=-1, keepdims=True)
    split = vertices[..., faces.ravel(), :]
    return [vertices, faces], [units, sums, split, np.arange(36).reshape(12, 3)]


def lights(positions, normals, colors, light, light_color, camera, shininess, **options):
    specular = positions, normals, colors, light, light_color, camera, shininess
    return tf.stack(
        [
            lighting.diffuse_directional(normals, colors, light, light_color, **options),
            lighting.specular_directional(*specular, **options),
            lighting.diffuse_point(positions, normals, colors, light, light_color, **options),
        ]
    )


def lights_case(rng, double_sided=True):
    """The arguments of `lights`, with no vector of unit length, and its result."""
    shapes = [(2, 5, 3), (5, 3), (2, 5, 4), (2, 3), (4,), (2, 3)]
    arrays = [*(rng.uniform(-1, 1, shape) for shape in shapes), np.array([1.5, 3])]
    positions, normals, colors, light, light_color, camera, shininess = arrays
    f = abs if double_sided else lambda x: max(x, 0)
    expected = np.zeros([3, 2, 5, 4])
    for b, v in np.ndindex(2, 5):
        n, view, ray = normals[v], camera[b] - positions[b, v], positions[b, v] - light[b]
        mirror = np.eye(3) - 2 * np.outer(n, n)
        amounts = [
            f(-n @ light[b]),
            f(view @ mirror @ light[b] / np.linalg.norm(view)) ** shininess[b],
            f(n @ ray / np.linalg.norm(ray)),
        ]
        expected[:, b, v] = np.outer(amounts, light_color * colors[b, v])
    return arrays, expected


def test_signatures():
    found = {x: inspect.signature(getattr(lighting, x)).parameters for x in lighting.__all__}
    assert {name: " ".join(parameters) for name, parameters in found.items()} == {
        "vertex_normals": "vertices faces name",
        "vertex_normals_pre_split": "vertices faces name static",
        "split_vertices_by_face": "vertices faces name",
        "diffuse_directional": "vertex_normals vertex_colors light_direction light_color "
        "double_sided name",
        "specular_directional": "vertex_positions vertex_normals vertex_reflectivities "
        "light_direction light_color camera_position shininess double_sided name",
        "diffuse_point": "vertex_positions vertex_normals vertex_colors light_position light_color "
        "double_sided name",
    }


@pytest.mark.parametrize(("batch", "size"), [((), 3), ((2, 3), 4)])
def test_meshes(run, rng, batch, size):
    (vertices, faces), expected = meshes_case(rng, batch, size)
    found = run(meshes, np.float32(vertices), faces)
    assert_all_close(found, expected, SINGLE)
    assert found[-1].dtype == np.int32


def test_lights(run, rng):
    arrays, expected = lights_case(rng)
    assert_close(run(lights, *map(np.float32, arrays)), expected, SINGLE)


def test_one_sided_lights(eager, rng):
    arrays, expected = lights_case(rng, double_sided=False)
    assert all(0 < np.count_nonzero(x) < x.size for x in expected)
    assert_close(eager(lights, *arrays, double_sided=False), expected, DOUBLE)


@pytest.mark.parametrize("known", [True, False])
def test_in_a_session(device, rng, known):
    mesh, mesh_results = meshes_case(rng)
    scene, lit = lights_case(rng)
    arrays, expected = [np.float32(mesh[0]), mesh[1], *map(np.float32, scene)], [*mesh_results, lit]
    found = run_in_session(device, lambda *x: [*meshes(*x[:2]), lights(*x[2:])], arrays, known)
    assert_all_close(found, expected, SINGLE)


def test_variables_lists_and_arrays_in_a_function(device, rng):
    (vertices, faces), mesh_results = meshes_case(rng)
    scene, lit = lights_case(rng)
    variable = tf.Variable(np.float32(vertices))
    found = tf.function(lambda: [*meshes(variable, faces.tolist()), lights(*scene)])()
    assert_all_close([x.numpy() for x in found], [*mesh_results, lit], SINGLE)
    assert found[-1].dtype == tf.float32


def test_gradients(eager, rng):
    (vertices, faces), _ = meshes_case(rng, batch=(), size=3)
    eager.check_gradients(lambda x: tf.concat(meshes(x, faces)[:3], 0)[::5], vertices)
    weights = rng.standard_normal([3, 2, 5, 4])
    eager.check_gradients(lambda *x: tf.reduce_sum(lights(*x) * weights), *lights_case(rng)[0])


def test_degenerate_faces_and_unused_vertices_count_for_nothing(run, rng):
    vertices, grad = np.float32(rng.standard_normal([2, 8, 3]))
    vertices[4], vertices[5] = 0, 2 * vertices[3]
    faces = np.array([[0, 1, 2], [0, 6, 6], [1, 1, 6], [6, 6, 6], [4, 3, 5], [0, 7, -1]])
    found = run.with_gradients(lighting.vertex_normals, vertices, faces, grad=grad)
    alone = run.with_gradients(lighting.vertex_normals, vertices, faces[:1], grad=grad)
    assert_all_close(found, alone, SINGLE)
    assert all(x[:3].all() and not x[3:].any() for x in found)


def test_no_faces(device):
    normals, sums, split, faces = meshes(np.ones([2, 3]), [])
    assert normals.numpy().tolist() == sums.numpy().tolist() == [ORIGIN] * 2
    assert split.shape == faces.shape == (0, 3)


@pytest.mark.parametrize("static", [False, True])
def test_pre_split_normals_are_those_of_the_faces(device, static):
    box = trimesh.creation.box([1, 2, 3])
    mesh = lighting.split_vertices_by_face(box.vertices, box.faces)
    found = lighting.vertex_normals_pre_split(*mesh, static=static)
    assert_close(found.numpy(), np.repeat(box.face_normals, 3, 0), SINGLE)


def test_normals_are_divided_by_length_plus_epsilon(eager):
    vertices = 1e-6 * np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0]])
    normals, sums, *_ = eager(meshes, vertices, np.array([[0, 1, 2]]))
    assert_all_close([normals, sums], [np.array([UP] * 3), np.array([UP] * 3) / 2], DOUBLE)


def test_one_sided_point_light_reaches_normals_that_face_away(device):
    white = [[1], [1]]
    point = lighting.diffuse_point([ORIGIN] * 2, [UP, DOWN], white, [0, 0, 64], [1], False)
    distant = lighting.diffuse_directional([UP, DOWN], white, DOWN, [1], False)
    assert point.numpy().tolist() == [[0], [1]] and distant.numpy().tolist() == [[1], [0]]


def test_specular_adds_epsilon_to_the_view_direction(device):
    found = lighting.specular_directional([ORIGIN], [UP], [[1]], DOWN, [1], [1, 0, 0], 1)
    np.testing.assert_allclose(found, [[1e-12]], rtol=SINGLE)


def test_singular_lights_have_finite_gradients(run):
    # The vertices are at the camera, at the light, and where the highlight's cosine is negative.
    scene = [ORIGIN, DOWN, UP], [UP] * 3, [[1]] * 3, DOWN, [1], ORIGIN, [0, 0.5]
    scene = [np.float32(x) for x in scene]
    scene[2] = np.stack([scene[2]] * 2)
    found = run.with_gradients(lights, *scene, grad=np.ones([3, 2, 3, 1]), double_sided=False)
    assert all(np.isfinite(x).all() for x in found)
    assert found[0][1, :, 2, 0].tolist() == [1, 0]


@pytest.mark.parametrize(
    "function", ["vertex_normals", "vertex_normals_pre_split", "split_vertices_by_face"]
)
@pytest.mark.parametrize(
    ("shape", "faces", "message"),
    [
        ((3, 2), [[0, 1, 2]], r"`vertices` must have shape \[..., V, 3 or 4\], got \(3, 2\)"),
        ((3, 3), [[[0, 1, 2]]], r"`faces` must have shape \[F, 3\], got \(1, 1, 3\)"),
        ((3, 3), [[1, 2, 3]], "`faces` must hold indices below .* 3, got 3"),
        ((3, 3), [[0.5, 1, 2]], "`faces` must be int32 or int64, got float32"),
    ],
)
def test_wrong_meshes(function, shape, faces, message):
    with pytest.raises(ValueError, match=message):
        getattr(lighting, function)(np.ones(shape), faces)


@pytest.mark.parametrize(
    ("index", "shape", "message"),
    [
        (0, (5, 4), r"`vertex_positions` must have shape \[..., V, 3\], got \(5, 4\)"),
        (2, (6, 4), r"`vertex_colors` must have an axis V .* `vertex_normals`'s \[5\], got \[6\]"),
        (3, (2,), r"`light_direction` must have shape \[..., 3\], got \(2,\)"),
        (4, (3,), r"`light_color` must have an axis C .* `vertex_colors`'s \[4\], got \[3\]"),
        (6, (5,), r"`shininess` must have batch axes .* \[2\], got \[5\]"),
    ],
)
def test_wrong_lights(rng, index, shape, message):
    arrays, _ = lights_case(rng)
    arrays[index] = np.ones(shape)
    with pytest.raises(ValueError, match=message):
        lights(*arrays)

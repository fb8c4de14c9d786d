"""A mesh's normals, UVs and colours after they are replaced, and the camera that frames it."""

import numpy as np
import pytest
import tensorflow as tf
import trimesh

from diffops import render
from tests.support import assert_close, refused

BOX = trimesh.creation.box()
POINTS, FACES = np.float32(BOX.vertices), np.array(BOX.faces)
# Corners that face one way share a row, at whichever point they are.
SIDES, SIDE_OF_FACE = np.unique(BOX.face_normals.round() + 0, axis=0, return_inverse=True)
SIDE_FACES = np.repeat(SIDE_OF_FACE.reshape(-1, 1), 3, 1)
FLAT = SIDES[SIDE_FACES]


def at_corners(mesh, name):
    values, faces = mesh.attribute(name)
    return tf.gather(values, faces, axis=len(values.shape) - 2)


def flat_box(folder, suffix):
    """It has seams in all three attributes, and six values of each."""
    tables = dict.fromkeys(["normal_faces", "uv_faces", "color_faces"], SIDE_FACES)
    colors = SIDES / 2 + 0.5
    mesh = render.Mesh(POINTS, FACES, SIDES, uv=colors[:, :2], colors=colors, **tables)
    if suffix == "obj":
        mesh.colors = None
    mesh.save(folder / f"box.{suffix}")
    return render.load(folder / f"box.{suffix}")


@pytest.mark.parametrize("suffix", ["glb", "obj", "stl"])
def test_a_flat_shaded_files_normals_follow_its_points(tmp_path, suffix):
    mesh = flat_box(tmp_path, suffix)
    mesh.normals, mesh.points = None, np.roll(mesh.points, 1, 1)
    assert_close(at_corners(mesh, "normals"), np.roll(FLAT, 1, -1), 1e-6)


def test_rows_of_normals_may_span_points(run):
    def normals(points, faces, rows):
        return at_corners(render.Mesh(points, faces, normal_faces=rows), "normals")

    assert_close(run(normals, POINTS, FACES, SIDE_FACES), FLAT, 1e-6)
    batch, padded = np.stack([POINTS, np.roll(POINTS, 1, 1)]), np.r_[FACES, [[-1] * 3]]
    found = run(normals, batch, padded, np.r_[SIDE_FACES, [[0] * 3]])
    assert_close(found[:, :-1], np.stack([FLAT, np.roll(FLAT, 1, -1)]), 1e-6)


def test_shared_normals_have_gradients(eager, rng):
    def normals(points):
        return render.Mesh(points, FACES, normal_faces=SIDE_FACES).attribute("normals")[0]

    eager.check_gradients(normals, POINTS + 0.1 * rng.random((8, 3)))


def test_many_stray_points_leave_room_for_every_normal(run, tmp_path):
    render.Mesh(np.r_[POINTS, np.zeros((99, 3))], FACES).save(tmp_path / "box.ply")
    mesh = render.load(tmp_path / "box.ply")

    def normals(rows):
        return at_corners(mesh.replace(normal_faces=rows), "normals")

    assert_close(run(normals, mesh.normal_faces), FLAT, 1e-6)


@pytest.mark.parametrize(
    ("name", "table"), [("normals", "normal_faces"), ("uv", "uv_faces"), ("colors", "color_faces")]
)
@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist, tf.constant, tf.Variable])
def test_a_value_for_each_point_does_not_take_the_old_faces(tmp_path, name, table, convert):
    mesh = flat_box(tmp_path, "glb")
    values = mesh.points[:, : 2 if name == "uv" else 3]
    with tf.device("/cpu:0"):
        mesh = mesh.replace(**{name: convert(values), table: convert(getattr(mesh, table))})
        with refused(f"`mesh.{name}` must have .* got 8.* set `mesh.{table}` to None"):
            render.draw(mesh, *mesh.camera(), 4, 4)
    assert len(mesh.replace(**{table: None}).attribute(name)[1]) == 12


@pytest.mark.parametrize(
    ("shape", "message"),
    [((5, 3), "8 points.*got 5 rows"), ((12, 3), "8 points.*got 12 rows"), ((3,), "shape")],
)
def test_colours_that_are_not_one_to_a_point_are_named(shape, message):
    mesh = render.Mesh(POINTS, FACES, colors=np.ones(shape))
    with refused(f"`mesh.colors` must have .*{message}"):
        render.draw(mesh, *mesh.camera(), 4, 4)


def test_the_camera_frames_only_what_faces_name(run):
    points = np.r_[POINTS + 2, np.float32([[500, 0, 0], [np.nan, 0, 0]])]
    faces = np.r_[FACES, [[8, 8, -1], [0, 1, 9]]]
    centre, radius = render.Mesh(points, faces).bounding_ball()
    assert centre.tolist() == [2, 2, 2] and radius == pytest.approx(0.75**0.5)
    direction = np.float32([[1, 2, 3], [0, 0, 1]])
    found = run(lambda *x: render.Mesh(*x[:2]).camera(x[2]), points, faces, direction)
    for matrix, expected in zip(
        found, render.Mesh(POINTS + 2, FACES).camera(direction), strict=True
    ):
        assert matrix.dtype == np.float32
        assert_close(matrix, expected.numpy(), 1e-6)


def test_a_traced_camera_follows_variable_points():
    mesh = render.Mesh(tf.Variable(POINTS), FACES)
    view = tf.function(lambda: mesh.camera()[0])
    view()
    mesh.points.assign(3 * POINTS + 1)
    assert_close(view().numpy(), mesh.camera()[0].numpy(), 1e-6)


def test_a_mesh_without_faces_has_a_unit_ball():
    centre, radius = render.Mesh(np.zeros((0, 3)), []).bounding_ball()
    assert centre.tolist() == [0, 0, 0] and radius == 1


@pytest.mark.parametrize("suffix", ["obj", "ply", "glb"])
def test_a_stray_point_does_not_round_a_survey(tmp_path, suffix):
    points = np.r_[BOX.vertices + np.array([512_345.1, 4_123_456.1, 90]), [[0, 0, 0]]]
    render.Mesh(points, FACES).save(tmp_path / f"box.{suffix}")
    mesh = render.load(tmp_path / f"box.{suffix}")
    np.testing.assert_allclose(mesh.points[mesh.faces], points[FACES], 0, 1e-6)

"""`render.load` and `Mesh.save`, on files as people have them."""

import numpy as np
import pytest
import tensorflow as tf
import trimesh
from PIL import Image

from diffops import render
from tests.support import assert_close, refused

OBJ = """mtllib box.mtl
v 0 0 0
v 2 0 0
v 2 1 0
v 0 1 0
v 0 0 1
vt 0 0
vt 1 0
vt 1 1
vt 0 1
usemtl paper
f 1/1 2/2 3/3 4/4
usemtl red
f 1 4 5
"""
MTL = "newmtl paper\nKd 1 1 1\nmap_Kd paper.png\nnewmtl red\nKd 1 0 0\n"


def picture(mesh, like=None, direction=(-0.6, 0.4, 1)):
    return render.draw(mesh, *(like or mesh).camera(direction), 32, 32).numpy()


def write(folder, obj=OBJ, mtl=MTL, name="box.obj", encoding="utf-8"):
    folder.mkdir(exist_ok=True)
    (folder / name).write_bytes(obj.encode(encoding))
    (folder / "box.mtl").write_bytes(mtl.encode(encoding))
    Image.fromarray(np.uint8([[[0, 255, 0], [0, 0, 255]], [[9] * 3, [200] * 3]])).save(
        folder / "paper.png"
    )
    return folder / name


def test_an_obj_keeps_its_points_and_materials(tmp_path):
    mesh = render.load(write(tmp_path))
    assert mesh.points.shape == (5, 3) and mesh.faces.tolist() == [[0, 1, 2], [0, 2, 3], [0, 3, 4]]
    paper, red = (mesh.materials[i] for i in mesh.face_materials[1:])
    assert paper.base_color_texture[0, 0].tolist() == [0, 1, 0] and red.base_color_texture is None
    assert red.base_color.tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    "changes",
    [
        {"obj": OBJ.replace("\n", "\r\n"), "mtl": MTL.replace("\n", "\r\n")},
        {"encoding": "utf-8-sig"},
        {"encoding": "utf-16"},
        {"obj": "# Modèle exporté\n" + OBJ, "encoding": "cp1252"},
        {"name": "BOX.OBJ"},
        {"mtl": MTL.replace("paper.png", r"C:\Users\me\My Textures\Paper.PNG")},
        {"mtl": MTL.replace("map_Kd", "\tmap_Kd -bm 1.0")},
        {"obj": OBJ.replace(" ", "\t").replace("f\t1\t4\t5", "f -5 -2 \\\n-1")},
    ],
    ids=["CRLF", "BOM", "UTF-16", "Latin", "upper case", "Windows path", "options", "tabs"],
)
def test_other_ways_to_save_it_give_the_same_picture(tmp_path, changes):
    clean, other = render.load(write(tmp_path / "a")), render.load(write(tmp_path / "b", **changes))
    assert_close(picture(other), picture(clean), 0)


def test_a_material_without_uvs_shows_its_colour(tmp_path):
    bare = "mtllib box.mtl\nv 0 0 0\nv 1 0 0\nv 0 1 0\nusemtl red\nf 1 2 3\n"
    image = picture(render.load(write(tmp_path, bare)))
    red, green, _ = image[image[..., 3] == 1].mean(0)[:3]
    assert red > 0.7 > 0.3 > green


def test_a_concave_polygon_keeps_its_area(tmp_path):
    corners = [(2, 1), (1, 1), (1, 2), (0, 2), (0, 0), (2, 0)]
    text = "".join(f"v {x} {y} 0\n" for x, y in corners) + "f 1 2 3 4 5 6\n"
    mesh = render.load(write(tmp_path, text))
    assert trimesh.Trimesh(mesh.points, mesh.faces).area == 3


@pytest.mark.parametrize("names", ["x y z", "x y z s t"])
def test_a_binary_plys_polygons_may_average_to_the_first_ones_size(tmp_path, rng, names):
    properties = "".join(f"property float {x}\n" for x in names.split())
    header = (
        f"ply\nformat binary_little_endian 1.0\nelement vertex 5\n{properties}"
        "element face 3\nproperty list uchar int vertex_indices\nend_header\n"
    )
    rows, angles = rng.random((5, len(names.split())), np.float32), np.arange(5)
    rows[:, :3] = np.c_[np.cos(angles), np.sin(angles), 0 * angles]
    polygons = b"".join(bytes([n]) + np.arange(n, dtype="<i4").tobytes() for n in (4, 3, 5))
    (tmp_path / "a.ply").write_bytes(header.encode() + rows.tobytes() + polygons)
    expected = [[0, i, i + 1] for n in (4, 3, 5) for i in range(1, n - 1)]
    assert render.load(tmp_path / "a.ply").faces.tolist() == expected


@pytest.mark.parametrize("suffix", ["obj", "stl", "ply", "glb"])
def test_a_cad_part_keeps_its_hard_edges_and_a_ball_is_smooth(tmp_path, suffix):
    for shape, count in (trimesh.creation.box(), 6), (trimesh.creation.icosphere(2), 162):
        shape.export(tmp_path / f"part.{suffix}")
        mesh = render.load(tmp_path / f"part.{suffix}")
        normals = np.asarray(mesh.attribute("normals")[0]).round(4) + 0
        assert len(mesh.points) == len(shape.vertices) and len(np.unique(normals, axis=0)) == count


@pytest.mark.parametrize("suffix", ["obj", "stl", "ply", "glb", "gltf"])
@pytest.mark.parametrize(("scale", "place"), [(1, [512_345, 4_123_456, 90]), (1e4, 0), (1e-3, 0)])
def test_any_place_and_unit_gives_the_same_picture(tmp_path, suffix, scale, place):
    ball = trimesh.creation.icosphere(2)
    pictures = []
    for points in ball.vertices, ball.vertices * scale + place:
        render.Mesh(points, ball.faces).save(tmp_path / f"ball.{suffix}")
        mesh = render.load(tmp_path / f"ball.{suffix}")
        np.testing.assert_allclose(
            mesh.points[mesh.faces], points[ball.faces], 0, 1e-6 * np.ptp(points[:, 0])
        )
        pictures.append(picture(mesh))
    assert abs(pictures[0] - pictures[1]).mean() < 2e-4


def test_gltf_nodes_place_each_instance(tmp_path):
    scene, move = trimesh.Scene(), trimesh.transformations.translation_matrix
    scene.add_geometry(
        trimesh.creation.box(), node_name="a", geom_name="box", transform=move([5, 0, 0])
    )
    scene.graph.update("b", "a", matrix=move([0, 3, 0]) @ np.diag([-2, 1, 1, 1]), geometry="box")
    scene.export(tmp_path / "two.glb")
    mesh = render.load(tmp_path / "two.glb")
    found = trimesh.Trimesh(mesh.points, mesh.faces)
    assert found.bounds.tolist() == [[4, -0.5, -0.5], [6, 3.5, 0.5]]
    assert found.volume == pytest.approx(3)  # So the mirrored one is not inside out.


@pytest.mark.parametrize("suffix", ["obj", "glb", "gltf"])
def test_what_was_trained_is_saved(tmp_path, rng, suffix):
    mesh = render.load(write(tmp_path))
    mesh.points = tf.Variable(mesh.points + np.float32(0.1))
    paper = mesh.materials[mesh.face_materials[0]]
    paper.base_color_texture, paper.roughness = tf.Variable(rng.random((3, 5, 3), np.float32)), 0.3
    mesh.save(tmp_path / f"again.{suffix}")
    assert (
        abs(picture(render.load(tmp_path / f"again.{suffix}"), mesh) - picture(mesh)).max() < 0.01
    )
    assert len(trimesh.load_mesh(tmp_path / f"again.{suffix}").faces) == 3


def test_a_missing_texture_is_named(tmp_path):
    path = write(tmp_path)
    (tmp_path / "paper.png").unlink()
    with pytest.raises(
        FileNotFoundError, match=r"box.mtl names the file paper.png.*materials=False"
    ):
        render.load(path)
    assert len(render.load(path, materials=False).faces) == 3


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.obj", "", "it is empty"),
        ("a.obj", "v 0 0 0\nv 1 1 1\n", "a point cloud or lines, with 2 points"),
        ("a.obj", "v 0 0 0\nf 1 2 3\n", "names a point that is not among its 1"),
        ("a.glb", "version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("a.stl", "solid a\nfacet normal 0 0 1\n", "cut short"),
        ("a.ply", "ply\nformat ascii 1.0\nelement vertex 7\nend_header\n", "point cloud.*7 points"),
        ("a.fbx", "", "must end in .glb, .gltf, .obj, .ply, .stl"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with refused(message):
        render.load(tmp_path / name)


def test_a_glb_that_was_cut_short_says_so(tmp_path):
    (tmp_path / "a.glb").write_bytes(trimesh.creation.box().export(file_type="glb")[:-20])
    with refused("it is cut short, at"):
        render.load(tmp_path / "a.glb")


@pytest.mark.slow
@pytest.mark.parametrize(("folder", "least"), [("OBJ", 18), ("glTF2", 24), ("PLY", 5), ("STL", 8)])
def test_assimps_models_draw_or_say_why_not(assimp_models, folder, least):
    drawn = 0
    for path in sorted((assimp_models / folder).rglob("*")):
        if path.suffix.lower() not in (".obj", ".gltf", ".glb", ".ply", ".stl"):
            continue
        try:
            mesh = render.load(path)
        except (ValueError, FileNotFoundError) as error:
            assert path.stem.lower() in str(error).lower() or ".mtl" in str(error)
            continue
        image = picture(mesh)
        assert np.isfinite(image).all(), path
        drawn += image[..., 3].max() > 0
    assert drawn >= least


def test_one_model_in_three_formats_has_one_outline(assimp_models):
    names = "OBJ/WusonOBJ.obj", "PLY/Wuson.ply", "STL/Wuson.stl"
    first, *others = (render.load(assimp_models / name) for name in names)
    for other in others:
        assert abs(picture(other)[..., 3] - picture(first)[..., 3]).mean() < 1e-3


@pytest.mark.parametrize(
    "kind", ["Binary/BoxTextured.glb", "pbrSpecularGlossiness/BoxTextured.gltf"]
)
def test_one_box_in_other_kinds_of_gltf_has_the_same_colours(assimp_models, kind):
    paths = "-Embedded/BoxTextured.gltf", f"-{kind}"
    meshes = (render.load(f"{assimp_models}/glTF2/BoxTextured-glTF{x}") for x in paths)
    one, other = (render.draw(x, *x.camera(), 32, 32, lights=render.AmbientLight()) for x in meshes)
    assert_close(other.numpy(), one.numpy(), 1e-5)

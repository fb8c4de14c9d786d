"""What an MTL file's maps and their options do to a loaded mesh."""

import numpy as np
import pytest
from PIL import Image

from diffops import render
from tests.render.test_mesh_files import MTL, OBJ, picture, write
from tests.support import assert_close

GREYS = np.uint8([[0, 51], [102, 255]])


def load(folder, lines, obj=OBJ):
    """Returns the mesh, and the material whose map_Kd `lines` replace."""
    path = write(folder, obj, MTL.replace("map_Kd paper.png", lines))
    Image.fromarray(GREYS).save(folder / "grey.png")
    Image.fromarray(np.uint8([[[99] * 3 + [51]]])).save(folder / "veil.png")
    Image.fromarray(np.uint8([[[200, 128, 230]]])).save(folder / "bumps.png")
    mesh = render.load(path)
    return mesh, mesh.materials[mesh.face_materials[0]]


@pytest.mark.parametrize(
    ("options", "scale", "offset"),
    [("-s 4 2 1 -o 0.5 -0.25 0", [4, 2], [0.5, -0.25]), ("-o 0.5 -s 3", [3, 1], [0.5, 0])],
)
def test_a_scale_and_an_offset_move_only_that_materials_uvs(tmp_path, options, scale, offset):
    obj = OBJ.replace("f 1 4 5", "f 1/1 4/4 5/3")
    meshes = (load(tmp_path, f"map_Kd {x} paper.png", obj)[0] for x in ("", options))
    plain, moved = (uv[faces] for uv, faces in (x.attribute("uv") for x in meshes))
    assert_close(moved, np.r_[plain[:2] * scale + offset, plain[2:]], 0)


@pytest.mark.parametrize("options", ["", "-s 3 2 -o 0.2 0", "-s 2 2 -clamp on"])
def test_each_map_has_its_own_scale_offset_and_clamp(tmp_path, options):
    def glow(lines):
        mesh, _ = load(tmp_path, f"{lines}\nmap_Ke {options} paper.png")
        return render.draw(mesh, *mesh.camera(), 24, 24, lights=[]).numpy()

    assert_close(glow("map_Kd -s 2 2 paper.png"), glow(""), 1e-5)


def test_a_map_that_cannot_share_its_texture_is_named(tmp_path):
    with pytest.warns(UserWarning, match="'paper' loses its map_d, whose -s or -o differs"):
        _, paper = load(tmp_path, "map_Kd -s 2 2 paper.png\nmap_d grey.png")
    assert paper.alpha_mode == "opaque"


@pytest.mark.parametrize(
    ("name", "alpha"), [("grey.png", GREYS / 255), ("veil.png", np.full((2, 2), 0.2))]
)
def test_opacity_may_be_a_picture_of_its_own(tmp_path, name, alpha):
    _, paper = load(tmp_path, f"map_Kd paper.png\nmap_d {name}")
    colors = np.asarray(Image.open(tmp_path / "paper.png")) / 255
    assert_close(paper.base_color_texture, np.dstack([colors, alpha]), 1e-6)
    assert paper.alpha_mode == "blend"


def test_opacity_alone_keeps_the_colour_and_cuts_holes(tmp_path):
    mesh, _ = load(tmp_path, "Kd 0 1 0\nmap_d veil.png", OBJ.replace("f 1 4 5", ""))
    image = render.draw(mesh, *mesh.camera(), 9, 9, lights=render.AmbientLight())
    assert_close(image[4, 4].numpy(), np.array([0, 0.2, 0, 0.2]), 1e-4)


def test_an_opaque_picture_as_its_own_opacity_stays_opaque(tmp_path):
    assert load(tmp_path, "map_Kd paper.png\nmap_d paper.png")[1].alpha_mode == "opaque"


def test_roughness_metal_and_the_strength_of_normals(tmp_path):
    _, paper = load(tmp_path, "Pm 0.5\nmap_Pr grey.png\nmap_Bump -bm 0.25 bumps.png")
    finish = paper.metallic_roughness_texture
    assert_close(paper.roughness * finish[..., 1], GREYS / 255, 1e-6)
    assert (paper.metallic * finish[..., 2] == 0.5).all() and paper.normal_scale == 0.25


def test_they_are_saved_too(tmp_path):
    lines = "map_Kd -s 2 3 paper.png\n" + "\n".join(
        f"{key} -s 2 3 {name}.png"
        for key, name in [("map_Pr", "grey"), ("map_Pm", "grey"), ("norm -bm 2", "bumps")]
    )
    mesh, paper = load(tmp_path, lines)
    paper.metallic = 0.4
    mesh.save(tmp_path / "again.obj")
    assert abs(picture(render.load(tmp_path / "again.obj")) - picture(mesh)).max() < 0.01


@pytest.mark.parametrize("mtl", [MTL, ""], ids=["others", "empty"])
def test_a_material_that_no_library_has_is_named(tmp_path, mtl):
    obj = OBJ.replace("usemtl red", "usemtl blue").replace("usemtl paper", "usemtl blue")
    with pytest.warns(UserWarning, match="No MTL file defines the material 'blue'"):
        render.load(write(tmp_path, obj, mtl))


@pytest.mark.parametrize("name", ["paper #1.png", "paper #1.png # or grey.png", "#1.png"])
def test_a_name_may_hold_the_sign_of_a_comment(tmp_path, name):
    for each in "paper #1.png", "#1.png":
        Image.fromarray(np.uint8([[51]])).save(tmp_path / each)
    _, paper = load(tmp_path, f"Pr 0.25 # dull\nmap_Kd -s 1 1 {name}")
    assert paper.base_color_texture.shape == (1, 1, 3) and paper.roughness == 0.25


def from_blender(folder, lines, obj=OBJ):
    mtl = f"# Blender 5.0.1 MTL File: 'None'\n\nnewmtl red\nnewmtl paper\n{lines}\n"
    path = write(folder, obj, mtl)
    Image.fromarray(GREYS).save(folder / "grey.png")
    mesh = render.load(path)
    return mesh.materials[mesh.face_materials[0]]


@pytest.mark.parametrize(("illum", "metallic"), [(1, 0), (2, 0), (3, 0.75), (6, 0.75)])
def test_blenders_numbers_are_those_of_its_own_material(tmp_path, illum, metallic):
    lines = f"Ns 360\nKa .75 .75 .75\nKd .214041 1 0\nKs 0 0 0\nKe 0 .214041 0\nd 0\nillum {illum}"
    paper = from_blender(tmp_path, lines)
    found = np.r_[paper.base_color, paper.emissive, paper.roughness, paper.metallic, paper.alpha]
    assert_close(found, np.array([0.5, 1, 0, 0, 0.5, 0, 0.4, metallic, 0]), 1e-6)


def test_blenders_maps_of_roughness_and_metal(tmp_path):
    paper = from_blender(tmp_path, "Ka 1 1 1\nillum 2\nmap_Ns grey.png\nmap_refl grey.png")
    finish = paper.metallic_roughness_texture[..., 1:] * [paper.roughness, paper.metallic]
    assert_close(finish, np.dstack([GREYS, GREYS]) / 255, 1e-6)


def test_blenders_default_grey_does_not_dim_vertex_colours(tmp_path):
    obj = OBJ.replace("v 0 0 0", "v 0 0 0 1 0 0")
    assert from_blender(tmp_path, "Kd 0.8 0.8 0.8", obj).base_color.tolist() == [1, 1, 1]


def test_other_programs_numbers_are_not_read_as_blenders_or_ours(tmp_path):
    _, paper = load(tmp_path, "Kd .5 .5 .5\nKa 1 1 1\nd 0\nillum 0\nmap_refl gone.png")
    assert paper.base_color.tolist() == [0.5] * 3 and paper.alpha == 1 and paper.shading == "lit"

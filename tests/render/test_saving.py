"""What `Mesh.save` keeps of trained values and of each kind of material, and what it warns of."""

import numpy as np
import pytest
import tensorflow as tf
import trimesh

from diffops import render
from diffops.render._colors import to_linear
from tests.render.test_mesh_files import picture
from tests.support import assert_close, refused

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
BALL = trimesh.creation.icosphere(1)
TEXELS = np.random.default_rng(0).random((4, 4, 4))
RGB, COLORS = TEXELS[..., :3], BALL.vertices / 2 + 0.5


def ball(colors=None, uv_scale=1, **material):
    # From a slant, so that each face has an area in the texture.
    uv = COLORS @ [[0.7, 0.1], [0.1, 0.6], [0.2, 0.3]] * uv_scale
    materials = [render.Material(**material)]
    return render.Mesh(BALL.vertices, BALL.faces, uv=uv, colors=colors, materials=materials)


def saved(mesh, path):
    mesh.save(path)
    return render.load(path)


def assert_same_picture(mesh, other):
    camera = mesh.camera()
    one, two = (render.draw(x, *camera, 32, 32, antialias=False).numpy() for x in (mesh, other))
    assert abs(one - two).max() < 0.01


BEYOND_ONE = {
    "factor and texture": {"base_color": [1.4, 1.2, 0.5], "base_color_texture": RGB * 0.6},
    "grey texture": {"base_color": [1.4, 1.2, 0.5], "base_color_texture": RGB[..., :1] * 0.6},
    "texture": {"base_color": [0.6] * 3, "base_color_texture": RGB * [1.4, 1.4, 0]},
    "factor and colours": {"base_color": [1.4, 1.2, 0.5], "colors": COLORS * 0.6},
    "colours": {"base_color": [0.6] * 3, "colors": COLORS * 1.4},
    "all three": {"base_color": [1.3] * 3, "base_color_texture": RGB / 2, "colors": COLORS * 1.3},
    "roughness": {
        "roughness": 1.6,
        "metallic": 0.5,
        "metallic_roughness_texture": RGB * [1, 0.6, 2],
    },
    "alpha": {"alpha": 1.5, "alpha_mode": "blend", "base_color_texture": TEXELS * 0.6},
    "glow": {"emissive": [0.4] * 3, "emissive_texture": RGB * 2, "base_color": [0.2] * 3},
    "normals": {"normal_texture": RGB * 0.4 + [0.3, 0.3, 0.9]},
}


@pytest.mark.parametrize("suffix", ["glb", "obj"])
@pytest.mark.parametrize("case", BEYOND_ONE)
def test_a_product_within_one_keeps_its_picture(tmp_path, suffix, case):
    mesh = ball(**BEYOND_ONE[case])
    assert_same_picture(mesh, saved(mesh, tmp_path / f"a.{suffix}"))


@pytest.mark.parametrize("case", ["factor and colours", "colours"])
def test_a_ply_holds_that_product(tmp_path, case):
    mesh = ball(**BEYOND_ONE[case])
    expected = to_linear(mesh.colors) * to_linear(np.array(mesh.materials[0].base_color))
    assert_close(to_linear(saved(mesh, tmp_path / "a.ply").colors), expected.numpy(), 0.01)


@pytest.mark.parametrize("suffix", ["glb", "obj"])
def test_materials_that_share_colours_and_a_texture_each_keep_their_own_product(tmp_path, suffix):
    texture = RGB * 0.7
    mesh = ball(COLORS * 0.7, base_color=[1.8] * 3, base_color_texture=texture)
    mesh.materials.append(render.Material(base_color_texture=texture))
    mesh.face_materials = np.arange(len(BALL.faces)) % 2
    assert_same_picture(mesh, saved(mesh, tmp_path / f"a.{suffix}"))
    assert (texture == RGB * 0.7).all() and (mesh.colors == COLORS * 0.7).all()


@pytest.mark.parametrize(
    ("suffix", "fields", "name"),
    [
        ("glb", {"base_color": [1.1, 0, 0]}, "base_color"),
        ("glb", {"metallic": -0.1}, "metallic"),
        ("obj", {"base_color": [1.3] * 3, "base_color_texture": RGB}, "base_color_texture"),
        ("ply", {"colors": COLORS * 1.2}, "colors"),
    ],
)
def test_what_must_be_clipped_is_named(tmp_path, suffix, fields, name):
    with pytest.warns(UserWarning, match=f"clips the values of `{name}`.$") as caught:
        ball(**fields).save(tmp_path / f"a.{suffix}")
    assert [x.filename for x in caught] == [__file__]


def test_one_bright_colour_does_not_clip_the_texture(tmp_path):
    colors = np.r_[[[3.0] * 3], np.ones_like(COLORS[1:])]
    with pytest.warns(UserWarning, match="values of `colors`.$"):
        ball(colors, base_color_texture=RGB).save(tmp_path / "a.glb")


def test_a_value_just_over_one_needs_no_warning(tmp_path):
    ball(base_color=[1.01] * 3).save(tmp_path / "a.glb")


def test_an_obj_holds_a_factor_over_one(tmp_path):
    mesh = ball(COLORS, base_color=[1.3] * 3)
    assert_same_picture(mesh, saved(mesh, tmp_path / "a.obj"))


@pytest.mark.parametrize("suffix", ["glb", "obj", "ply"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_whole_number_colours_and_numbers_of_shape_one(tmp_path, suffix, dtype):
    top, alpha = np.iinfo(dtype).max, np.ones((len(COLORS), 1))
    colors, texture = dtype(np.c_[COLORS, alpha] * top), dtype(RGB * top)
    mesh = ball(colors, base_color_texture=tf.constant(texture), roughness=tf.Variable([0.25]))
    plain = ball(colors[:, :3] / top, base_color_texture=texture / top, roughness=0.25)
    one, other = (saved(x, tmp_path / f"a.{suffix}") for x in (mesh, plain))
    assert_close(picture(one), picture(other), 0)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"base_color": [1, 0, 0, 1]}, r"`base_color` must have shape \[3\], got \[4\]"),
        ({"base_color_texture": np.ones((2, 4, 4, 3))}, "`base_color_texture` must have 3 axes"),
    ],
)
def test_a_field_that_no_file_holds_is_named(tmp_path, fields, message):
    with refused(message):
        ball(**fields).save(tmp_path / "a.glb")


@pytest.mark.parametrize(
    "fields",
    [
        {"uv_scale": 3, "base_color_texture": RGB, "wrap": ("mirror", "mirror")},
        {
            "uv_scale": 3,
            "base_color_texture": TEXELS,
            "wrap": ("clamp",) * 2,
            "alpha_mode": "blend",
        },
        {"alpha": 0.0, "alpha_mode": "blend"},
        {"alpha": 0.7, "alpha_mode": "mask"},
        {"alpha": 0.3, "alpha_mode": "mask"},
        {"wrap": ("repeat", "clamp"), "filter": "nearest"},
    ],
    ids=["mirror", "clamp", "clear", "mask in", "mask out", "no texture"],
)
def test_what_an_obj_can_hold_keeps_its_picture(tmp_path, fields):
    mesh = ball(**fields)
    assert_same_picture(mesh, saved(mesh, tmp_path / "a.obj"))


def test_an_obj_mirrors_one_axis_alone(tmp_path):
    mesh = ball(uv_scale=-3, base_color_texture=RGB, wrap=("repeat", "mirror"))
    unfolded = ball(uv_scale=[-3, -1.5], base_color_texture=np.r_[RGB[::-1], RGB])
    assert_same_picture(unfolded, saved(mesh, tmp_path / "a.obj"))


def test_an_obj_keeps_seams_of_colour_and_stays_smooth(tmp_path, rng):
    mesh = ball(rng.random((len(BALL.faces), 3)))
    mesh.color_faces = np.arange(len(BALL.faces)).repeat(3).reshape(-1, 3)
    again = saved(mesh, tmp_path / "a.obj")
    assert_same_picture(mesh, again)
    assert_close(again.points[: len(COLORS)], BALL.vertices, 1e-7)


def test_one_warning_names_all_that_an_obj_cannot_hold(tmp_path):
    fields = {"alpha_mode": "mask", "wrap": ("repeat", "clamp"), "filter": "nearest"}
    textures = {"base_color_texture": TEXELS, "occlusion_texture": RGB, "emissive_texture": RGB}
    mesh = ball(np.c_[COLORS, COLORS[:, 0]], emissive=[2.0] * 3, **fields, **textures)
    names = "alpha of `colors`.*mask.*`wrap`.*`occlusion_texture`.*nearest.*`emissive`.*\\.glb"
    with pytest.warns(UserWarning, match=names) as caught:
        again = saved(mesh, tmp_path / "a.obj")
    assert [x.filename for x in caught] == [__file__]
    assert (again.materials[0].base_color_texture[..., 3] == (TEXELS[..., 3] >= 0.5)).all()


@pytest.mark.parametrize("suffix", ["glb", "gltf", "obj"])
def test_unlit_is_kept_for_its_material_alone(tmp_path, suffix):
    mesh = ball(shading="unlit")
    mesh.materials.append(render.Material(emissive=[2.0] * 3))
    mesh.face_materials = np.arange(len(BALL.faces)) // 40
    again = saved(mesh, tmp_path / f"a.{suffix}")
    assert [x.shading for x in again.materials] == ["unlit", "lit"]


def test_gltf_keeps_each_filter_and_the_alpha_of_colours(tmp_path):
    mesh = ball(np.c_[COLORS, COLORS[:, 0]], base_color_texture=RGB, filter="nearest")
    mesh.materials.append(render.Material(base_color_texture=RGB))
    mesh.face_materials = np.arange(len(BALL.faces)) // 40
    again = saved(mesh, tmp_path / "a.glb")
    assert [x.filter for x in again.materials] == ["nearest", "linear"]
    assert_close(again.colors[again.faces], mesh.colors[mesh.faces], 1e-6)


@pytest.mark.parametrize("name", ["my model #2", "-x y", "a.mtl.b"])
def test_an_obj_of_any_name_finds_its_texture(tmp_path, name):
    again = saved(ball(base_color_texture=RGB), tmp_path / f"{name}.obj")
    assert_close(again.materials[0].base_color_texture, RGB, 0.003)


@pytest.mark.parametrize("suffix", ["glb", "obj"])
@pytest.mark.parametrize("shape", [(2, 2), (2, 2, 1), (2, 2, 2)])
def test_grey_colours_and_textures(tmp_path, rng, suffix, shape):
    paint = render.Material(base_color_texture=rng.random(shape))
    fields = {"uv": np.eye(3, 2), "colors": rng.random((3, 1)), "materials": [paint]}
    mesh = render.Mesh(np.eye(3), [[0, 1, 2]], **fields)
    mesh.save(tmp_path / f"grey.{suffix}")
    assert abs(picture(render.load(tmp_path / f"grey.{suffix}")) - picture(mesh)).max() < 0.01

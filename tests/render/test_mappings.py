"""Textures of one material that differ in their UVs, their wrap or their filter."""

import keras
import numpy as np
import pytest

from diffops import layers, render
from diffops.render import Material, TextureMapping
from tests.reference import texture as reference
from tests.render.test_gltf_materials import load, textured
from tests.render.test_saving import assert_same_picture, saved
from tests.support import assert_close, refused
from tests.walls import CAMERA, CORNERS, linear, wall

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
TEXELS = np.random.default_rng(0).integers(60, 256, (4, 4, 3)) / 255
LIGHTS = render.AmbientLight(0.3), render.DirectionalLight([1, 2, 3], 0.5)
MOVED = {"offset": [0.3, 0.1], "rotation": 0.7, "scale": [2, 3]}
UV = CORNERS[:, :2] / 4 + 0.5


@pytest.mark.parametrize(
    "way",
    [{"texCoord": 1}, {"extensions": {"KHR_texture_transform": MOVED}}, {"index": 2}],
    ids=str,
)
@pytest.mark.parametrize("kind", ["metallicRoughness", "normal", "occlusion", "emissive"])
def test_a_gltfs_texture_shows_beside_a_white_one_as_it_does_alone(tmp_path, kind, way):
    def mesh_with(colors):
        own = {f"{kind}Texture": {"index": 1} | way}
        pbr = colors | (own if kind == "metallicRoughness" else {})
        material = {"pbrMetallicRoughness": pbr, "emissiveFactor": [0.2] * 3}
        material |= {} if kind == "metallicRoughness" else own
        file = textured(tmp_path, material, [[255]], 255 * TEXELS)
        file.attributes["TEXCOORD_1"] = file.add([[1.5, 0.2], [0.1, -0.7], [0.9, 1.4]])
        file.tree["textures"].append({"source": 1, "sampler": 0})
        file.tree["samplers"] = [{"wrapS": 33071, "wrapT": 33648, "magFilter": 9728}]
        return load(tmp_path, file)

    alone, beside = mesh_with({}), mesh_with({"baseColorTexture": {"index": 0}})
    assert [len(x.materials[0].mappings) for x in (alone, beside)] == [0, 1]
    meshes = alone, beside, saved(beside, tmp_path / "b.glb")
    expected, *found = (render.draw(x, *alone.camera(), 24, 24, lights=LIGHTS) for x in meshes)
    assert_close(np.stack(found), np.stack([expected] * 2), 1e-3)


def test_a_glossiness_texture_with_uvs_of_its_own_keeps_its_glossiness(tmp_path):
    specular = {"index": 1, "extensions": {"KHR_texture_transform": MOVED}}
    glossy = {"diffuseTexture": {"index": 0}, "specularGlossinessTexture": specular}
    extensions = {"KHR_materials_pbrSpecularGlossiness": glossy | {"glossinessFactor": 0.5}}
    file = textured(tmp_path, {"extensions": extensions}, [[200]], [[[56, 56, 56, 102]]])
    with pytest.warns(UserWarning, match="loses its specular colours"):
        (material,) = load(tmp_path, file).materials
    assert material.roughness * material.metallic_roughness_texture[0, 0, 1] == pytest.approx(0.8)


def two_materials(extra_uv):
    """They use the pairs of `extra_uv` for different textures."""
    maps = {f"{x}_texture": TEXELS for x in ("base_color", "occlusion", "emissive", "normal")}
    mappings = TextureMapping("occlusion", ("clamp", "clamp")), TextureMapping("emissive")
    one = Material(emissive=[0.3] * 3, mappings=list(mappings), **maps)
    other = one.replace(mappings=[TextureMapping("normal"), mappings[0]])
    return wall().replace(materials=[one, other], face_materials=[0, 1], extra_uv=extra_uv)


EXTRA = np.float32(np.hstack([UV[:, ::-1] * 1.7 - 0.4, UV * [0.6, -1.3] + 0.15]))


def test_each_mapping_reads_its_own_pair(run):
    def draw(extra_uv):
        mesh = two_materials(extra_uv).replace(face_materials=[0, 0])
        return render.draw(mesh, *CAMERA, 8, 8, lights=render.AmbientLight(0.5), antialias=False)

    x, y = np.meshgrid(*[np.linspace(-7 / 8, 7 / 8, 8) * sign for sign in (1, -1)])
    uv = np.stack([x, y], -1) / 4 + 0.5
    color = reference.texture(linear(TEXELS), uv)
    shadow = reference.texture(TEXELS[..., :1], uv[..., ::-1] * 1.7 - 0.4, wrap="clamp")
    glow = reference.texture(linear(TEXELS), uv * [0.6, -1.3] + 0.15) * linear(0.3)
    assert_close(linear(run(draw, EXTRA)[..., :3]), 0.5 * color * shadow + glow, 1e-4)


def test_each_material_has_its_own_mappings(device):
    def draw(mesh):
        return render.draw(mesh, *CAMERA, 8, 7, lights=LIGHTS, antialias=False).numpy()

    mesh = two_materials(EXTRA)
    halves = (
        mesh.replace(faces=mesh.faces[i : i + 1], materials=[x], face_materials=None)
        for i, x in enumerate(mesh.materials)
    )
    assert_close(draw(mesh), sum(map(draw, halves)), 1e-5)


def test_extra_uvs_have_their_true_gradients(eager):
    def draw(extra_uv):
        mesh = two_materials(extra_uv).replace(points=0 * extra_uv[:, :3] + CORNERS)
        return render.draw(mesh, *CAMERA, 3, 4, lights=LIGHTS, antialias=False)

    eager.check_gradients(draw, EXTRA, atol=1e-6)


def test_glb_and_keras_files_keep_them_and_obj_names_them(device, tmp_path):
    mesh = two_materials(EXTRA)
    assert_same_picture(mesh, saved(mesh, tmp_path / "a.glb"))
    inputs = [keras.Input((4, 4)), keras.Input((4, 4))]
    layer = layers.Draw(mesh, 8, 8, train=["extra_uv"])
    keras.Model(inputs, layer(inputs)).save(tmp_path / "a.keras")
    assert_same_picture(mesh, keras.saving.load_model(tmp_path / "a.keras").layers[-1].mesh)
    with pytest.warns(UserWarning, match="OBJ cannot hold .*the `extra_uv` of `emissive_texture`"):
        mesh.save(tmp_path / "a.obj")


def test_obj_keeps_a_texture_that_differs_only_in_its_wrap(tmp_path):
    mappings = [TextureMapping("emissive", ("clamp", "clamp"))]
    mesh = wall(emissive=[1.0] * 3, emissive_texture=TEXELS, mappings=mappings).replace(extra_uv=UV)
    with pytest.warns(UserWarning, match="a `wrap` or `filter` for `emissive_texture` alone"):
        (material,) = saved(mesh, tmp_path / "a.obj").materials
    assert_close(material.emissive_texture, TEXELS, 1e-6)


def test_mistakes_are_named():
    with refused(r"`mesh.extra_uv` must have 4 channels, .* got \(4, 2\)"):
        render.draw(two_materials(UV), *CAMERA, 2, 2)
    with refused("`mesh.extra_uv` must have 4 channels, .* got None"):
        render.draw(two_materials(None), *CAMERA, 2, 2)
    with refused("`texture` must be .*'occlusion'.* got 'base_color'"):
        render.draw(wall(mappings=[TextureMapping("base_color")]), *CAMERA, 2, 2)

"""What a glTF's samplers, extensions and vertex colours do to a loaded mesh."""

import json

import numpy as np
import pytest
from PIL import Image

from diffops import render
from tests.render.test_gltf_poses import File
from tests.support import assert_close


def textured(folder, material, *pictures):
    """A picture of None is missing."""
    file = File()
    file.attributes["TEXCOORD_0"] = file.add([[0, 0], [1, 0], [0, 1]])
    file.primitive["material"], file.tree["materials"] = 0, [material]
    file.tree["images"] = [{"uri": f"{i}.png"} for i in range(len(pictures))]
    file.tree["textures"] = [{"source": i} for i in range(len(pictures))]
    for i, texels in enumerate(pictures):
        if texels is not None:
            Image.fromarray(np.uint8(texels)).save(folder / f"{i}.png")
    return file


def load(folder, file):
    (folder / "a.gltf").write_text(json.dumps(file.tree))
    return render.load(folder / "a.gltf")


def painted(index):
    return {"pbrMetallicRoughness": {"baseColorTexture": {"index": index}}}


@pytest.mark.parametrize(
    ("sampler", "name"), [({"magFilter": 9728}, "nearest"), ({"minFilter": 9728}, "linear")]
)
def test_the_filter_is_that_for_magnifying(tmp_path, sampler, name):
    file = textured(tmp_path, painted(0), [[9]])
    file.tree["samplers"], file.tree["textures"][0]["sampler"] = [sampler], 0
    assert load(tmp_path, file).materials[0].filter == name


def test_unlit(tmp_path):
    file = textured(tmp_path, {"extensions": {"KHR_materials_unlit": {}}})
    assert load(tmp_path, file).materials[0].shading == "unlit"


@pytest.mark.parametrize(("alpha", "expected"), [(255, [1, 0, 0]), (51, [1, 0, 0, 0.2])])
def test_colours_keep_an_alpha_that_is_below_one(tmp_path, alpha, expected):
    file = File()
    moved = {"POSITION": file.add(np.eye(3) + 5), "COLOR_0": file.add([[1, 1, 1]] * 3)}
    file.mesh["primitives"].append({"attributes": moved})
    file.attributes["COLOR_0"] = file.add([[255, 0, 0, alpha]] * 3, "u1", normalized=True)
    colors = load(tmp_path, file).colors
    assert_close(colors[::3], np.array([expected, np.ones_like(expected)]), 1e-6)


@pytest.mark.parametrize("own", [{}, {"sampler": 0}])
def test_a_specular_glossiness_texture_has_plastic_beside_metal(tmp_path, own):
    glossy = {"diffuseTexture": {"index": 0}, "specularGlossinessTexture": {"index": 1}}
    extensions = {"KHR_materials_pbrSpecularGlossiness": glossy | {"glossinessFactor": 0.5}}
    diffuse, specular = [[[200, 0, 0], [0, 0, 0]]], [[[56, 56, 56, 102], [255, 200, 100, 255]]]
    file = textured(tmp_path, {"extensions": extensions}, diffuse, specular)
    file.tree["samplers"] = [{"wrapS": 33071}]
    file.tree["textures"][1] |= own
    (material,) = load(tmp_path, file).materials
    finish = material.metallic_roughness_texture[0]
    assert_close(material.roughness * finish[:, 1], np.array([0.8, 0.5]), 0.01)
    assert_close(material.metallic * finish[:, 2], np.array([0, 1]), 0.01)
    colors = material.base_color * material.base_color_texture[0]
    assert_close(colors, np.array([[200, 0, 0], [255, 200, 100]]) / 255, 0.01)


def test_a_missing_image_matters_only_if_it_is_used(tmp_path):
    mesh = load(tmp_path, textured(tmp_path, painted(0), [[255]], None))
    assert mesh.materials[0].base_color_texture.min() == 1
    with pytest.raises(FileNotFoundError, match=r"names the file 1.png.*materials=False"):
        load(tmp_path, textured(tmp_path, painted(1), [[255]], None))


def test_a_primitive_without_positions_is_skipped(tmp_path):
    file = File()
    file.mesh["primitives"].insert(0, {"attributes": {}})
    assert len(load(tmp_path, file).faces) == 1

"""Turns glTF's older specular-glossiness materials into metallic-roughness ones."""

import warnings
from typing import Any

import numpy as np
from trimesh.visual.gloss import specular_to_pbr

from diffops.render.material import Material
from diffops.render.mesh_files.beside import to_picture, to_texture

_EXTENSION = "KHR_materials_pbrSpecularGlossiness"
SLOTS = {
    "diffuseTexture": "baseColorTexture",
    "specularGlossinessTexture": "metallicRoughnessTexture",
}


def replace(entry: Any) -> None:
    """Makes a material's JSON a metal if it has no matte part, or else a plastic.

    Its textures are read in the places of the newer ones, until `convert_textures` mends them.
    """
    if (glossy := entry.get("extensions", {}).pop(_EXTENSION, None)) is None:
        return
    *matte, alpha = glossy.get("diffuseFactor", [1] * 4)
    is_metal = max(matte) < 0.02
    entry[_EXTENSION] = {key: x for key, x in glossy.items() if key.endswith("Factor")}
    entry["pbrMetallicRoughness"] = {
        "baseColorFactor": [*(glossy.get("specularFactor", [1] * 3) if is_metal else matte), alpha],
        "metallicFactor": float(is_metal),
        "roughnessFactor": 1 - glossy.get("glossinessFactor", 1),
    } | {slot: glossy[key] for key, slot in SLOTS.items() if key in glossy}


def convert_textures(material: Material, entry: Any, share_uvs: bool) -> None:
    """With a specular-glossiness texture, each texel has its own share of metal."""
    if _EXTENSION not in entry or material.metallic_roughness_texture is None:
        return
    if not share_uvs:
        message = f"Material {material.name!r} loses its specular colours, which have UVs of their"
        warnings.warn(f"{message} own. Its glossiness is kept.", stacklevel=6)
        texels = material.metallic_roughness_texture
        glossiness = (1 - material.roughness) * (texels[..., 3:] if texels.shape[-1] == 4 else 1)
        white = np.ones_like(texels[..., :1])
        material.metallic_roughness_texture = np.dstack([white, white - glossiness, white])
        material.roughness = 1
        return
    textures = zip(
        SLOTS, (material.base_color_texture, material.metallic_roughness_texture), strict=True
    )
    pictures = {key: to_picture(x).convert("RGBA") for key, x in textures if x is not None}
    found = specular_to_pbr(**entry[_EXTENSION], **pictures)
    material.base_color_texture, material.metallic_roughness_texture = (
        to_texture(found[slot]) for slot in SLOTS.values()
    )
    material.base_color, material.alpha, material.metallic, material.roughness = np.ones(3), 1, 1, 1

"""Brings trained values within 0 to 1, which is all that files hold, and keeps their products."""

import warnings
from collections.abc import Collection
from typing import Any

import numpy as np

from diffops.render._colors import to_linear, to_srgb
from diffops.render.material import Material
from diffops.render.mesh import Mesh
from diffops.render.mesh_files.tidying import share_rows

# Each factor, with the texture that it multiplies and that texture's channels.
_PRODUCTS = {
    "base_color": ("base_color_texture", np.s_[:3]),
    "alpha": ("base_color_texture", np.s_[3:]),
    "roughness": ("metallic_roughness_texture", np.s_[1:2]),
    "metallic": ("metallic_roughness_texture", np.s_[2:3]),
    "emissive": ("emissive_texture", np.s_[:3]),
}
_SLACK = 0.02


def rebalance(mesh: Mesh, bounded: Collection[str]) -> None:
    """Moves what is above 1 between each material's factors, its textures and the colours.

    `bounded` names the fields that the format holds only from 0 to 1.
    """
    colors, faces = mesh.attribute("colors")
    corners, has_changed = np.zeros((len(faces), 3, 0)) if colors is None else colors[faces], False
    for number in np.unique(np.asarray(mesh.face_materials)):
        material, own = mesh.materials[number], mesh.face_materials == number
        own_colors = corners[own]
        if _rebalance_products(material, own_colors, mesh.uv is not None, bounded):
            corners[own], has_changed = own_colors, True
        # Only the directions of a normal map count.
        bumps = material.normal_texture
        if bumps is not None and (longest := abs(2 * bumps - 1).max()) > 1:
            material.normal_texture = (bumps - 0.5) / longest + 0.5
    if colors is not None and has_changed:
        mesh.colors = corners.reshape(-1, corners.shape[-1])
        mesh.color_faces = np.arange(faces.size).reshape(-1, 3)
        share_rows(mesh, "colors")


def _rebalance_products(
    material: Material, colors: np.ndarray, has_uv: bool, bounded: Collection[str]
) -> bool:
    """Changes `colors` in place. Returns whether anything changed."""
    has_changed = False
    for name, (texture_name, channels) in _PRODUCTS.items():
        factor, texture = getattr(material, name), getattr(material, texture_name)
        parts = [colors[..., channels]] if texture_name == "base_color_texture" else []
        if is_textured := has_uv and texture is not None:
            texture = texture.copy()  # Materials may share it.
            parts.append(texture[..., channels])
        parts = [x for x in parts if x.size]
        if parts and any((x > 1).any() for x in (factor, *parts)):
            # glTF has a strength for glow. OBJ has no factor beside a texture.
            is_free = name == "emissive" or not (name in bounded or is_textured)
            kept = _spread(factor, parts, np.inf if is_free else 1, is_srgb=factor.ndim == 1)
            setattr(material, name, kept.reshape(factor.shape))
            setattr(material, texture_name, texture)
            has_changed = True
    return has_changed


def _spread(factor: np.ndarray, parts: list[np.ndarray], limit: float, is_srgb: bool) -> np.ndarray:
    """Scales each channel of the parts in place to a peak of 1, and returns the new factor.

    What is over `limit` goes to the highest part, so that only its highest values are clipped.
    """
    decode, encode = (to_linear, to_srgb) if is_srgb else (np.asarray, np.asarray)
    peaks = np.array([decode(x.max((0, 1))) for x in parts]).clip(1e-12)
    whole = np.asarray(decode(factor)) * peaks.prod(0)
    kept = whole.clip(max=limit)
    for i, part in enumerate(parts):
        excess = np.where((peaks.argmax(0) == i) & (whole > kept), whole, 1)
        np.copyto(part, encode(decode(part) * (excess / peaks[i])), where=part > 0)
    return np.asarray(encode(kept))


def warn_of_clipping(mesh: Mesh, bounded: Collection[str]) -> None:
    colors, faces = mesh.attribute("colors")
    found: list[tuple[str, Any]] = [("colors", None if colors is None else colors[faces])]
    for number in np.unique(np.asarray(mesh.face_materials)):
        found += vars(mesh.materials[number]).items()
    beyond = {
        f"`{name}`": None
        for name, x in found
        if name in bounded and x is not None and (abs(x - 0.5) > 0.5 + _SLACK).any()
    }
    if beyond:
        message = f"The file holds only 0 to 1, so it clips the values of {', '.join(beyond)}."
        warnings.warn(message, stacklevel=4)

"""Recasts a mesh in what OBJ and MTL can hold, and names what they cannot."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from diffops.render._colors import to_linear
from diffops.render._mappings import uv_sets
from diffops.render.mesh import Mesh
from diffops.render.mesh_files.mtl_textures import Mapping
from diffops.render.mesh_files.tidying import share_rows


def fit(mesh: Mesh) -> None:
    lost: list[str] = []
    # A file must have its normals, and they must not split where the points do.
    normals, mesh.normal_faces = mesh.attribute("normals")
    mesh.normals, (mesh.uv, mesh.uv_faces) = np.asarray(normals), mesh.attribute("uv")
    colors, color_faces = mesh.attribute("colors")
    uvs = [x.numpy()[faces] for x, faces in uv_sets(mesh, tf.float64)]
    for number in np.unique(np.asarray(mesh.face_materials)):
        material, own = mesh.materials[number], mesh.face_materials == number
        lost += _drop_mappings(material, [x[own] for x in uvs])
        textures = _textures_of(material) if mesh.uv is not None else {}
        if colors is not None and material.alpha_mode != "opaque":
            lost += ["the alpha of `colors`"] * bool((colors[color_faces[own], 3:] < 1).any())
        if textures:
            lost += _losses(material)
        if textures and "mirror" in material.wrap:
            move_uv(mesh, own, _unfold(material, textures))
        if material.alpha_mode == "mask":
            _cut(material, "base_color_texture" in textures)
    if colors is not None:
        _split_points(mesh)
    if lost:
        what = ", ".join(dict.fromkeys(lost))
        warnings.warn(f"OBJ cannot hold {what}. Save as .glb to keep the picture.", stacklevel=5)


def move_uv(mesh: Any, faces: np.ndarray, mapping: Mapping) -> None:
    """Those faces get rows of their own, since other materials may share the present ones."""
    rows, places = np.unique(mesh.uv_faces[faces], return_inverse=True)
    mesh.uv_faces = mesh.uv_faces.copy()
    mesh.uv_faces[faces] = len(mesh.uv) + places.reshape(-1, 3)
    mesh.uv = np.concatenate([mesh.uv, mesh.uv[rows] * mapping.scale + mapping.offset])


def _drop_mappings(material: Any, uvs: list[np.ndarray]) -> Iterator[str]:
    """OBJ has one set of UVs, so a texture that needs another becomes its mean."""
    for mapping, uv in zip(material.mappings, uvs[1:], strict=False):
        name = f"{mapping.texture}_texture"
        if (texels := getattr(material, name)) is None:
            continue
        if np.array_equal(uv, uvs[0]):
            yield f"a `wrap` or `filter` for `{name}` alone"
        else:
            setattr(material, name, texels.mean((0, 1), keepdims=True))
            yield f"the `extra_uv` of `{name}`"


def _textures_of(material: Any) -> dict[str, np.ndarray]:
    return {k: x for k, x in vars(material).items() if k.endswith("texture") and x is not None}


def _losses(material: Any) -> Iterator[str]:
    """Of a material that shows a texture."""
    colors, glow = material.base_color_texture, material.emissive_texture
    if material.alpha_mode == "mask" and colors is not None and (colors[..., 3:] < 1).any():
        yield 'the sharp edges of `alpha_mode` "mask"'
    if material.wrap[0] != material.wrap[1] and "clamp" in material.wrap:
        yield "a `wrap` that clamps one axis alone"
    if material.occlusion_texture is not None:
        yield "`occlusion_texture`"
    if material.filter == "nearest":
        yield '`filter` "nearest"'
    if glow is not None and np.max(to_linear(glow[..., :3]) * to_linear(material.emissive)) > 1.05:
        yield "`emissive` above 1 with a texture"


def _unfold(material: Any, textures: dict[str, np.ndarray]) -> Mapping:
    """A mirrored texture is a repeated one of twice the size. Row 0 is at the top."""
    u, v = (x == "mirror" for x in material.wrap)
    for name, texels in textures.items():
        padding = (v * texels.shape[0], 0), (0, u * texels.shape[1]), (0, 0)
        setattr(material, name, np.pad(texels, padding, "symmetric"))
    return Mapping(scale=(1 / (1 + u), 1 / (1 + v)))


def _cut(material: Any, is_textured: bool) -> None:
    """Makes each alpha 0 or 1."""
    if is_textured and (texels := material.base_color_texture).shape[-1] == 4:
        shown = material.alpha * texels[..., 3] >= material.alpha_cutoff
        material.base_color_texture, material.alpha = np.dstack([texels[..., :3], shown]), 1
    else:
        material.alpha = float(material.alpha >= material.alpha_cutoff)


def _split_points(mesh: Any) -> None:
    """OBJ has one colour for each point, so a point on a seam of colours becomes several."""
    mesh.colors = mesh.colors[:, :3]
    share_rows(mesh, "colors")
    if mesh.color_faces is not None:
        points = np.pad(mesh.points, [(0, len(mesh.colors) - len(mesh.points)), (0, 0)])
        points[mesh.color_faces] = mesh.points[mesh.faces]
        mesh.points, mesh.faces, mesh.color_faces = points, mesh.color_faces, None

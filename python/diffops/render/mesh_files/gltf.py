"""Reads and writes the meshes of glTF 2 and GLB files."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import trimesh
from trimesh.exchange import gltf

from diffops.render._colors import to_linear, to_srgb
from diffops.render._mappings import uv_sets
from diffops.render.mesh import ATTRIBUTES, Mesh
from diffops.render.mesh_files import gltf_materials, gltf_pose
from diffops.render.mesh_files.gltf_document import Document
from diffops.render.mesh_files.polygons import require_within
from diffops.render.mesh_files.tidying import weld

# The fields that it holds only from 0 to 1.
BOUNDED = (
    "colors",
    "base_color",
    "alpha",
    "metallic",
    "roughness",
    *gltf_materials.TEXTURES.values(),
)
_TRIANGLES, _STRIP, _FAN = 4, 5, 6


def read(file: Path, data: bytes, materials: bool) -> Mesh:
    document = Document(file, data, materials)
    tree, reader = document.tree, gltf_materials.Reader(document)
    parts: list[Mesh] = []
    count = 0
    for node in document.shown:
        number = tree["nodes"][node].get("mesh")
        for primitive in [] if number is None else tree["meshes"][number]["primitives"]:
            if "POSITION" not in primitive.get("attributes", {}):
                continue
            count += document.count_points(primitive)
            if primitive.get("mode", _TRIANGLES) >= _TRIANGLES:
                parts += _copies(document, node, primitive, reader)
    return _join(parts, reader) if parts else Mesh(np.zeros((count, 3)), [])


def _copies(
    document: Document, node: int, primitive: Any, reader: gltf_materials.Reader
) -> Iterator[Mesh]:
    attribute = partial(gltf_pose.attribute, document, primitive)
    faces, material = _faces(document, primitive), primitive.get("material")
    number, uvs = reader.add(material, attribute)
    if (colors := attribute("COLOR_0")) is not None:
        alpha = colors[:, 3:] if colors.shape[1] == 4 else np.ones((len(colors), 1))
        colors = np.hstack([to_srgb(colors[:, :3]), alpha])
    shared: dict[str, Any] = {"colors": colors, "face_materials": np.full(len(faces), number)}
    if uvs:
        shared |= {"uv": uvs[0], "extra_uv": np.hstack(uvs[1:]) if uvs[1:] else None}
    for points, normals, mirrored in gltf_pose.placements(document, node, primitive):
        yield Mesh(points, faces[:, ::-1] if mirrored else faces, normals, **shared)


def _faces(document: Document, primitive: Any) -> np.ndarray:
    count = document.count_points(primitive)
    order = np.arange(count)
    if "indices" in primitive:
        order = document.array(primitive["indices"]).ravel().astype(np.int64)
    require_within("point", order, count)
    i = np.arange(len(order) - 2)
    corners = {
        _TRIANGLES: np.arange(len(order) // 3 * 3).reshape(-1, 3),
        _STRIP: np.stack([i, i + 1 + i % 2, i + 2 - i % 2], 1),
        _FAN: np.stack([i + 1, i + 2, 0 * i], 1),
    }
    return order[corners[primitive.get("mode", _TRIANGLES)]]


def _join(parts: list[Mesh], reader: gltf_materials.Reader) -> Mesh:
    starts = np.cumsum([0, *(len(x.points) for x in parts)])
    faces = np.concatenate([x.faces + start for x, start in zip(parts, starts, strict=False)])
    mesh = Mesh(*weld(np.concatenate([x.points for x in parts]), faces), materials=reader.materials)
    mesh.face_materials = np.concatenate([x.face_materials for x in parts])
    for name in ATTRIBUTES:
        given = {start: getattr(x, name) for x, start in zip(parts, starts, strict=False)}
        if given := {start: x for start, x in given.items() if x is not None}:
            width = max(x.shape[1] for x in given.values())
            values = np.full((starts[-1], width), float(name == "colors"))
            for start, x in given.items():
                values[start : start + len(x), : x.shape[1]] = x
            setattr(mesh, name, values)
            setattr(mesh, f"{name.removesuffix('s')}_faces", faces)
    if mesh.colors is not None and (mesh.colors[:, 3] >= 1).all():
        mesh.colors = mesh.colors[:, :3]
    return mesh


def write(file: Path, mesh: Mesh) -> None:
    # glTF's points are float32, but its nodes' translations are not.
    is_exact = (mesh.points == mesh.points.astype(np.float32)).all()
    origin = np.zeros(3) if is_exact else mesh.bounding_ball()[0]
    attributes = {
        "NORMAL": mesh.attribute("normals"),
        "COLOR_0": mesh.attribute("colors"),
    } | {f"TEXCOORD_{i}": x for i, x in enumerate(uv_sets(mesh, tf.float64))}
    encode = {
        "NORMAL": lambda x: trimesh.unitize(x + [0, 0, 1] * ~x.any(1, keepdims=True)),
        "TEXCOORD": lambda x: [0, 1] + x * [1, -1],
        "COLOR": lambda x: np.hstack([to_linear(x[:, :3]), x[:, 3:4]]).clip(0, 1),
    }
    attributes = {name: x for name, x in attributes.items() if x[0] is not None}
    corners = np.stack([mesh.faces, *(faces for _, faces in attributes.values())], -1)
    scene, writer = trimesh.Scene(), gltf_materials.Writer(mesh.materials)
    numbers = np.unique(np.asarray(mesh.face_materials)).tolist()
    for number in numbers:
        own = corners[mesh.face_materials == number]
        rows, faces = weld(own.reshape(-1, own.shape[-1]), np.arange(3 * len(own)).reshape(-1, 3))
        part = trimesh.Trimesh(mesh.points[rows[:, 0]] - origin, faces, process=False)
        part.visual = trimesh.visual.TextureVisuals(material=writer.pictures_of(number))
        for i, (name, (values, _)) in enumerate(attributes.items(), 1):
            encoded = encode[name.split("_")[0]](np.asarray(values)[rows[:, i]])
            part.vertex_attributes[name] = np.float32(encoded)
        scene.add_geometry(part, transform=trimesh.transformations.translation_matrix(origin))

    def finish(tree: Any) -> None:
        primitives = [x["primitives"][0] for x in tree["meshes"]]
        for primitive in primitives:
            primitive["attributes"] = {k.lstrip("_"): x for k, x in primitive["attributes"].items()}
        writer.finish(tree, primitives, numbers)

    options = {"include_normals": False, "tree_postprocessor": finish}
    if file.suffix.lower() == ".glb":
        file.write_bytes(gltf.export_glb(scene, **options))
    else:
        file.write_bytes(gltf.export_gltf(scene, embed_buffers=True, **options)["model.gltf"])

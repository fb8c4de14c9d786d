"""glTF 2 and GLB.

trimesh decodes the buffers, pictures and nodes. It keeps attributes whose names start with an
underscore exactly as they are, so the others pass through it under such names.
"""

import io
import json
import struct
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import trimesh
from trimesh.exchange import gltf

from diffops.render._colors import to_linear, to_srgb
from diffops.render.mesh import Mesh
from diffops.render.mesh_files import gltf_materials
from diffops.render.mesh_files.beside import decode, find, missing_texture
from diffops.render.mesh_files.polygons import require_within
from diffops.render.mesh_files.tidying import weld

_POINTS, _TRIANGLES, _STRIP, _FAN = 0, 4, 5, 6
_PACKED = "KHR_draco_mesh_compression", "EXT_meshopt_compression", "KHR_texture_basisu"


def read(file: Path, data: bytes, materials: bool) -> Mesh:
    tree, files = _unpack(file, data, materials)
    primitives = _prepare(tree)
    for material in tree.get("materials", []):
        gltf_materials.replace_glossiness(material)
    stream = io.BytesIO(json.dumps(tree).encode())
    found = gltf.load_gltf(stream, resolver=files, skip_materials=not materials)
    graph = trimesh.scene.transforms.SceneGraph(found["base_frame"])
    for edge in found["graph"]:
        graph.update(**edge)
    reader = gltf_materials.Reader(tree)
    parts, count = [], 0
    for node in sorted(graph.nodes_geometry, key=int):
        matrix, name = graph[node]
        part, primitive = found["geometry"][name], primitives[int(name)]
        count += len(part["vertices"])
        if primitive["mode"] >= _TRIANGLES:
            parts.append(_place(tree, primitive, part, matrix, reader))
    return _join(parts, reader) if parts else Mesh(np.zeros((count, 3)), [])


def _unpack(file: Path, data: bytes, materials: bool) -> tuple[Any, dict[str, bytes]]:
    """Returns the JSON, and the contents of each URI that it names."""
    body = b""
    if data.startswith(b"glTF"):
        version, length, size = struct.unpack_from("<3I", data, 4)
        if version != 2:
            raise ValueError(f"it is glTF {version}, and only glTF 2 is read.")
        if len(data) < length:
            raise ValueError(f"it is cut short, at {len(data)} of its {length} bytes.")
        data, body = data[20 : 20 + size], data[28 + size :]
    tree, files = json.loads(decode(data)), {"": body}
    if not str(version := tree.get("asset", {}).get("version", "1")).startswith("2"):
        raise ValueError(f"it is glTF {version}, and only glTF 2 is read.")
    for name in set(_PACKED).intersection(tree.get("extensionsRequired", [])):
        raise ValueError(f"it is compressed with {name}. Export it without that.")
    for kind in ["buffers", "images"][: 1 + materials]:
        for entry in tree.get(kind, []):
            uri = entry.setdefault("uri", "")
            try:
                if uri and not uri.startswith("data:"):
                    files[uri] = find(unquote(uri), file).read_bytes()
            except FileNotFoundError as error:
                raise (missing_texture(error) if kind == "images" else error) from None
    return tree, files


def _prepare(tree: Any) -> list[Any]:
    """Gives each primitive a mesh and a node of its own, named by numbers, and returns them."""
    primitives: list[Any] = []
    of_mesh, nodes = [], tree.setdefault("nodes", [])
    for mesh in tree.get("meshes", []):
        of_mesh.append(range(len(primitives), len(primitives) + len(mesh["primitives"])))
        primitives += [{"mode": _TRIANGLES, **x} for x in mesh["primitives"]]
    tree["meshes"] = []
    for i, primitive in enumerate(primitives):
        given = primitive["attributes"]
        if any("sparse" in tree["accessors"][x] for x in given.values()):
            raise ValueError("it has sparse accessors. Export it without them.")
        attributes = {f"_{name}": x for name, x in given.items()} | {"POSITION": given["POSITION"]}
        # Any faces will do: `_place` makes them from the indices.
        attributes["_INDICES"] = primitive.get("indices", given["POSITION"])
        plain = {
            "attributes": attributes,
            "mode": _STRIP if primitive["mode"] >= _TRIANGLES else _POINTS,
        }
        plain |= {key: primitive[key] for key in ["material", "indices"] if key in primitive}
        tree["meshes"].append({"name": str(i), "primitives": [plain]})
    children = [child for node in nodes for child in node.get("children", [])]
    if not tree.get("scenes"):
        tree["scenes"], tree["scene"] = [{"nodes": sorted({*range(len(nodes))} - {*children})}], 0
    roots = tree["scenes"][tree.get("scene", 0)].get("nodes", [])
    if len({*children, *roots}) < len(children) + len({*roots}):
        raise ValueError("its nodes do not form a tree.")
    for node in list(nodes):
        node.pop("camera", None)
        for i in of_mesh[node.pop("mesh")] if "mesh" in node else []:
            # A skinned mesh stands in its rest pose, whatever its node does.
            (roots if "skin" in node else node.setdefault("children", [])).append(len(nodes))
            nodes.append({"mesh": i})
    for i, node in enumerate(nodes):
        node["name"] = str(i)
    return primitives


def _place(
    tree: Any, primitive: Any, part: Any, matrix: np.ndarray, reader: gltf_materials.Reader
) -> Mesh:
    def attribute(name: str) -> Any:
        values = part["vertex_attributes"].get(f"_{name}")
        if values is None:
            return None
        if len(values) != len(part["vertices"]):
            raise ValueError(f"it has {len(values)} of {name} for {len(part['vertices'])} points.")
        is_scaled = tree["accessors"][primitive["attributes"][name]].get("normalized")
        return values / np.iinfo(values.dtype).max if is_scaled else np.float64(values)

    points, linear = attribute("POSITION"), matrix[:3, :3]
    order = np.arange(len(points))
    if "indices" in primitive:
        order = part["vertex_attributes"]["_INDICES"].ravel().astype(np.int64)
    require_within("point", order, len(points))
    i = np.arange(len(order) - 2)
    faces = {
        _TRIANGLES: np.arange(len(order) // 3 * 3).reshape(-1, 3),
        _STRIP: np.stack([i, i + 1 + i % 2, i + 2 - i % 2], 1),
        _FAN: np.stack([i + 1, i + 2, 0 * i], 1),
    }[primitive["mode"]]
    mirrors = np.linalg.det(linear) < 0
    with np.errstate(invalid="ignore"):
        mesh = Mesh(points @ linear.T + matrix[:3, 3], order[faces[:, ::-1] if mirrors else faces])
    if (normals := attribute("NORMAL")) is not None:
        mesh.normals = trimesh.unitize(normals @ np.linalg.pinv(linear))
    if (colors := attribute("COLOR_0")) is not None:
        mesh.colors = to_srgb(colors[:, :3]).numpy()
    decoded = getattr(part.get("visual"), "material", None)
    number, mesh.uv = reader.add(primitive.get("material"), decoded, attribute)
    mesh.face_materials = np.full(len(faces), number)
    return mesh


def _join(parts: list[Mesh], reader: gltf_materials.Reader) -> Mesh:
    starts = np.cumsum([0, *(len(x.points) for x in parts)])
    faces = np.concatenate([x.faces + start for x, start in zip(parts, starts, strict=False)])
    mesh = Mesh(*weld(np.concatenate([x.points for x in parts]), faces), materials=reader.materials)
    mesh.face_materials = np.concatenate([x.face_materials for x in parts])
    for name, fill in ("normals", [0] * 3), ("uv", [0] * 2), ("colors", [1] * 3):
        each = [getattr(x, name) for x in parts]
        if any(x is not None for x in each):
            filled = (
                np.tile(fill, (len(p.points), 1)) if x is None else x
                for x, p in zip(each, parts, strict=True)
            )
            setattr(mesh, name, np.concatenate(list(filled)))
            setattr(mesh, f"{name.removesuffix('s')}_faces", faces)
    return mesh


def write(file: Path, mesh: Mesh) -> None:
    # glTF's points are float32, but its nodes' translations are not.
    is_exact = (mesh.points == mesh.points.astype(np.float32)).all()
    origin = np.zeros(3) if is_exact else np.nanmean(mesh.points, 0)
    attributes = {
        "NORMAL": mesh.attribute("normals"),
        "TEXCOORD_0": mesh.attribute("uv"),
        "COLOR_0": mesh.attribute("colors"),
    }
    encode = {
        "NORMAL": lambda x: trimesh.unitize(x + [0, 0, 1] * ~x.any(1, keepdims=True)),
        "TEXCOORD_0": lambda x: [0, 1] + x * [1, -1],
        "COLOR_0": lambda x: to_linear(x[:, :3].clip(0, 1)),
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
            part.vertex_attributes[name] = np.float32(encode[name](np.asarray(values)[rows[:, i]]))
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

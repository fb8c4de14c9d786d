"""Opens a glTF or GLB file, and has trimesh decode its arrays, pictures and nodes' matrices."""

import io
import json
import struct
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import trimesh
from trimesh.exchange import gltf

from diffops.render.mesh_files import gltf_glossiness
from diffops.render.mesh_files.beside import decode, find, missing_texture

_PACKED = {
    "KHR_draco_mesh_compression",
    "EXT_meshopt_compression",
    "KHR_meshopt_compression",
    "KHR_texture_basisu",
}


class Document:
    """`tree` is the file's JSON, and `shown` the numbers of its scene's nodes."""

    def __init__(self, file: Path, data: bytes, materials: bool) -> None:
        self.tree, files, self._missing = _unpack(file, data, materials)
        for material in self.tree["materials"]:
            gltf_glossiness.replace(material)
        roots, self.shown = _walk(self.tree)
        stream = io.BytesIO(json.dumps(_for_trimesh(self.tree, roots)).encode())
        found = gltf.load_gltf(stream, resolver=files, skip_materials=not materials)
        self._decoded = found["geometry"]
        self._graph = trimesh.scene.transforms.SceneGraph(found["base_frame"])
        for edge in found["graph"]:
            self._graph.update(**edge)

    def array(self, number: int) -> np.ndarray:
        """An accessor's rows, in float64."""
        arrays, accessor = (
            self._decoded["arrays"]["vertex_attributes"],
            self.tree["accessors"][number],
        )
        stored = arrays[f"_{number}"]
        values = stored.astype(np.float64)
        if "sparse" in accessor:
            values[arrays[f"_{number} indices"].ravel()] = arrays[f"_{number} values"]
        return values / np.iinfo(stored.dtype).max if accessor.get("normalized") else values

    def count_points(self, primitive: Any) -> int:
        return self.tree["accessors"][primitive["attributes"]["POSITION"]]["count"]

    def matrix(self, node: int) -> np.ndarray:
        """From a node to the scene, for columns."""
        return self._graph[str(node)][0]

    def pictures(self, material: int | None) -> Any:
        """trimesh's reading of a material, or None."""
        if material is None:
            return None
        return getattr(self._decoded[str(material)].get("visual"), "material", None)

    def require_files(self, number: int) -> None:
        """Raises if a texture's image is missing. That matters only once the texture is needed."""
        texture = self.tree["textures"][number]
        for source in *texture.get("extensions", {}).values(), texture:
            if error := self._missing.get(source.get("source")):
                raise missing_texture(error)


def _unpack(
    file: Path, data: bytes, materials: bool
) -> tuple[Any, dict[str, bytes], dict[int, FileNotFoundError]]:
    """Returns the JSON, the contents of each URI that it names, and each missing image's error."""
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
    for name in _PACKED.intersection(tree.get("extensionsRequired", [])):
        raise ValueError(f"it is compressed with {name}. Export it without that.")
    missing = {}
    for kind in ["buffers", "images"][: 1 + materials]:
        for number, entry in enumerate(tree.get(kind, [])):
            uri = entry.setdefault("uri", "")
            try:
                if uri and not uri.startswith("data:"):
                    files[uri] = find(unquote(uri), file).read_bytes()
            except FileNotFoundError as error:
                if kind == "buffers":
                    raise
                missing[number] = error
    empty: Any = {"accessors": [], "bufferViews": [], "materials": [], "nodes": []}
    return empty | tree, files, missing


def _walk(tree: Any) -> tuple[list[int], list[int]]:
    """Returns the nodes without a parent, and all those of the scene."""
    nodes = tree["nodes"]
    children = [child for node in nodes for child in node.get("children", [])]
    roots = sorted({*range(len(nodes))} - {*children})
    scenes = tree.get("scenes")
    shown = list({*scenes[tree.get("scene", 0)].get("nodes", [])} if scenes else roots)
    if len({*children, *shown}) < len(children) + len(shown):
        raise ValueError("its nodes do not form a tree.")
    for number in shown:  # It grows on the way.
        shown += nodes[number].get("children", [])
    return roots, sorted(shown)


def _for_trimesh(tree: Any, roots: list[int]) -> Any:
    """The same data, behind a mesh for each material and one that holds every accessor.

    trimesh keeps an attribute exactly as it is if its name starts with an underscore.
    """
    accessors, names = list(tree["accessors"]), [f"_{i}" for i in range(len(tree["accessors"]))]
    for i, accessor in enumerate(tree["accessors"]):
        if sparse := accessor.get("sparse"):
            like = {key: accessor[key] for key in ("type", "componentType")}
            like["count"] = sparse["count"]
            accessors += [like | {"type": "SCALAR"} | sparse["indices"], like | sparse["values"]]
            names += [f"_{i} indices", f"_{i} values"]
    triangle = {"POSITION": len(accessors)}
    primitives: dict[str, Any] = {
        str(i): {"attributes": triangle, "material": i} for i in range(len(tree["materials"]))
    }
    primitives["arrays"] = {"attributes": triangle | {name: i for i, name in enumerate(names)}}
    kept = {"children", "matrix", "translation", "rotation", "scale"}
    return tree | {
        "accessors": [*accessors, {"type": "VEC3", "componentType": 5126, "count": 3}],
        "meshes": [{"name": name, "primitives": [x]} for name, x in primitives.items()],
        "nodes": [
            {key: node[key] for key in kept & node.keys()} | {"name": str(i)}
            for i, node in enumerate(tree["nodes"])
        ],
        "scenes": [{"nodes": roots}],
        "scene": 0,
    }

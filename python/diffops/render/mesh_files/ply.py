"""PLY, in text or binary, with colours for points or faces, or a texture."""

import io
import re
import struct
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import trimesh

from diffops.ops.texture import texture
from diffops.render._colors import to_linear, to_srgb
from diffops.render.material import Material
from diffops.render.mesh import Mesh
from diffops.render.mesh_files.beside import decode, read_texture, to_bytes
from diffops.render.mesh_files.polygons import triangulate
from diffops.render.mesh_files.tidying import no_faces

BOUNDED = "colors", "base_color", "base_color_texture"  # It holds these only from 0 to 1.
_TYPES = "char int8 uchar uint8 short int16 ushort uint16 int int32 uint uint32 float float32"
_CODES = dict(zip(f"{_TYPES} double float64".split(), "bbBBhhHHiiIIffdd", strict=True))


def read(file: Path, data: bytes, materials: bool) -> Mesh:
    split = re.search(rb"end_header[ \t]*\r?\n", data)
    if not split:
        raise ValueError("it has no PLY header that ends in end_header.")
    header, body = decode(data[: split.end()]), data[split.end() :]
    counts = dict(re.findall(r"(?m)^\s*element\s+(\w+)\s+(\d+)", header))
    if not int(counts.get("face", 0)):
        raise no_faces(int(counts.get("vertex", 0)))
    elements = _parse([x.split() for x in header.splitlines() if x.strip()], body)
    vertex, face = elements["vertex"], elements["face"]
    points = _columns(vertex, "x y z")
    corners, lengths = _flat(face.get("vertex_indices", face.get("vertex_index", [])))
    places, owners = triangulate(points.astype(np.float64), corners.astype(int), lengths)
    mesh = Mesh(points, corners.astype(int)[places], _columns(vertex, "nx ny nz"), materials=[])
    mesh.uv = _columns(vertex, "s t", "u v", "texture_u texture_v")
    if "texcoord" in face and len(flat := _flat(face["texcoord"])[0]) == 2 * len(corners):
        mesh.uv, mesh.uv_faces = flat.reshape(-1, 2), places
    for element, rows in (face, np.tile(owners[:, None], 3)), (vertex, None):
        colors = _columns(element, "red green blue", "diffuse_red diffuse_green diffuse_blue")
        if colors is not None:
            scale = 65535 if colors.dtype == np.uint16 else 255
            is_whole = colors.dtype.kind != "f" or colors.max(initial=0) > 1
            mesh.colors, mesh.color_faces = colors / (scale if is_whole else 1), rows
    names = re.findall(r"(?im)^comment\s+TextureFile\s+(.*\S)", header)
    if materials and names and mesh.uv is not None:
        mesh.materials = [Material(base_color_texture=read_texture(x, file)) for x in names]
        mesh.colors = mesh.color_faces = None  # They would show the same picture again.
        if "texnumber" in face:
            mesh.face_materials = np.ravel(face["texnumber"])[owners]
    return mesh


def _parse(header: list[list[str]], body: bytes) -> dict[str, dict[str, Any]]:
    """Returns each element's properties."""
    header = [x for x in header if x[0] in ("ply", "format", "element", "property", "end_header")]

    def parse(lines: list[list[str]], body: bytes) -> Any:
        stream = io.BytesIO("".join(" ".join(x) + "\n" for x in lines).encode() + body)
        return trimesh.exchange.ply.load_ply(stream, fix_texture=False)["metadata"]["_ply_raw"]

    if header[1][1] == "ascii":
        rows = [x for x in body.splitlines() if x.strip()]
        if len(rows) < sum(int(x[2]) for x in header if x[0] == "element"):
            raise ValueError("it is cut short: it has fewer rows than its header counts.")
        raw = parse(header, b"\n".join(rows))
    else:
        # trimesh takes each list of a binary file to be as long as the first.
        try:
            raw = parse(header, body)
        except (ValueError, IndexError):
            raw = None
        if raw is None or not all(_has_even_lists(x["data"]) for x in raw.values() if x["length"]):
            raw = parse(
                [header[0], ["format", "ascii", "1.0"], *header[2:]], _to_text(header, body)
            )
    return {
        name: {key: element["data"][key] for key in element["properties"]}
        for name, element in raw.items()
        if element["length"]
    }


def _has_even_lists(rows: Any) -> bool:
    counts = (rows[key]["f0"] for key in rows.dtype.names if rows.dtype[key].names)
    return all((x == x[0]).all() for x in counts)


def _to_text(header: list[list[str]], body: bytes) -> bytes:
    stream, order, rows = io.BytesIO(body), ">" if "big" in header[1][1] else "<", []

    def take(kind: str, count: int = 1) -> tuple[Any, ...]:
        layout = struct.Struct(f"{order}{count}{_CODES[kind]}")
        return layout.unpack(stream.read(layout.size))

    starts = [i for i, x in enumerate(header) if x[0] in ("element", "end_header")]
    for start, end in pairwise(starts):
        for _ in range(int(header[start][2])):
            row: list[Any] = []
            for _, *kinds, _ in header[start + 1 : end]:
                row += take(kinds[kinds[0] == "list"])
                row += take(kinds[2], row[-1]) if kinds[0] == "list" else ()
            rows.append(" ".join(map(str, row)))
    return "\n".join(rows).encode()


def _columns(element: dict[str, Any], *choices: str) -> Any:
    for names in map(str.split, choices):
        if set(names) <= element.keys():
            return np.column_stack([element[name] for name in names])
    return None


def _flat(lists: Any) -> tuple[np.ndarray, np.ndarray]:
    """Returns a list property's values end to end, and how many each row has."""
    if isinstance(lists, np.ndarray) and lists.dtype != object:
        rows = np.atleast_2d(lists["f1"] if lists.dtype.names else lists)
        return rows.ravel(), np.full(len(rows), rows.shape[1])
    return np.concatenate([[], *lists]), np.array(list(map(len, lists)), int)


def write(file: Path, mesh: Mesh) -> None:
    """trimesh would round the points to float32."""
    is_exact = (mesh.points == mesh.points.astype(np.float32)).all()
    kind = "float" if is_exact else "double"
    vertex = np.empty(len(mesh.points), [("at", f"<{_CODES[kind]}", 3), ("color", "u1", 3)])
    vertex["at"], vertex["color"] = mesh.points, to_bytes(_point_colors(mesh))
    face = np.empty(len(mesh.faces), [("count", "u1"), ("corners", "<i4", 3)])
    face["count"], face["corners"] = 3, mesh.faces
    header = [
        "ply\nformat binary_little_endian 1.0",
        f"element vertex {len(vertex)}",
        *(f"property {kind} {axis}" for axis in "xyz"),
        *(f"property uchar {channel}" for channel in ("red", "green", "blue")),
        f"element face {len(face)}\nproperty list uchar int vertex_indices\nend_header\n",
    ]
    file.write_bytes("\n".join(header).encode() + vertex.tobytes() + face.tobytes())


def _point_colors(mesh: Mesh) -> np.ndarray:
    (colors, color_faces), (uv, uv_faces) = mesh.attribute("colors"), mesh.attribute("uv")
    linear = np.ones((len(mesh.points), 3))
    for i, material in enumerate(mesh.materials):
        own = mesh.face_materials == i
        found = to_linear(material.base_color)
        if colors is not None:
            found *= to_linear(colors[color_faces[own], :3])
        if uv is not None and material.base_color_texture is not None:
            texels = material.base_color_texture[..., :3]
            shown = texture(
                texels, uv[uv_faces[own]], filter=material.filter, wrap=material.wrap[0]
            )
            found *= to_linear(shown)
        linear[mesh.faces[own]] = found
    return to_srgb(linear).numpy()

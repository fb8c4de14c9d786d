"""Wavefront OBJ.

trimesh is not used here. It renumbers the points, and it misreads relative indices, concave
polygons and faces that differ in their attributes.
"""

import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from diffops.render.material import Material
from diffops.render.mesh import Mesh
from diffops.render.mesh_files import mtl, obj_fitting
from diffops.render.mesh_files.beside import decode
from diffops.render.mesh_files.mtl_textures import Mapping
from diffops.render.mesh_files.polygons import require_within, triangulate

# The fields that it holds only from 0 to 1.
BOUNDED = "colors", "alpha", "base_color_texture", "metallic_roughness_texture", "normal_texture"
_ABSENT = 2**62


def read(file: Path, data: bytes, materials: bool) -> Mesh:
    rows: dict[str, list[list[float]]] = {"v": [], "vt": [], "vn": []}
    corners: list[int] = []  # A point, a UV and a normal for each.
    polygons: list[tuple[int, int]] = []  # Each one's count of corners, and its material.
    libraries, names, current = [], {"": -1}, -1
    for number, line in enumerate(re.sub(r"\\\r?\n", " ", decode(data)).splitlines(), 1):
        key, *words = line.partition("#")[0].split() or [""]
        try:
            if key in rows:
                rows[key].append(list(map(float, words)))
                if len(words) < (1 if key == "vt" else 3):
                    raise ValueError
            elif key == "f":
                polygons.append((len(words), current))
                for word in words:
                    for text, known in zip(f"{word}//".split("/"), rows.values(), strict=False):
                        index = int(text) if text else _ABSENT + 1
                        corners.append(index - 1 if index >= 0 else len(known) + index)
            elif key == "usemtl":
                current = names.setdefault(" ".join(line.split()[1:]), len(names) - 1)
            elif key == "mtllib":
                libraries.append(line.strip()[len(key) :].strip())
        except ValueError:
            raise ValueError(f"line {number} does not hold its numbers: {line[:60]!r}.") from None

    indices = np.array(corners, np.int64).reshape(-1, 3)
    counts, face_materials = np.array(polygons, np.int64).reshape(-1, 2).T
    points = _table(rows["v"], 3, 0)
    places, owners = triangulate(points, indices[:, 0], counts)
    mesh = Mesh(points, indices[places, 0], materials=[])
    mesh.uv, mesh.uv_faces = _attribute("UV", _table(rows["vt"], 2, 0), indices[places, 1])
    mesh.normals, mesh.normal_faces = _attribute(
        "normal", _table(rows["vn"], 3, 0), indices[places, 2]
    )
    if any(len(row) >= 6 for row in rows["v"]):
        colors = _table([row[3:] if len(row) >= 6 else [] for row in rows["v"]], 3, np.nan)
        mesh.colors = np.nan_to_num(colors / (255 if np.nanmax(colors) > 1.5 else 1), nan=1)
    if materials:
        face_materials = face_materials[owners]
        has_uv = (indices[places, 1] != _ABSENT).all(1) & (mesh.uv is not None)
        # A material shows its textures only on faces with UVs, so those without get a copy.
        used, mesh.face_materials = np.unique(2 * face_materials + has_uv, return_inverse=True)
        library, by_number = mtl.Library(libraries, file), {i: name for name, i in names.items()}
        read_material = partial(library.material, colored=mesh.colors is not None)
        found = list(map(read_material, [by_number[i // 2] for i in used], used % 2))
        is_missing = np.array([material is None for material, _ in found], bool)
        mesh.face_materials[is_missing[mesh.face_materials]] = -1
        mesh.materials = [material or Material() for material, _ in found]
        _map_uvs(mesh, [moves for _, moves in found])
    return mesh


def _map_uvs(mesh: Any, by_material: list[list[Mapping]]) -> None:
    extra = np.zeros((len(mesh.faces), 3, 2 * max((len(x[1:]) for x in by_material), default=0)))
    for place, moves in enumerate(by_material):
        if moves in ([], [Mapping()]):
            continue
        own = mesh.face_materials == place
        for i, move in enumerate(moves[1:]):
            extra[own, :, 2 * i : 2 * i + 2] = (
                mesh.uv[mesh.uv_faces[own]] * move.scale + move.offset
            )
        if moves[0] != Mapping():
            obj_fitting.move_uv(mesh, own, moves[0])
    if extra.size:
        mesh.extra_uv = extra.reshape(mesh.faces.size, -1)
        mesh.extra_uv_faces = np.arange(mesh.faces.size).reshape(-1, 3)


def _table(rows: list[list[float]], width: int, fill: float) -> np.ndarray:
    padding = [fill] * width
    return np.array([(row + padding)[:width] for row in rows], np.float64).reshape(-1, width)


def _attribute(what: str, values: np.ndarray, faces: np.ndarray) -> tuple[Any, Any]:
    """A corner without it gets zeros."""
    absent = faces == _ABSENT
    if absent.all() or len(values) == 0:
        return None, None
    require_within(what, faces[~absent], len(values))
    return np.pad(values, [(0, 1), (0, 0)]), np.where(absent, len(values), faces)


def write(file: Path, mesh: Mesh) -> None:
    obj_fitting.fit(mesh)
    names = mtl.write(file.with_suffix(".mtl"), mesh.materials)
    (uv, uv_faces), (normals, normal_faces) = mesh.attribute("uv"), mesh.attribute("normals")
    rows = mesh.points if mesh.colors is None else np.c_[mesh.points, mesh.colors.clip(0, 1)]
    corner = "%d//%d" if uv is None else "%d/%d/%d"
    corners = np.stack([mesh.faces, *([] if uv is None else [uv_faces]), normal_faces], -1) + 1
    with file.open("w", encoding="utf-8") as stream:
        stream.write(f"mtllib {file.with_suffix('.mtl').name}\n")
        np.savetxt(stream, rows, "v" + " %.17g" * 3 + " %.6g" * (rows.shape[1] - 3))
        np.savetxt(stream, np.asarray(normals), "vn %.7g %.7g %.7g")
        if uv is not None:
            np.savetxt(stream, uv, "vt %.9g %.9g")
        numbers = np.asarray(mesh.face_materials)
        runs = np.flatnonzero(np.diff(numbers, prepend=-1))
        for start, run in zip(runs, np.split(corners, runs[1:]), strict=False):
            stream.write(f"usemtl {names[numbers[start]]}\n")
            np.savetxt(stream, run.reshape(len(run), -1), "f" + f" {corner}" * 3)

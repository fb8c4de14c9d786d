"""Turns what a reader found into a mesh that draws well and trains well."""

from typing import Any

import numpy as np
from scipy.sparse import coo_array, csgraph

from diffops.render._fields import map_arrays
from diffops.render._precision import is_far_off
from diffops.render.material import Material
from diffops.render.mesh import ATTRIBUTES, Mesh

_CREASE = np.radians(35)
_GREY = 0.8  # Of a mesh that has no colour of any kind.


def tidy(mesh: Mesh) -> Mesh:
    if len(mesh.faces) == 0:
        raise no_faces(len(mesh.points))
    mesh.points = np.asarray(mesh.points, np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        _complete_normals(mesh)
    for name in ATTRIBUTES:
        if getattr(mesh, name) is not None:
            share_rows(mesh, name)
    if mesh.face_materials is None:
        mesh.face_materials = np.zeros(len(mesh.faces), int)
    kept, mesh.face_materials = np.unique(mesh.face_materials, return_inverse=True)
    plain = Material(base_color=np.full(3, _GREY if mesh.colors is None else 1.0))
    mesh.materials = [plain if i < 0 or not mesh.materials else mesh.materials[i] for i in kept]
    is_far = is_far_off(mesh.points[_are_named(mesh)])

    def narrow(name: str, value: Any) -> Any:
        if "face" in name:
            return np.ascontiguousarray(value, np.int64)
        return np.asarray(value, np.float64 if name == "points" and is_far else np.float32)

    return map_arrays(narrow, mesh)


def no_faces(points: int) -> ValueError:
    what = f"a point cloud or lines, with {points} points" if points else "not a mesh"
    return ValueError(f"it has no faces: it is {what}.")


def weld(points: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Joins equal rows, in the order in which they first come."""
    rows = np.ascontiguousarray(points + 0)  # That removes -0.
    keys = rows.view(f"V{rows.itemsize * rows.shape[1]}")[:, 0]
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    order = np.argsort(first)
    return rows[first[order]], np.argsort(order)[inverse][faces]


def share_rows(mesh: Mesh, name: str) -> None:
    """Joins an attribute's equal values at each point. Without a seam it needs no faces."""
    values, faces = mesh.attribute(name)
    assert values is not None
    by_point = np.zeros((len(mesh.points), values.shape[1]))
    by_point[mesh.faces] = values[faces]
    if (by_point[mesh.faces] == values[faces]).all():
        values, faces = by_point, None
    else:
        values, kinds = weld(values, faces)
        faces = _rows_at_points(mesh, kinds)
        kind_of_row = np.zeros(max(faces.max() + 1, len(mesh.points)), int)
        kind_of_row[faces] = kinds
        values = values[kind_of_row]
    setattr(mesh, name, values)
    setattr(mesh, f"{name.removesuffix('s')}_faces", faces)


def _rows_at_points(mesh: Mesh, kinds: np.ndarray) -> np.ndarray:
    """Gives a row to each kind of corner at each point.

    A point's own row comes first, and its others lie past those of all the points. So the result
    cannot be mistaken for the faces of an attribute that has a row for each point.
    """
    count = int(kinds.max()) + 1
    pairs, places = np.unique(mesh.faces.astype(np.int64) * count + kinds, return_inverse=True)
    points = pairs // count
    is_other = np.diff(points, prepend=-1) == 0
    rows = np.where(is_other, len(mesh.points) + np.cumsum(is_other) - 1, points)
    return rows[places].reshape(-1, 3)


def _are_named(mesh: Mesh) -> np.ndarray:
    return np.bincount(mesh.faces.ravel(), minlength=len(mesh.points)) > 0


def _complete_normals(mesh: Mesh) -> None:
    """A corner whose normal is zero or not finite has none."""
    lengths = np.zeros(mesh.faces.shape)
    if mesh.normals is not None:
        given, faces = mesh.attribute("normals")
        assert given is not None
        lengths = np.linalg.norm(given, axis=1)[faces]
    lacking = ~((lengths > 0) & (lengths < np.inf))
    if not lacking.any():
        return
    groups = _smooth_groups(mesh.points, mesh.faces)
    if lacking.all():
        is_smooth = groups.max() + 1 == _are_named(mesh).sum()
        mesh.normals, mesh.normal_faces = None, None if is_smooth else _rows_at_points(mesh, groups)
    else:
        assert given is not None
        own = Mesh(mesh.points, mesh.faces, normal_faces=groups)
        mesh.normals = np.concatenate([given, own.attribute("normals")[0]])
        mesh.normal_faces = np.where(lacking, len(given) + groups, faces)


def _smooth_groups(points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Numbers the corners, alike around a point as far as no hard edge parts them."""
    a, b, c = points[faces.T]
    normals = np.cross(b - a, c - a)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    start = np.flatnonzero(np.repeat(np.isfinite(normals).all(1), 3))
    end, at = start - start % 3 + (start + 1) % 3, faces.ravel()
    keys = np.minimum(at[start], at[end]) * len(points) + np.maximum(at[start], at[end])
    order = np.argsort(keys)
    one, other = order[:-1], order[1:]
    soft = (normals[start[one] // 3] * normals[start[other] // 3]).sum(1) > np.cos(_CREASE)
    joined = soft & (at[start[one]] == at[end[other]]) & (at[end[one]] == at[start[other]])
    one, other = one[joined], other[joined]
    pairs = np.r_[start[one], end[one]], np.r_[end[other], start[other]]
    graph = coo_array((np.ones(len(pairs[0]), bool), pairs), shape=(faces.size, faces.size))
    return csgraph.connected_components(graph, directed=False)[1].reshape(-1, 3)

"""Lays a mesh out flat, and paints its texture."""

from collections.abc import Callable

import numpy as np
import trimesh
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, sparse
from scipy.sparse.linalg import splu

import diffops

GAP = 0.01  # Between charts, as a share of the texture's side.
COLUMNS = 100  # In which the charts' outlines are measured, for packing.


def unwrap(mesh: trimesh.Trimesh, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns UVs and their faces. Connected faces with one label become one chart."""
    corners = np.stack(np.broadcast_arrays(labels[:, None], mesh.faces), -1).reshape(-1, 2)
    kept, faces = np.unique(corners, axis=0, return_inverse=True)
    cut = trimesh.Trimesh(mesh.vertices[kept[:, 1]], faces.reshape(-1, 3), process=False)
    charts = trimesh.graph.connected_components(cut.edges, engine="scipy")

    # Start from a view of each chart along its mean normal, with y up. Points are complex numbers.
    flat = np.zeros(len(cut.vertices), complex)
    for chart in charts:
        normal = cut.vertex_normals[chart].sum(0)
        right = np.cross([0, 1, 0], normal)
        right, up = trimesh.unitize([right, np.cross(normal, right)])
        flat[chart] = cut.vertices[chart] @ (right + 1j * up)
    return pack(relax(cut, flat), charts, mesh.area), np.asarray(cut.faces)


def relax(mesh: trimesh.Trimesh, flat: np.ndarray) -> np.ndarray:
    """Moves points in the plane until each face is as nearly as possible a rotation of its own."""
    sides = np.roll(mesh.triangles, 1, 1) - np.roll(mesh.triangles, -1, 1)  # Opposite each corner.
    x = trimesh.unitize(sides[:, 0])
    sides = np.einsum("fij,fj->fi", sides, x + 1j * np.cross(mesh.face_normals, x))
    # On a face, the map is z -> a z + b conj(z) + c, which is a rotation if |a| = 1 and b = 0.
    # These matrices give a and b, weighted by the root of the face's area.
    weights = np.sqrt(mesh.area_faces)
    rows = np.repeat(np.arange(len(sides)), 3)
    entries = (1j * sides / (4 * weights[:, None])).ravel()
    to_b = sparse.csc_array((entries, (rows, mesh.faces.ravel())))
    to_a = to_b.conj()
    damping = 1e-6  # Holds each chart in its place.
    solver = splu((to_b.T @ to_a + to_a.T @ to_b + damping * sparse.identity(len(flat))).tocsc())
    for _ in range(20):
        rotations = weights * np.exp(1j * np.angle(to_a @ flat))
        flat = solver.solve(to_b.T @ rotations + damping * flat)
    return flat


def pack(flat: np.ndarray, charts: list[np.ndarray], area: float) -> np.ndarray:
    """Stacks the charts, largest first, at the largest scale that fits the unit square."""
    points = np.stack([flat.real, flat.imag], -1)
    uv, scale = np.empty_like(points), np.sqrt(0.7 / area)
    while True:
        skyline = np.zeros(COLUMNS)
        for chart in sorted(charts, key=len, reverse=True):
            scaled = scale * (points[chart] - points[chart].min(0))
            # Its lower and upper outline, widened by a column to either side.
            columns = (scaled[:, :1] * COLUMNS).astype(int) + np.arange(3)
            low, high = np.full(columns.max() + 1, np.inf), np.zeros(columns.max() + 1)
            np.minimum.at(low, columns, scaled[:, 1:])
            np.maximum.at(high, columns, scaled[:, 1:])
            # Drop it where it falls farthest.
            heights = (sliding_window_view(skyline, len(low)) - low).max(1) + GAP
            left = heights.argmin()
            uv[chart] = np.add(scaled, [(left + 1) / COLUMNS, heights[left]])
            skyline[left : left + len(high)] = heights[left] + high
        if skyline.max() <= 1 - GAP:
            return uv
        scale *= 0.99


def bake(
    color_at: Callable[[np.ndarray], np.ndarray],
    corners: np.ndarray,
    uv_corners: np.ndarray,
    side: int,
) -> np.ndarray:
    """Gives each texel the colour of its point on the mesh, whose faces are [F, 3, 3] `corners`."""
    uv = uv_corners.reshape(-1, 2)
    vertices = np.c_[2 * uv - 1, np.zeros(len(uv)), np.ones(len(uv))].astype(np.float32)
    values = np.c_[corners.reshape(-1, 3), np.ones(len(uv))].astype(np.float32)
    faces = np.arange(len(uv)).reshape(-1, 3)
    drawn = diffops.rasterise(
        np.zeros((side, side, 4), np.float32), vertices, values, faces
    ).numpy()
    covered = drawn[..., 3] > 0
    texture = np.zeros((side, side, 3), np.float32)
    texture[covered] = color_at(drawn[covered][:, :3])
    # Filters read past a chart's border, so each texel between charts copies the nearest in one.
    nearest = ndimage.distance_transform_edt(~covered, return_distances=False, return_indices=True)
    return texture[tuple(nearest)]

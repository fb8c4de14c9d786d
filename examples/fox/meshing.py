"""Signed distance functions, which are negative inside a shape, and their meshes."""

from collections.abc import Callable
from functools import reduce

import numpy as np
import trimesh
from numpy.typing import ArrayLike


def ellipsoid(points: np.ndarray, centre: ArrayLike, radii: ArrayLike) -> np.ndarray:
    """Also an ellipse, for points in a plane. The distance is exact only for equal radii."""
    radii = np.asarray(radii, points.dtype)
    scaled = (points - np.asarray(centre, points.dtype)) / radii
    return (np.sqrt(np.einsum("ij,ij->i", scaled, scaled)) - 1) * radii.min()


def cone(
    points: np.ndarray, start: ArrayLike, end: ArrayLike, radii: tuple[float, float]
) -> np.ndarray:
    """With a round cap at each end."""
    start, end = np.asarray([start, end], points.dtype)
    axis, offset = end - start, points - start
    along = np.clip(offset @ axis / (axis @ axis), 0, 1)
    offset -= along[:, None] * axis
    return np.sqrt(np.einsum("ij,ij->i", offset, offset)) - radii[0] - along * (radii[1] - radii[0])


def blend(width: float, *distances: np.ndarray) -> np.ndarray:
    """The union of shapes, with creases rounded over about that width."""
    return reduce(
        lambda a, b: np.minimum(a, b) - np.maximum(width - np.abs(a - b), 0) ** 2 / (4 * width),
        distances,
    )


def surface_nets(inside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the cells that a surface crosses, and a quad of those for each edge that it does."""
    cells = []
    for axis in range(3):
        u, v = np.roll(np.eye(3, dtype=int), -axis, 0)[1:]
        edges = np.argwhere(np.diff(inside, axis=axis))
        around = edges[:, None] - np.array([0 * u, u, u + v, v])
        cells.append(np.where(inside[tuple(edges.T)][:, None, None], around, around[:, ::-1]))
    used, quads = np.unique(np.concatenate(cells).reshape(-1, 3), axis=0, return_inverse=True)
    return used, quads.reshape(-1, 4)


def mesh_of(
    distance: Callable[[np.ndarray], np.ndarray], bounds: ArrayLike, spacing: float
) -> trimesh.Trimesh:
    """Meshes a shape that lies within `bounds`."""
    axes = [np.arange(low, high, spacing) for low, high in np.transpose(bounds)]
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), -1)
    used, quads = surface_nets(distance(grid.reshape(-1, 3)).reshape(grid.shape[:3]) < 0)
    points = grid[tuple(used.T)] + spacing / 2

    # Even out the quads, and after each round take a Newton step back to the surface.
    for _ in range(8):
        sums = np.zeros_like(points)
        np.add.at(sums, quads, points[quads].mean(1, keepdims=True))
        points = sums / np.bincount(quads.ravel())[:, None]
        value = distance(points)
        slope = np.stack([distance(points + 1e-5 * step) - value for step in np.eye(3)], -1) / 1e-5
        points -= value[:, None] * slope / (slope**2).sum(-1, keepdims=True)

    # Split each quad along its shorter diagonal.
    diagonals = np.linalg.norm(points[quads[:, :2]] - points[quads[:, 2:]], axis=-1)
    quads = np.where(diagonals[:, :1] < diagonals[:, 1:], quads, np.roll(quads, 1, 1))
    return trimesh.Trimesh(points, quads[:, [[0, 1, 2], [0, 2, 3]]].reshape(-1, 3), process=False)

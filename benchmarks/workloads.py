"""The meshes and feature pyramids that several cases share."""

from collections.abc import Sequence

import numpy as np

LEVELS = ((100, 167), (50, 84), (25, 42), (13, 21))  # (height, width)


def pixel_centres(levels: Sequence[tuple[int, int]]) -> np.ndarray:
    """Returns [S,2] as (x, y), from 0 to 1 across each level."""
    grids = [np.meshgrid((np.arange(w) + 0.5) / w, (np.arange(h) + 0.5) / h) for h, w in levels]
    return np.concatenate([np.stack(grid, -1).reshape(-1, 2) for grid in grids])


def blob(n: int) -> tuple[np.ndarray, ...]:
    """A bumpy sphere of 2 * n * n faces, open by a sliver at each pole."""
    lat, lon = np.meshgrid(
        np.linspace(0.01, np.pi - 0.01, n + 1), np.arange(n) * 2 * np.pi / n, indexing="ij"
    )
    radius = 1 + 0.15 * np.sin(5 * lat) * np.cos(4 * lon)
    unit = np.stack([np.sin(lat) * np.cos(lon), np.cos(lat), np.sin(lat) * np.sin(lon)], -1)
    index = np.arange((n + 1) * n).reshape(n + 1, n)
    right = np.roll(index, -1, axis=1)
    a, b, c, d = index[:-1], right[:-1], index[1:], right[1:]
    faces = np.stack([a, b, c, b, d, c], -1).reshape(-1, 3)
    return (radius[..., None] * unit).reshape(-1, 3), faces


def soup(n: int, rng: np.random.Generator, size: float = 0.08) -> tuple[np.ndarray, ...]:
    points = rng.uniform(-0.8, 0.8, (n, 1, 3)) + size * rng.standard_normal((n, 3, 3))
    return points.reshape(-1, 3), np.arange(3 * n).reshape(n, 3)


def project(points: np.ndarray, angle: float) -> np.ndarray:
    distance, focal, near, far = 3.5, 2.5, 1.0, 10.0
    cos, sin = np.cos(angle), np.sin(angle)
    x, y, z = points.T
    x, depth = cos * x + sin * z, distance + sin * x - cos * z
    clip_z = ((far + near) * depth - 2 * far * near) / (far - near)
    return np.stack([focal * x, focal * y, clip_z, depth], -1)

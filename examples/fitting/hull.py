"""Finds an object's place, size and rough shape from its masks: their visual hull."""

from collections.abc import Sequence

import numpy as np
import trimesh
from fox.meshing import surface_nets
from scipy import ndimage

from .photos import Photo

_CELLS = 72  # Along the longest side of the object.


def visual_hull(photos: Sequence[Photo]) -> trimesh.Trimesh:
    masks = [np.asarray(x.pixels.getchannel("A")) > 127 for x in photos]
    centre, radius = _bounding_ball(photos, masks)
    low, high = centre - radius, centre + radius
    # A first, coarse carving finds the box for the second.
    for count in 48, _CELLS:
        spacing = (high - low).max() / count
        grid = np.moveaxis(np.mgrid[tuple(map(slice, low, high + spacing, [spacing] * 3))], 0, -1)
        inside = _carve(photos, masks, grid)
        low, high = grid[inside].min(0) - 2 * spacing, grid[inside].max(0) + 2 * spacing
    cells, quads = surface_nets(np.pad(inside, 1))
    faces = quads[:, [[0, 1, 2], [0, 2, 3]]].reshape(-1, 3)
    hull = trimesh.Trimesh(grid[0, 0, 0] + spacing * (cells - 0.5), faces, process=False)
    # trimesh's own weights pull a point towards the origin where the surface touches itself.
    neighbours = (hull.edges_sparse + hull.edges_sparse.T).astype(float)
    means = neighbours.multiply(1 / neighbours.sum(1).reshape(-1, 1))
    return trimesh.smoothing.filter_taubin(hull, nu=0.53, iterations=20, laplacian_operator=means)


def _bounding_ball(
    photos: Sequence[Photo], masks: Sequence[np.ndarray]
) -> tuple[np.ndarray, float]:
    """Around the point that is nearest to the rays through the masks' middles."""
    eyes, rays, widths = [], [], []
    for photo, mask in zip(photos, masks, strict=True):
        slopes = (
            (np.argwhere(mask)[:, ::-1] + 0.5) / mask.shape[::-1] - photo.centre
        ) / photo.focal
        to_world = np.linalg.inv(photo.view)
        eyes.append(to_world[3, :3])
        rays.append(trimesh.unitize([*slopes.mean(0), 1] @ to_world[:3, :3]))
        widths.append(np.linalg.norm(slopes - slopes.mean(0), axis=1).max())
    across = np.eye(3) - np.einsum("ni,nj->nij", rays, rays)
    if np.linalg.eigvalsh(across.mean(0))[0] < 0.01:
        raise ValueError("the cameras all look one way, so the object's distance is unknown")
    centre = np.linalg.solve(across.sum(0), np.einsum("nij,nj->i", across, eyes))
    return centre, 1.3 * np.quantile(widths * np.linalg.norm(eyes - centre, axis=1), 0.8)


def _carve(photos: Sequence[Photo], masks: Sequence[np.ndarray], grid: np.ndarray) -> np.ndarray:
    """Keeps the largest piece that the masks agree on. One in eight may have a hole in it."""
    seen, refused = np.zeros((2, *grid.shape[:3]), int)
    for photo, mask in zip(photos, masks, strict=True):
        places = photo.places(photo.slopes(grid))
        framed = ((places >= 0) & (places < 1)).all(-1)
        columns, rows = (places[framed] * mask.shape[::-1]).astype(int).T
        seen[framed] += 1
        refused[framed] += ~mask[rows, columns]
    pieces, count = ndimage.label((2 * seen >= len(photos)) & (8 * refused <= seen))
    if count == 0:
        raise ValueError("no place is inside the masks: the cameras are not these photographs'")
    return ndimage.binary_fill_holes(pieces == 1 + np.bincount(pieces.ravel())[1:].argmax())

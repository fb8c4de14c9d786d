"""Cuts polygons into triangles, concave ones too."""

import mapbox_earcut
import numpy as np


def triangulate(
    points: np.ndarray, corners: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each triangle's three places in `corners`, and its polygon, in the polygons' order.

    `corners` holds the polygons' indices of `points` end to end, and `counts` their lengths.
    """
    require_within("point", corners, len(points))
    starts = np.cumsum(counts) - counts
    triangles, owners = [np.zeros((0, 3), int)], [np.zeros(0, int)]
    for count in np.unique(counts[counts > 2]):
        chosen = np.flatnonzero(counts == count)
        fan = np.array([[0, i, i + 1] for i in range(1, count - 1)])
        cuts = np.tile(fan, (len(chosen), 1, 1))
        if count > 3:
            _mend_concave(cuts, points[corners[starts[chosen, None] + np.arange(count)]])
        triangles.append((starts[chosen, None, None] + cuts).reshape(-1, 3))
        owners.append(np.repeat(chosen, count - 2))
    order = np.argsort(np.concatenate(owners), kind="stable")
    return np.concatenate(triangles)[order], np.concatenate(owners)[order]


def _mend_concave(cuts: np.ndarray, outlines: np.ndarray) -> None:
    """Cuts anew the polygons in whose fans a triangle is turned over."""
    spokes = outlines - outlines[:, :1]
    areas = np.cross(spokes[:, 1:-1], spokes[:, 2:])
    normals = areas.sum(1)
    for i in np.flatnonzero((np.einsum("pti,pi->pt", areas, normals) < 0).any(1)):
        flat = np.ascontiguousarray(np.delete(spokes[i], abs(normals[i]).argmax(), 1))
        ears = mapbox_earcut.triangulate_float64(flat, np.array([len(flat)], np.uint32)).reshape(
            -1, 3
        )
        a, b, c = spokes[i][ears.T]
        cuts[i] = 0  # Where ears are fewer, the other triangles have no area.
        cuts[i, : len(ears)] = np.where(
            (np.cross(b - a, c - a) @ normals[i] < 0)[:, None], ears[:, ::-1], ears
        )


def require_within(what: str, indices: np.ndarray, count: int) -> None:
    if indices.size and not 0 <= indices.min() <= indices.max() < count:
        raise ValueError(f"a face names a {what} that is not among its {count}.")

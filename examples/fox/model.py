"""The fox's shape and colours, as functions of points. y is up, and its body faces +z."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from .meshing import blend, cone, ellipsoid

BOUNDS = (-0.7, -0.8, -1.2), (0.7, 1.05, 1.0)
ORANGE, RUST, CREAM = (0.98, 0.54, 0.18), (0.87, 0.36, 0.12), (1.0, 0.96, 0.89)
BROWN, BLACK, PINK = (0.3, 0.19, 0.16), (0.09, 0.07, 0.08), (1.0, 0.66, 0.6)
TEAL, GOLD = (0.1, 0.62, 0.6), (1.0, 0.78, 0.2)


class Frame(NamedTuple):
    """A part's own coordinates."""

    origin: tuple[float, float, float]
    degrees: tuple[float, float, float] = 0, 0, 0  # A rotation vector.

    def local(self, points: np.ndarray) -> np.ndarray:
        rotation = Rotation.from_rotvec(self.degrees, degrees=True).as_matrix()
        return (points - np.asarray(self.origin, points.dtype)) @ rotation.astype(points.dtype)


HEAD = Frame((0, 0.36, 0.31), (0, -16, -7))
TAIL = Frame((0, -0.08, -0.5), (0, 14, 0))
LEGS = [
    Frame((-0.17, -0.62, 0.22), (-7, 0, 0)),
    Frame((0.17, -0.62, 0.16)),
    Frame((-0.19, -0.62, -0.42), (8, 0, 0)),
    Frame((0.19, -0.62, -0.35)),
]


def mirrored(points: np.ndarray) -> np.ndarray:
    return np.c_[np.abs(points[:, 0]), points[:, 1:]]


def body(p: np.ndarray) -> np.ndarray:
    trunk = cone(p, (0, -0.16, -0.3), (0, -0.13, 0.1), (0.255, 0.265))
    return blend(0.08, trunk, cone(p, (0, -0.1, 0.2), (0, 0.2, 0.26), (0.23, 0.18)))


def leg(p: np.ndarray) -> np.ndarray:
    paw = ellipsoid(p, (0, 0, 0.03), (0.1, 0.075, 0.125))
    return blend(0.06, cone(p, (0, 0.03, 0), (0, 0.38, 0), (0.078, 0.125)), paw)


def tail(p: np.ndarray) -> np.ndarray:
    root = cone(p, (0, 0, 0), (0, 0.14, -0.19), (0.08, 0.13))
    tip = cone(p, (0, 0.38, -0.27), (0, 0.58, -0.3), (0.12, 0.042))
    return blend(0.08, root, ellipsoid(p, (0, 0.27, -0.25), (0.18, 0.22, 0.18)), tip)


def head(p: np.ndarray) -> np.ndarray:
    skull = ellipsoid(p, (0, 0, 0), (0.35, 0.3, 0.3))
    cheek = cone(p, (0.15, -0.09, 0.04), (0.36, -0.115, 0.01), (0.16, 0.055))
    snout = cone(p, (0, -0.1, 0.18), (0, -0.115, 0.39), (0.135, 0.06))
    return blend(0.02, blend(0.07, skull, cheek, snout), nose(p))


def nose(p: np.ndarray) -> np.ndarray:
    return ellipsoid(p, (0, -0.085, 0.43), (0.058, 0.044, 0.045))


def ear(p: np.ndarray) -> np.ndarray:
    outside = cone(p * (1, 1, 1.3), (0.18, 0.19, -0.03), (0.295, 0.46, 0), (0.17, 0.052))
    hollow = cone(p, (0.225, 0.29, 0.16), (0.275, 0.41, 0.115), (0.085, 0.04))
    return -blend(0.04, -outside, hollow)


def parts(points: np.ndarray) -> list[np.ndarray]:
    """The distances to the head, the ears, the body, the tail and each leg."""
    face = mirrored(HEAD.local(points))
    legs = [leg(frame.local(points)) for frame in LEGS]
    return [head(face), ear(face), body(points), tail(TAIL.local(points)), *legs]


def distance(points: np.ndarray) -> np.ndarray:
    to_head, to_ears, to_body, to_tail, *to_legs = parts(points)
    limbs = np.min([to_tail, *to_legs], 0)
    return blend(0.1, blend(0.05, to_head, to_ears), blend(0.08, to_body, limbs))


def chart_labels(points: np.ndarray) -> np.ndarray:
    """Cuts the head and the ears into a front and a back, and other parts into two sides."""
    part, depth = np.argmin(parts(points), 0), HEAD.local(points)[:, 2]
    sides = [depth, depth, points[:, 0], *(frame.local(points)[:, 0] for frame in (TAIL, *LEGS))]
    return 2 * part + (np.choose(part, sides) > 0)


def paint(colors: np.ndarray, color: tuple, *distances: np.ndarray, blur: float = 0.004) -> None:
    """Paints where all the distances are negative, and fades out over `blur` to either side."""
    cover = np.clip(0.5 - np.max(distances, 0) / (2 * blur), 0, 1)
    at = np.flatnonzero(cover)
    colors[at] += (cover[at] ** 2 * (3 - 2 * cover[at]))[:, None] * (color - colors[at])


def head_colors(p: np.ndarray) -> np.ndarray:
    (x, y, z), front = p.T, p[:, :2]
    colors = np.full(p.shape, ORANGE, p.dtype)
    paint(colors, RUST, 0.2 - y + 0.6 * z, blur=0.2)
    # The white of the cheeks rises under each eye, and dips beside the nose.
    border = -0.085 + 0.065 * np.sin(np.pi * np.clip((x - 0.04) / 0.4, 0, 1))
    paint(colors, CREAM, y - border, -0.06 - z + 0.3 * (y + 0.1), blur=0.008)
    paint(colors, PINK, ellipsoid(front, (0.25, -0.095), (0.05, 0.032)), -z, blur=0.025)
    paint(colors, BROWN, 0.44 - y - 0.35 * (x - 0.27), blur=0.03)
    inner_ear = cone(front, (0.22, 0.28), (0.28, 0.42), (0.08, 0.026))
    paint(colors, CREAM, inner_ear, 0.005 - z, -ellipsoid(p, 0, (0.38, 0.33, 0.33)), blur=0.008)
    paint(
        colors, PINK, inner_ear + 0.03, 0.005 - z, -ellipsoid(p, 0, (0.39, 0.34, 0.34)), blur=0.015
    )
    paint(colors, CREAM, ellipsoid(front, (0.135, 0.165), (0.036, 0.02)), -z, blur=0.007)  # Brows.
    paint(colors, BLACK, ellipsoid(front, (0.15, 0.045), (0.054, 0.072)), -z)  # Eyes.
    paint(colors, CREAM, ellipsoid(front, (0.143, 0.072), (0.017, 0.02)), -z)
    smile = np.abs(y + 0.158 - 0.03 * np.clip((0.33 - z) / 0.08, 0, 2) ** 2) - 0.005
    paint(colors, BROWN, smile, 0.262 - z, x - 0.14)
    paint(colors, BLACK, nose(p) - 0.008)
    return colors


def body_colors(points: np.ndarray) -> np.ndarray:
    (x, y, z), colors = points.T, np.full(points.shape, ORANGE, points.dtype)
    paint(colors, RUST, 0.04 - y, blur=0.16)
    paint(colors, CREAM, ellipsoid(points, (0, -0.03, 0.42), (0.19, 0.36, 0.25)), blur=0.008)
    paint(colors, CREAM, ellipsoid(points, (0, -0.4, -0.02), (0.1, 0.16, 0.42)), blur=0.015)
    paint(colors, BROWN, y + 0.48, blur=0.025)
    x, y, z = TAIL.local(points).T
    zigzag = 0.035 * np.arcsin(np.sin(7 * np.arctan2(x, z + 0.27))) / (np.pi / 2)
    paint(colors, CREAM, 0.38 + zigzag - y, z, blur=0.007)
    return colors


def color_at(points: np.ndarray) -> np.ndarray:
    face = mirrored(HEAD.local(points))
    # Negative on the head, and zero in the crease of the neck.
    down = np.minimum(head(face), ear(face)) - np.minimum(body(points), 0.12)
    colors = np.empty_like(points)
    colors[down < 0], colors[down >= 0] = (
        head_colors(face[down < 0]),
        body_colors(points[down >= 0]),
    )
    paint(colors, TEAL, np.abs(down - 0.035) - 0.045, -points[:, 2] - 0.1)  # A collar, and its tag.
    paint(
        colors, GOLD, ellipsoid(points[:, :2], (-0.02, -0.02), (0.048, 0.048)), 0.3 - points[:, 2]
    )
    return colors

"""A NumPy model of texture lookups, in float64, for one image."""

from functools import partial
from itertools import product

import numpy as np


def _halve(size):
    """The matrix that averages a row of `size` over each of `size // 2` equal stretches."""
    edges = np.linspace(0, size, max(size // 2, 1) + 1)[:, None]
    texels = np.arange(size)
    overlap = np.clip(np.minimum(edges[1:], texels + 1) - np.maximum(edges[:-1], texels), 0, 1)
    return overlap / overlap.sum(1, keepdims=True)


def pyramid(image):
    levels = [np.float64(image)]
    while max(levels[-1].shape[:2]) > 1:
        down, across = map(_halve, levels[-1].shape[:2])
        levels.append(np.einsum("ay,bx,yxc->abc", down, across, levels[-1], optimize=True))
    return levels


def _fetch(image, x, y, wrap):
    def wrapped(at, size):
        if wrap == "mirror":
            return np.minimum(at % (2 * size), (-1 - at) % (2 * size))
        return at % size if wrap == "repeat" else at.clip(0, size - 1)

    row, column = wrapped(y, image.shape[0]), wrapped(x, image.shape[1])
    return image[::-1][row, column] * ((wrap != "zero") | ((row == y) & (column == x)))[..., None]


def _linear(fetch, at):
    total = 0
    for corner in (0, 0), (0, 1), (1, 0), (1, 1):
        texel = np.floor(at - 0.5).astype(int) + corner
        weight = (1 - np.abs(at - 0.5 - texel)).prod(-1, keepdims=True)
        total = total + weight * fetch(texel[..., 0], texel[..., 1])
    return total


def _filtered(levels, read, steps, filter, bias):
    """read(level) gives a function that fetches texels, and the points in its texels."""
    if filter != "mipmap":
        fetch, at = read(next(levels))
        nearest = np.moveaxis(np.floor(at).astype(int), -1, 0)
        return _linear(fetch, at) if filter == "linear" else fetch(*nearest)
    levels = list(levels)
    step = 1 if steps is None else np.linalg.norm(steps, axis=-1).max(-1).clip(1e-15)
    level = np.clip(np.log2(step) + bias, 0, len(levels) - 1)[..., None]
    return sum(np.maximum(1 - abs(level - i), 0) * _linear(*read(x)) for i, x in enumerate(levels))


def texture(image, uv, derivatives=None, filter="linear", wrap="repeat", level_bias=0):
    def read(level):
        return partial(_fetch, level, wrap=wrap), np.float64(uv) * level.shape[1::-1]

    steps = None if derivatives is None else np.float64(derivatives) * image.shape[1::-1]
    return _filtered(iter(pyramid(image)), read, steps, filter, level_bias)


# OpenGL's table: each face's s, t and outward axis.
AXES = np.array(
    [
        [[0, 0, -1], [0, -1, 0], [1, 0, 0]],
        [[0, 0, 1], [0, -1, 0], [-1, 0, 0]],
        [[1, 0, 0], [0, 0, 1], [0, 1, 0]],
        [[1, 0, 0], [0, 0, -1], [0, -1, 0]],
        [[1, 0, 0], [0, -1, 0], [0, 0, 1]],
        [[-1, 0, 0], [0, -1, 0], [0, 0, -1]],
    ]
)


def cube_directions(side, border=0):
    """Of the texels' centres, [6, rows, columns, 3]."""
    t, s = (np.mgrid[-border : side + border, -border : side + border] + 0.5) / side * 2 - 1
    return np.einsum("krc,fki->frci", [s, t, np.ones_like(s)], AXES)


def _on_face(directions, face):
    own = np.einsum("...ki,...i->...k", AXES[face], directions)
    return (own[..., :2] / own[..., 2:] + 1) / 2


def _bordered(cube):
    """Each face inside a frame of its neighbours' nearest texels. A corner is the mean of three."""
    side, directions = cube.shape[1], cube_directions(cube.shape[1], 1)
    face = (directions @ AXES[:, 2].T).argmax(-1)
    column, row = (
        np.moveaxis(_on_face(directions, face) * side, -1, 0).astype(int).clip(0, side - 1)
    )
    framed = cube[face, row, column]
    for (y, dy), (x, dx) in product([(0, 1), (-1, -2)], repeat=2):
        framed[:, y, x] = (framed[:, dy, x] + framed[:, y, dx] + framed[:, dy, dx]) / 3
    return framed


def cube_texture(cube, directions, derivatives=None, filter="linear", level_bias=0):
    directions = np.float64(directions)
    face, steps = (directions @ AXES[:, 2].T).argmax(-1), None
    if derivatives is not None:  # By a complex step.
        moved = directions[..., None, :] + 1e-30j * np.float64(derivatives)
        steps = _on_face(moved, face[..., None]).imag * 1e30 * cube.shape[1]

    def read(level):
        framed = _bordered(level)
        return lambda x, y: framed[face, y + 1, x + 1], _on_face(directions, face) * level.shape[1]

    levels = map(np.stack, zip(*map(pyramid, cube), strict=True))
    return _filtered(levels, read, steps, filter, level_bias)

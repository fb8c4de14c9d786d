"""Reads a cube map through a round blur of any width, and through the lobe's wide kernels.

A mipmap's boxes would make the sun's reflection square. So each level here is the one before,
read at a centre and on a ring around it, which doubles its spread. The mipmap serves only for
blurs narrower than the first level.
"""

import functools
import math

import numpy as np
import tensorflow as tf

from diffops.ops._tensors import extents
from diffops.ops.texture import cube_texture, texture
from diffops.render._lobes import WIDEST, wide_kernels

_SIDES = 64, 64, 48, 32, 24, 16, 16, 16, 16, 16
_NARROWEST = WIDEST / 2 ** (len(_SIDES) - 1)
_WIDE_SIDE = 16
# For each of OpenGL's faces, the directions of s and of t, and that of its middle.
_X, _Y, _Z = np.eye(3)
_FRAMES = np.array(
    [(-_Z, -_Y, _X), (_Z, -_Y, -_X), (_X, _Z, _Y), (_X, -_Z, -_Y), (_X, -_Y, _Z), (-_X, -_Y, -_Z)]
)


class BlurredCube:
    """Its lookups are `[..., H, W, 3]`, in unit directions."""

    def __init__(self, cube: tf.Tensor) -> None:
        self._cube, self._side = cube, tf.cast(tf.shape(cube)[-2], cube.dtype)
        spheres, weights = _wide_weights()
        colors = self._mipmap(spheres, self._side / _WIDE_SIDE)
        wide = tf.einsum("ij,...jc->...ic", tf.cast(weights, cube.dtype), colors)
        self._wide = _split(tf.concat(tf.split(wide, 2, -2), -1), -2, _WIDE_SIDE)

        side, texels = _SIDES[0], 2 ** tf.math.ceil(_log2(self._side / (2 * _SIDES[0])))
        taps = self._mipmap(_corners(side), texels)
        level = _split(tf.reduce_mean(_split(taps, -2, 4), -2), -2, side)
        level, levels = _blur(level, side, _NARROWEST / 2 - 3 * _texel_spread(side)), []
        for i, side in enumerate(_SIDES):
            more = _NARROWEST * 2**i / 2 - _texel_spread(side)
            levels.append(level := _blur(level[..., 1:-1, 1:-1, :], side, more))
        # One lookup reads a level and the next, from a texture with the six faces in a column.
        self._pairs = []
        for side, own, coarser in zip(_SIDES, levels, levels[1:], strict=False):
            beside = cube_texture(coarser[..., 1:-1, 1:-1, :], _bordered_centres(side))
            *batch, _, _, _, channels = extents(own)
            shape = [*batch, 6 * (side + 2), side + 2, channels]
            self._pairs.append(tf.concat([tf.reshape(x, shape) for x in (own, beside)], -1))

    def wide(self, normals: tf.Tensor) -> list[tf.Tensor]:
        return tf.split(cube_texture(self._wide, normals), 2, -1)

    def blurred(self, directions: tf.Tensor, spreads: tf.Tensor) -> tf.Tensor:
        level = _log2(spreads / _NARROWEST)
        index = tf.clip_by_value(tf.floor(tf.stop_gradient(level)), 0, len(self._pairs) - 1)
        share, index = level - index, tf.cast(index[..., 0], tf.int64)
        own, coarser = tf.split(texture(self._pairs, _place(directions, index), index=index), 2, -1)
        texels = 1.15 * self._side * tf.sqrt(tf.minimum(spreads, _NARROWEST / 2))
        other = tf.where(share < 0, self._mipmap(directions, texels[..., 0]), coarser)
        return own + tf.minimum(tf.where(share < 0, -share, share), 1) * (other - own)

    def _mipmap(self, directions: tf.Tensor, texels: tf.Tensor) -> tf.Tensor:
        """Reads the level whose texels are as wide as that many of the base."""
        return cube_texture(self._cube, directions, filter="mipmap", level_bias=_log2(texels))


def _place(directions: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    """The UVs in a level's column of faces, each of which has a border of one texel."""
    x, y, z = tf.unstack(directions, 3, -1)
    on_x = abs(x) >= tf.maximum(abs(y), abs(z))
    on_y = ~on_x & (abs(y) >= abs(z))
    major = tf.where(on_x, x, tf.where(on_y, y, z))
    s = tf.where(on_x, -z, tf.where(on_y & (y < 0), -x, x)) / major
    t = tf.where(on_y & (y < 0), -z, tf.where(on_y, z, -y)) / abs(major)
    face = 2 * tf.cast(~on_x, x.dtype) + 2 * tf.cast(~on_x & ~on_y, x.dtype)
    face += tf.cast(major < 0, x.dtype)
    half = tf.gather(tf.constant([n / (n + 2) / 2 for n in _SIDES], x.dtype), index)
    return tf.stack([0.5 + half * s, 1 - (face + 0.5 + half * t) / 6], -1)


def _blur(cube: tf.Tensor, side: int, spread: float) -> tf.Tensor:
    """Returns faces with a border."""
    directions, weights = _rings(side, spread)
    taps = _split(cube_texture(cube, directions), -2, len(weights))
    blurred = tf.reduce_sum(taps * weights.astype(cube.dtype.as_numpy_dtype), -2)
    return _split(blurred, -2, side + 2)


@functools.cache
def _corners(side: int) -> np.ndarray:
    """Four taps make a binomial filter, which does not move a small light as a box would."""
    corners = np.array([[-1, -1, 0], [-1, 1, 0], [1, -1, 0], [1, 1, 0]]) * 0.75 / side
    return _on_every_face(_grid(side)[:, :, None] + corners)


@functools.cache
def _bordered_centres(side: int) -> np.ndarray:
    return _on_every_face(_grid(side, 1))


@functools.cache
def _rings(side: int, spread: float) -> tuple[np.ndarray, np.ndarray]:
    """At this radius, seven taps blur a Gaussian of the same spread to a Gaussian's peak."""
    radius, turns = 1.8 * math.sqrt(spread), (np.arange(6)[:, None] + side / 40) * np.pi / 3
    centres = _unit(_grid(side, 1))[:, :, None]
    across = _unit(np.cross(centres, _Y))
    ring = np.cos(turns) * across + np.sin(turns) * np.cross(centres, across)
    taps = np.concatenate([centres, centres + math.tan(radius) * ring], -2)
    outer = (1 - math.exp(-spread)) / (1 - math.cos(radius))
    return _on_every_face(taps), np.array([[1 - outer], *[[outer / 6]] * 6])


@functools.cache
def _wide_weights() -> tuple[np.ndarray, np.ndarray]:
    """The directions of all texels from each face, and their weights for each kernel and texel.

    Each face sees the sphere in its own frame, so one face's weights serve all six.
    """
    grid = _grid(_WIDE_SIDE).reshape(-1, 3)
    sphere = _on_every_face(_unit(grid)).reshape(-1, 3)
    areas = np.tile(np.linalg.norm(grid, axis=1) ** -3, 6)
    weights = np.concatenate(np.moveaxis(wide_kernels(_unit(grid) @ sphere.T), -1, 0)) * areas
    return _on_every_face(sphere), (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def _grid(side: int, border: int = 0) -> np.ndarray:
    """The texels' centres, in a face's frame."""
    t, s = (np.mgrid[-border : side + border, -border : side + border] + 0.5) / side * 2 - 1
    return np.stack([s, t, np.ones_like(s)], -1)


def _on_every_face(directions: np.ndarray) -> np.ndarray:
    return (directions.reshape(-1, 3) @ _FRAMES).astype(np.float32)


def _texel_spread(side: int) -> float:
    """What reading between texels adds, on average."""
    return (1.6 / side) ** 2 / 6


def _split(tensor: tf.Tensor, axis: int, inner: int) -> tf.Tensor:
    sizes = extents(tensor)
    return tf.reshape(tensor, [*sizes[:axis], sizes[axis] // inner, inner, *sizes[axis:][1:]])


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _log2(x: tf.Tensor) -> tf.Tensor:
    return tf.math.log(x) / math.log(2)

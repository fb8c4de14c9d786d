"""Reads a cube map through a round blur of any width, and through the lobe's wide kernels.

A mipmap's boxes would move a small sun, and make its reflection square. So each level here is the
one before, read at a centre and on a ring around it, which doubles its spread. The taps' directions
are computed in the graph, since as constants they would fill it with up to 400 MB.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from diffops._geometry import require_shape
from diffops.ops._tensors import Extent, extents
from diffops.ops.texture import cube_texture, texture
from diffops.render._cube_faces import centres, in_column, on_every_face
from diffops.render._lobes import WIDEST, wide_kernels

Reader = Callable[[tf.Tensor], tf.Tensor]  # From directions to colours.

# The side of each level, if the cube has that much detail.
_SIDES = np.array([512, 512, 362, 256, 182, 128, 90, 64, 64, 48, 32, 24] + [16] * 5, np.int32)
_SPREADS = WIDEST / 2.0 ** np.arange(len(_SIDES))[::-1]
_WIDE_SIDE = 16
_WIDE_SOURCE = list(_SPREADS).index(_WIDE_SIDE**-2)  # The sharpest level that its texels can hold.
_SUN = 1.5e-5  # The spread of a light under a degree wide.


class BlurredCube:
    """Its lookups are `[..., H, W, 3]`, in unit directions."""

    def __init__(self, cube: tf.Tensor) -> None:
        cube = require_shape("radiance", cube, [6, "N", "N", (1, 3)])
        own, dtype = extents(cube)[-2], cube.dtype
        self._cube, self._side = cube, tf.cast(own, dtype)
        sides, first = _choose_levels(own)
        # While the cube's size is unknown, the levels that it does not need are copies of it.
        start = 0 if tf.is_tensor(first) else first
        self._sides, self._first = tf.cast(sides[start:], dtype), tf.cast(first - start, dtype)
        self._narrowest = float(_SPREADS[start]) * 2**self._first

        read: Reader = functools.partial(self._mipmap, texels=0.7 * self._side / self._sides[0])
        self._pairs, finer = [], None
        for i in range(start, len(_SIDES)):
            places = centres(sides[i], dtype)
            gain = tf.cast(i >= first, dtype) + tf.cast(i == first, dtype)
            taps, weights = _rings(places, _SPREADS[i] / 2, gain, i * np.pi / 6)
            level = _weigh(read(taps), weights, sides[i] + 2)
            read = functools.partial(cube_texture, level[..., 1:-1, 1:-1, :])
            if finer:
                self._pairs.append(_pair(*finer, read))
            if i == _WIDE_SOURCE:
                self._wide = _through_wide_kernels(read)
            finer = level, places

    def wide(self, normals: tf.Tensor) -> list[tf.Tensor]:
        return tf.split(cube_texture(self._wide, normals), 2, -1)

    def blurred(self, directions: tf.Tensor, spreads: tf.Tensor) -> tf.Tensor:
        part = spreads / self._narrowest
        level, last = self._first + _log2(part), len(self._pairs) - 1
        index = tf.clip_by_value(tf.floor(tf.stop_gradient(level)), self._first, last)
        share, index = tf.minimum(level - index, 1), tf.cast(index[..., 0], tf.int64)
        places = in_column(directions, tf.gather(self._sides, index))
        own, coarser = tf.split(texture(self._pairs, places, index=index), 2, -1)
        texels = 0.8 * self._side * tf.sqrt(tf.minimum(spreads, self._narrowest))
        sharp = self._mipmap(directions, texels[..., 0])
        # Below the first level, this share gives the smallest likely light its true peak.
        area = (2 / self._side) ** 2 * tf.reduce_max(abs(directions), -1, keepdims=True) ** 3
        light = area / 6 + _SUN
        share = tf.where(part < 1, (1 - part) * light / (light + spreads), share)
        return own + share * (tf.where(part < 1, sharp, coarser) - own)

    def _mipmap(self, directions: tf.Tensor, texels: tf.Tensor) -> tf.Tensor:
        """Reads the level whose texels are as wide as that many of the base."""
        return cube_texture(self._cube, directions, filter="mipmap", level_bias=_log2(texels))


def _choose_levels(own: Extent) -> tuple[Any, Any]:
    """Returns the levels' sides, and the first level whose blur is at least half its own texel.

    Levels of twice the cube's side follow the shape of a single texel. Where a sun covers several,
    fewer will do.
    """
    ops, count = (tf, tf.math.count_nonzero) if tf.is_tensor(own) else (np, np.count_nonzero)
    finest = ops.maximum(ops.minimum(2 * own, 362), ops.maximum(own, _WIDE_SIDE))
    too_fine = finest < (_SPREADS**-0.5).astype(np.int32)
    return ops.where(too_fine, own, ops.minimum(_SIDES, finest)), count(too_fine)


def _rings(
    places: list[tf.Tensor], spread: float, gain: tf.Tensor, turn: float
) -> tuple[tf.Tensor, list[float]]:
    """The directions and weights of seven taps for each texel, which add `gain` times the spread.

    At this radius, they blur a Gaussian of that spread to one of the right shape.
    """
    radius, turns = 1.7 * math.sqrt(spread), turn + np.arange(6) * np.pi / 3
    s, t = places
    off = s * s + t * t
    far, scale = 1 + off, tf.math.divide_no_nan(tf.constant(math.tan(radius) ** 2, s.dtype), off)
    # Reading between texels blurs too: less away from a face's middle, where they are smaller, and
    # less in the first level, whose gain is 2, since the cube's own blur is part of the light.
    texel = (s[0, 1] - s[0, 0]) ** 2 / 6 / spread / tf.maximum(gain, 1) ** 2 / far
    radial, around = (
        np.r_[0, wave(turns)][:, None, None] * tf.sqrt(tf.maximum(x * scale, 0))
        for wave, x in ((np.cos, gain - texel / far), (np.sin, (gain - texel) * far))
    )
    longer, outer = 1 + radial, (1 - math.exp(-spread)) / (1 - math.cos(radius))
    taps = _directions(longer * s - around * t, longer * t + around * s, 1 - radial * off)
    return taps, [1 - outer] + [outer / 6] * 6


def _weigh(taps: tf.Tensor, weights: list[float], side: Extent) -> tf.Tensor:
    *batch, _, _, channels = extents(taps)
    taps = tf.reshape(taps, [*batch, 6, len(weights), side * side * channels])
    total = tf.reduce_sum(taps * [[x] for x in weights], -2)
    return tf.reshape(total, [*batch, 6, side, side, channels])


def _pair(level: tf.Tensor, places: list[tf.Tensor], read_next: Reader) -> tf.Tensor:
    """One lookup reads a level and the next, from a texture with the six faces in a column."""
    *batch, _, rows, columns, channels = extents(level)
    beside = read_next(_directions(places[0], places[1], tf.ones_like(places[0])))
    shape = [*batch, 6 * rows, columns, channels]
    return tf.concat([tf.reshape(x, shape) for x in (level, beside)], -1)


def _directions(s: tf.Tensor, t: tf.Tensor, out: tf.Tensor) -> tf.Tensor:
    faces = on_every_face(*(tf.reshape(x, [-1]) for x in (s, t, out)))
    return tf.stack([tf.stack(x, -1) for x in faces])


def _through_wide_kernels(read: Reader) -> tf.Tensor:
    """Returns a cube map with each kernel's channels."""
    spheres, weights = _wide_weights()
    colors = read(spheres)
    wide = tf.einsum("ij,...jc->...ic", tf.cast(weights, colors.dtype), colors)
    *batch, _, channels = extents(wide)
    shape = [*batch, _WIDE_SIDE, _WIDE_SIDE, 2 * channels]
    return tf.reshape(tf.concat(tf.split(wide, 2, -2), -1), shape)


@functools.cache
def _wide_weights() -> tuple[np.ndarray, np.ndarray]:
    """The directions of all texels from each face, and their weights for each kernel and texel.

    Each face sees the sphere in its own frame, so one face's weights serve all six.
    """
    t, s = (np.mgrid[:_WIDE_SIDE, :_WIDE_SIDE].reshape(2, -1) + 0.5) / _WIDE_SIDE * 2 - 1
    out = (1 + s * s + t * t) ** -0.5
    face = np.array([s * out, t * out, out])
    sphere = np.concatenate(on_every_face(*face), 1)
    weights = np.concatenate(np.moveaxis(wide_kernels(face.T @ sphere), -1, 0)) * np.tile(out**3, 6)
    spheres = np.array(on_every_face(*sphere), np.float32).swapaxes(1, 2)
    return spheres, (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def _log2(x: tf.Tensor) -> tf.Tensor:
    return tf.math.log(x) / math.log(2)

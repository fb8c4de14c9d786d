"""Blurs a cube map by the lobes of rough materials (the split sum of Karis)."""

import functools
import math

import numpy as np
import tensorflow as tf

from diffops.ops.texture import cube_texture

_SIDE = 16
# Squared roughnesses. The first is about a texel wide, and the last is a matte surface's cosine.
_LOBES = 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1.0
# For each of OpenGL's faces, the directions of s and of t, and that of its middle.
_X, _Y, _Z = np.eye(3)
_FRAMES = np.array(
    [(-_Z, -_Y, _X), (_Z, -_Y, -_X), (_X, _Z, _Y), (_X, -_Z, -_Y), (_X, -_Y, _Z), (-_X, -_Y, -_Z)]
)


class BlurredCube:
    """Its lookups are `[..., H, W, 3]`."""

    def __init__(self, cube: tf.Tensor) -> None:
        self._cube, self._side = cube, tf.cast(tf.shape(cube)[-2], cube.dtype)
        sphere, weights = _weights()
        # Each face sees the sphere in its own frame, so one face's weights serve all six.
        level = _log2(self._side / _SIDE)
        colors = cube_texture(cube, sphere @ _FRAMES, filter="mipmap", level_bias=level)
        blurred = tf.einsum("ij,...jc->...ic", tf.cast(weights, cube.dtype), colors)
        blurred = tf.split(blurred, len(_LOBES), -2)
        self._levels = tf.stack(tf.split(tf.concat(blurred, -1), _SIDE, -2), -3)

    def matte(self, normals: tf.Tensor) -> tf.Tensor:
        return cube_texture(tf.split(self._levels, len(_LOBES), -1)[-1], normals)

    def glossy(self, directions: tf.Tensor, lobe: tf.Tensor, bend: tf.Tensor) -> tf.Tensor:
        """`lobe` is the squared roughness, and `bend` as a `Surface` has it."""
        # A narrow lobe reads the level whose texels span it, and what the pixel sweeps through.
        level = _log2((9 * lobe**2 + 4 * bend) * (self._side * 2 / math.pi) ** 2) / 2
        color = cube_texture(self._cube, directions, filter="mipmap", level_bias=level[..., 0])
        levels = cube_texture(self._levels, directions)
        for i, blurred in enumerate(tf.split(levels, len(_LOBES), -1)):
            share = (lobe / _LOBES[0]) ** 2 if i == 0 else _log2(lobe / _LOBES[i - 1])
            color += tf.where(share < 1, tf.maximum(share, 0), 1) * (blurred - color)
        return color


@functools.cache
def _weights() -> tuple[np.ndarray, np.ndarray]:
    """The directions of all texels, and their weights for each lobe and texel of one face."""
    t, s = (np.mgrid[:_SIDE, :_SIDE].reshape(2, -1) + 0.5) / _SIDE * 2 - 1
    face = np.stack([s, t, np.ones_like(s)], -1)
    lengths = np.linalg.norm(face, axis=1, keepdims=True)
    sphere = np.concatenate(face / lengths @ _FRAMES)
    cosines, areas = face / lengths @ sphere.T, np.tile(lengths[:, 0] ** -3, 6)
    facets = [(2 + (lobe**2 - 1) * (1 + cosines)) ** -2 for lobe in _LOBES]
    weights = np.concatenate(cosines.clip(0) * areas * facets)
    return sphere, (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def _log2(x: tf.Tensor) -> tf.Tensor:
    return tf.math.log(x) / math.log(2)

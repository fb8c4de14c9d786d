"""What `python -m diffops` checks."""

import tensorflow as tf

from diffops.ops._checks import COLORS, COVERING, FACE, Check, clip_vertices
from diffops.ops.rasterise import rasterise

_HALF_SQUARE = [[-0.5, -0.5], [0.5, -0.5], [-0.5, 0.5]]


def _rasterise(background: tf.Tensor, shift: tf.Tensor, colors: tf.Tensor) -> tf.Tensor:
    return rasterise(background, clip_vertices(COVERING, shift), colors, FACE)


def _antialias(corners: tf.Tensor) -> tf.Tensor:
    scene = tf.zeros([4, 4, 1]), clip_vertices(corners), tf.ones([3, 1]), FACE
    return rasterise(*scene, antialias=True)


CHECKS = {
    "rasterise": Check(
        _rasterise, [[[[5], [5]]], 0, COLORS], [1, 3], [[0, 0], [-4], [1, 0.5, 0.5]]
    ),
    # The sum is the triangle's area in pixels.
    "rasterise, antialias": Check(
        _antialias,
        [_HALF_SQUARE],
        [0, 0, 0, 0, 0, 0.5, 0, 0, 0, 1, 0.5, 0, 0, 0, 0, 0],
        [[-2, -2, 2, 0, 0, 2]],
    ),
}

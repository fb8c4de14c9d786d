"""What `python -m diffops` checks."""

import tensorflow as tf

from diffops.ops._checks import FACE, Check, clip_vertices
from diffops.ops.shade import shade

_LEFT_HALF = [[0, -4], [0, 4], [-8, 0]]


def _silhouette(shift: tf.Tensor) -> tf.Tensor:
    vertices = clip_vertices(_LEFT_HALF, shift)
    return shade(lambda found: tf.cast(found.covered, tf.float32), vertices, FACE, 2, 2)


CHECKS = {"render.shade": Check(_silhouette, [0], [1, 0, 1, 0], [[2]])}

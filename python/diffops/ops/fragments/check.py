"""What `python -m diffops` checks."""

import tensorflow as tf

from diffops.ops._checks import COVERING, FACE, Check, clip_vertices
from diffops.ops.fragments import fragments


def _second_weights(shift: tf.Tensor) -> tf.Tensor:
    return fragments(clip_vertices(COVERING, shift), FACE, 1, 2).barycentrics[..., 1]


CHECKS = {"render.fragments": Check(_second_weights, [0], [1 / 8, 3 / 8], [[-0.5]])}

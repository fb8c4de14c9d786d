"""What `python -m diffops` checks."""

import tensorflow as tf

from diffops.ops._checks import COLORS, COVERING, FACE, Check, clip_vertices
from diffops.ops.fragments import fragments
from diffops.ops.interpolate import interpolate


def _interpolate(colors: tf.Tensor) -> tf.Tensor:
    return interpolate(colors, FACE, fragments(clip_vertices(COVERING), FACE, 1, 2))


CHECKS = {"render.interpolate": Check(_interpolate, [COLORS], [1, 3], [[1, 0.5, 0.5]])}

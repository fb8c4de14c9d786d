"""Where the texels of a cube map lie, in OpenGL's order of faces."""

from typing import Any

import tensorflow as tf

from diffops.ops._tensors import Extent


def centres(side: Extent, dtype: tf.DType) -> list[tf.Tensor]:
    """The s and t, from -1 to 1 across a face, of its texels and of a border of one more."""
    line = (2 * tf.cast(tf.range(-1, side + 1), dtype) + 1) / tf.cast(side, dtype) - 1
    return tf.meshgrid(line, line)


def on_every_face(s: Any, t: Any, out: Any) -> list[tuple[Any, Any, Any]]:
    """The x, y and z of a direction that is given in a face's own frame, for each face."""
    left, up, back = -s, -t, -out
    return [
        (out, up, left),
        (back, up, s),
        (s, out, t),
        (s, back, up),
        (s, up, out),
        (left, up, back),
    ]


def in_column(directions: tf.Tensor, side: tf.Tensor) -> tf.Tensor:
    """The UVs in a texture of the six faces in a column, each with a border of one texel."""
    x, y, z = tf.unstack(directions, 3, -1)
    on_x = abs(x) >= tf.maximum(abs(y), abs(z))
    on_y = ~on_x & (abs(y) >= abs(z))
    major = tf.where(on_x, x, tf.where(on_y, y, z))
    s = tf.where(on_x, -z, tf.where(on_y & (y < 0), -x, x)) / major
    t = tf.where(on_y & (y < 0), -z, tf.where(on_y, z, -y)) / abs(major)
    face = 2 * tf.cast(~on_x, x.dtype) + 2 * tf.cast(~on_x & ~on_y, x.dtype)
    face += tf.cast(major < 0, x.dtype)
    half = side / (side + 2) / 2
    return tf.stack([0.5 + half * s, 1 - (face + 0.5 + half * t) / 6], -1)

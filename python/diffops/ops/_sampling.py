"""What the portable forms of the sampling ops share, in stock ops that TFLite has as builtins.

Points are placed as in tf_ops/sampling/taps-inl.h. No shape depends on a tensor's contents, so
XLA compiles these whatever the levels' sizes are. Indices are int64, which stays on the GPU.
"""

import itertools
from typing import Any, NamedTuple

import tensorflow as tf

from diffops.ops._tensors import Extent, extents

MAX_LEVEL_SIDE = 2**24


class Pixel(NamedTuple):
    """One of the pixels that points read, along one axis. Each field is [B, Q, M, T]."""

    number: tf.Tensor
    inside: tf.Tensor
    share: tf.Tensor


def pixel_at(number: tf.Tensor, size: tf.Tensor, share: tf.Tensor) -> Pixel:
    return Pixel(number, (number >= 0) & (number < size), share)


def scale_and_shift(position: tf.Tensor, scale: Any, shift: Any, round_once: bool) -> tf.Tensor:
    """Returns `position * scale + shift`.

    The kernels fuse the two, and on a pixel's centre a second rounding can select the other slope.
    `round_once` follows them through float64, which TFLite lacks.
    """
    dtype = tf.float64 if round_once else position.dtype
    scale, shift = (tf.cast(x, dtype) for x in (scale, shift))
    return tf.cast(tf.cast(position, dtype) * scale + shift, position.dtype)


def is_finite(at: tf.Tensor) -> tf.Tensor:
    """It has no large constant, which would set the scale of a model quantized to integers."""
    fixed = tf.stop_gradient(at)
    return fixed - tf.floor(fixed) > -1


def count_windows(padded: Extent, span: Extent, stride: int) -> Extent:
    count = (padded - span) // stride + 1
    return tf.maximum(count, 0) if tf.is_tensor(count) else max(count, 0)


def bilinear_pixels(at: tf.Tensor, size: tf.Tensor, centre: tf.Tensor | int = 0) -> list[Pixel]:
    """A window's `centre` is added after the fraction is taken, where it costs no precision."""
    finite = is_finite(at)
    at = tf.where(finite, at, tf.zeros([], at.dtype))
    whole = tf.floor(tf.stop_gradient(at))
    first, fraction = tf.where(finite, tf.cast(whole, tf.int64) + centre, -2), at - whole
    return [pixel_at(first, size, 1 - fraction), pixel_at(first + 1, size, fraction)]


def _count(size: Extent) -> tf.Tensor:
    return tf.cast(tf.range(size), tf.int64)


def weighted_sum(
    value: tf.Tensor,
    rows: list[Pixel],
    columns: list[Pixel],
    weights: tf.Tensor,
    start: tf.Tensor | int,
    width: tf.Tensor,
) -> tf.Tensor:
    """value [B, S, M, D], weights [B, Q, M, T] -> [B * Q * M, D].

    `start` and `width` are those of each point's level.
    """
    batch, pixels, heads, channels = extents(value, 4)
    _, queries, _, points = extents(weights, 4)
    # A corner that is outside reads a pixel of zeros. A zero share would not cancel a NaN value.
    padded = tf.pad(value, [[0, 0], [0, 1], [0, 0], [0, 0]])
    table = tf.reshape(padded, [batch * (pixels + 1) * heads, channels])
    blank, step = tf.cast(pixels, tf.int64), tf.cast(heads, tf.int64)
    first_row = _count(batch)[:, None, None, None] * ((blank + 1) * step) + _count(heads)[:, None]
    corners = list(itertools.product(rows, columns))
    numbers = [
        tf.where(y.inside & x.inside, start + y.number * width + x.number, blank)
        for y, x in corners
    ]
    shares = [weights * y.share * x.share for y, x in corners]
    taps = [batch * queries * heads, len(corners) * points]
    read = tf.gather(table, tf.reshape(first_row + tf.concat(numbers, 3) * step, taps))
    return tf.reduce_sum(read * tf.reshape(tf.concat(shares, 3), [*taps, 1]), 1)

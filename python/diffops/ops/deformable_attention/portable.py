"""Deformable attention in stock ops that TFLite has as builtins."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from diffops.ops._sampling import (
    MAX_LEVEL_SIDE,
    Pixel,
    bilinear_pixels,
    pixel_at,
    scale_and_shift,
    weighted_sum,
)
from diffops.ops._tensors import Extent, extents, widen


def deformable_attention(
    value: tf.Tensor,
    level_shapes: tf.Tensor,
    locations: tf.Tensor,
    weights: tf.Tensor,
    *,
    softmax: bool,
    points_per_level: Sequence[int],
    sampling: str | bytes,
    round_once: bool = False,
) -> tf.Tensor:
    """Takes the inputs and attributes of the op Diffops>DeformableAttention."""
    batch, pixels, heads, channels = extents(value, 4)
    if points_per_level:
        levels, points = len(points_per_level), sum(points_per_level)
        queries = extents(weights, 4)[1]
        level_of_point = np.repeat(np.arange(levels), points_per_level)
    else:
        _, queries, _, levels, each = extents(weights, 5)
        points = levels * each
        level_of_point = tf.range(points) // tf.maximum(each, 1)
    sound, *layout = _levels(tf.reshape(level_shapes, [levels, 2]), pixels)
    start, height, width = (tf.gather(x, level_of_point) for x in layout)
    shape = [batch, queries, heads, points]
    weights = tf.reshape(widen(weights), shape)
    x, y = tf.unstack(tf.reshape(widen(locations), [*shape, 2]), axis=4)
    find, shift = (
        (_discrete, 0.5) if tf.compat.as_str(sampling) == "discrete" else (bilinear_pixels, -0.5)
    )
    rows, columns = (
        find(scale_and_shift(at, size, shift, round_once), size)
        for at, size in ((y, height), (x, width))
    )
    weights = _softmax(weights) if softmax else weights
    # A constant NaN would spoil the scales of a model quantized to integers.
    one_or_nan = tf.cast(sound, weights.dtype) / tf.cast(sound, weights.dtype)
    output = weighted_sum(widen(value) * one_or_nan, rows, columns, weights, start, width)
    return tf.cast(tf.reshape(output * one_or_nan, [batch, queries, heads * channels]), value.dtype)


def _levels(level_shapes: tf.Tensor, pixels: Extent) -> tuple[tf.Tensor, ...]:
    """1, and each level's start, height and width. If the sizes are wrong, 0 and empty levels."""
    sizes = tf.cast(level_shapes, tf.int64)
    in_range = tf.reduce_all((sizes >= 0) & (sizes <= MAX_LEVEL_SIDE), [0, 1])
    heights, widths = sizes[:, 0], sizes[:, 1]  # TFLite cannot unstack int64.
    areas = heights * widths
    sound = tf.cast(in_range & tf.equal(tf.reduce_sum(areas), tf.cast(pixels, tf.int64)), tf.int64)
    return sound, tf.cumsum(areas, exclusive=True), heights * sound, widths * sound


def _discrete(at: tf.Tensor, size: tf.Tensor) -> list[Pixel]:
    zero = tf.zeros([], at.dtype)
    # NaN fails both comparisons.
    at = tf.where(at >= 0, at, tf.where(at < 0, zero, zero - 1))
    at = tf.minimum(at, tf.cast(size - 1, at.dtype))
    # The share mentions `at` so that the positions' gradient is zero, and not None.
    return [pixel_at(tf.cast(at, tf.int64), size, 1 + 0 * at)]


def _softmax(logits: tf.Tensor) -> tf.Tensor:
    """The gradient of tf.nn.softmax fails on an empty axis."""
    powers = tf.exp(logits - tf.reduce_max(tf.stop_gradient(logits), -1, keepdims=True))
    return powers / tf.reduce_sum(powers, -1, keepdims=True)

"""Deformable attention and DCNv4 as TensorFlow's own ops can express them.

The forms behind `diffops.portable()` also guard against NaN and unknown sizes, which makes them a
slower peer than these.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf


def _sample(image: tf.Tensor, at: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """image [B,H,W,M,D], at [B,Q,M,P,2] in pixels, weights [B,Q,M,P] -> [B,Q,M,D]."""
    batch, height, width, heads, channels = image.shape
    rows = tf.reshape(image, [-1, channels])
    first_row = (np.arange(batch)[:, None] * height * width * heads + np.arange(heads))[
        :, None, :, None
    ]
    whole = tf.floor(at)
    x, y = tf.unstack(tf.cast(whole, tf.int32), axis=-1)
    right, down = tf.unstack(tf.cast(at - whole, image.dtype), axis=-1)
    total = 0
    for dy, dx in itertools.product([0, 1], repeat=2):
        column, row = (
            tf.clip_by_value(x + dx, 0, width - 1),
            tf.clip_by_value(y + dy, 0, height - 1),
        )
        inside = tf.cast((column == x + dx) & (row == y + dy), image.dtype)
        share = weights * inside * (right if dx else 1 - right) * (down if dy else 1 - down)
        total += share[..., None] * tf.gather(rows, first_row + (row * width + column) * heads)
    return tf.reduce_sum(total, axis=3)


def attention(
    levels: Sequence[tuple[int, int]], value: tf.Tensor, locations: tf.Tensor, logits: tf.Tensor
) -> tf.Tensor:
    batch, queries, heads = logits.shape[:3]
    weights = tf.reshape(
        tf.nn.softmax(tf.reshape(logits, [batch, queries, heads, -1])), logits.shape
    )
    images = tf.split(value, [height * width for height, width in levels], axis=1)
    total = 0
    for (height, width), image, at, weight in zip(
        levels, images, tf.unstack(locations, axis=3), tf.unstack(weights, axis=3), strict=True
    ):
        grid = tf.reshape(image, [batch, height, width, heads, -1])
        total += _sample(grid, at * [width, height] - 0.5, weight)
    return tf.reshape(total, [batch, queries, -1])


def convolution(
    stride: int, images: tf.Tensor, offsets: tf.Tensor, weights: tf.Tensor
) -> tf.Tensor:
    """A square window with same padding."""
    batch, height, width, groups, taps = weights.shape
    side = math.isqrt(taps)
    centres = stride * np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1)
    at = offsets + (centres[:, :, None, None] + np.argwhere(np.ones((side, side))) - side // 2)
    items = [batch, height * width, groups, taps]
    grid = tf.reshape(images, [*images.shape[:3], groups, -1])
    sampled = _sample(grid, tf.reshape(at, [*items, 2]), tf.reshape(weights, items))
    return tf.reshape(sampled, [batch, height, width, -1])

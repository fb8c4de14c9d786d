"""DCNv2 in stock ops that TFLite has as builtins."""

from collections.abc import Sequence

import tensorflow as tf

from diffops.ops._sampling import Pixel, bilinear_pixels, count_windows, weighted_sum
from diffops.ops._tensors import extents, widen
from diffops.ops.activation.portable import finish


def convolve(
    images: tf.Tensor,
    offsets: tf.Tensor,
    kernel: tf.Tensor,
    masks: Sequence[tf.Tensor],
    biases: list[tf.Tensor],
    *,
    strides: Sequence[int],
    padding: Sequence[int],
    dilation_rate: Sequence[int],
    groups: int,
    activation: str = "linear",
) -> tf.Tensor:
    """Takes the inputs and attributes of the op Diffops>ModulatedDeformableConv2D."""
    batch, *size, channels = extents(images, 4)
    *window, each, filters = extents(kernel, 4)
    reach = [d * (k - 1) for d, k in zip(dilation_rate, window, strict=True)]
    padding = padding or [x // 2 for x in reach]
    # From the images, so that offsets for another window fail to reshape.
    rows, columns = (
        count_windows(size[i] + 2 * padding[i], reach[i] + 1, strides[i]) for i in (0, 1)
    )
    taps, sites = window[0] * window[1], rows * columns
    movers = extents(offsets, 4)[3] // (2 * taps)

    def by_tap(x: tf.Tensor, last: int) -> tf.Tensor:
        grouped = tf.reshape(x, [batch * sites, movers, taps, last])
        return tf.reshape(tf.transpose(grouped, [0, 2, 1, 3]), [batch, sites * taps, movers, last])

    point, across = tf.range(sites * taps), tf.maximum(columns, 1)
    site, tap = point // taps, point % taps
    places = (site // across, tap // window[1]), (site % across, tap % window[1])

    def find(axis: int, offset: tf.Tensor) -> list[Pixel]:
        first, step = (tf.cast(x, tf.int64)[:, None, None] for x in places[axis])
        centre = (
            first * strides[axis] + step * dilation_rate[axis] - tf.cast(padding[axis], tf.int64)
        )
        return bilinear_pixels(offset, tf.cast(size[axis], tf.int64), centre)

    dy, dx = tf.split(by_tap(offsets, 2), 2, -1)
    value = tf.reshape(widen(images), [batch, size[0] * size[1], movers, channels // movers])
    weights = by_tap(masks[0], 1) if masks else tf.ones_like(dx)
    samples = weighted_sum(value, find(0, dy), find(1, dx), weights, 0, tf.cast(size[1], tf.int64))
    if groups == 1:
        matrix = tf.reshape(widen(kernel), [taps * each, filters])
        sums = tf.reshape(samples, [batch * sites, taps * channels]) @ matrix
    else:
        count = groups or channels // each
        grouped = tf.transpose(
            tf.reshape(samples, [batch * sites, taps, count, each]), [2, 0, 1, 3]
        )
        matrices = tf.reshape(widen(kernel), [taps * each, count, filters // count])
        left = tf.reshape(grouped, [count, batch * sites, taps * each])
        sums = tf.transpose(left @ tf.transpose(matrices, [1, 0, 2]), [1, 0, 2])
    return finish(
        tf.reshape(sums, [batch, rows, columns, filters]), biases, activation, images.dtype
    )

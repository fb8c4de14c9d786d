"""DCNv4 in stock ops that TFLite has as builtins."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from diffops.ops._sampling import (
    Pixel,
    bilinear_pixels,
    count_windows,
    scale_and_shift,
    weighted_sum,
)
from diffops.ops._tensors import Extent, extents, widen


def deformable_conv2d(
    images: tf.Tensor,
    offsets: tf.Tensor,
    weights: tf.Tensor,
    *,
    kernel_size: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[int],
    dilation_rate: Sequence[int],
    offset_scale: float,
    remove_center: bool,
    round_once: bool = False,
) -> tf.Tensor:
    """Takes the inputs and attributes of the op Diffops>DeformableConv2D."""
    batch, height, width, channels = extents(images, 4)
    groups = extents(weights, 5)[3]
    # From the images, so that offsets for another window fail to reshape.
    out_height, out_width = (
        count_windows(size + 2 * pad, dilation * (kernel - 1) + 1, stride)
        for size, pad, dilation, kernel, stride in zip(
            (height, width), padding, dilation_rate, kernel_size, strides, strict=True
        )
    )
    taps = np.arange(kernel_size[0] * kernel_size[1])
    if remove_center:
        taps = np.delete(taps, kernel_size[1] // 2 * kernel_size[0] + kernel_size[0] // 2)
    queries = out_height * out_width
    shape = [batch, queries, groups, len(taps)]
    dx, dy = tf.unstack(tf.reshape(widen(offsets), [*shape, 2]), axis=4)
    # The op's attribute is a float32, which the kernels read as its shortest decimal.
    scale = dx.dtype.as_numpy_dtype(str(np.float32(offset_scale)))
    query, across = tf.range(queries), tf.maximum(out_width, 1)

    def find(
        axis: int, offset: tf.Tensor, tap: np.ndarray, window: tf.Tensor, size: Extent
    ) -> list[Pixel]:
        radius = dilation_rate[axis] * (kernel_size[axis] - 1) // 2
        shift = (tap * dilation_rate[axis] - radius).astype(scale.dtype) * scale
        centre = tf.cast(window, tf.int64) * strides[axis] + (radius - padding[axis])
        at = scale_and_shift(offset, tf.constant(scale), tf.constant(shift), round_once)
        return bilinear_pixels(at, tf.cast(size, tf.int64), centre[:, None, None])

    output = weighted_sum(
        tf.reshape(widen(images), [batch, height * width, groups, channels // groups]),
        find(0, dy, taps % kernel_size[0], query // across, height),
        find(1, dx, taps // kernel_size[0], query % across, width),
        tf.reshape(widen(weights), shape),
        0,
        tf.cast(width, tf.int64),
    )
    return tf.cast(tf.reshape(output, [batch, out_height, out_width, channels]), images.dtype)

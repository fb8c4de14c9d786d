"""Deformable attention and DCNv4, in stock ops that TFLite has as builtins.

Points are placed as in tf_ops/sampling/tap_formulas.h. No shape depends on a tensor's contents, so
XLA compiles these whatever `level_shapes` holds. Indices are int64, which stays on the GPU.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from diffops.ops._stock_tensors import Extent, extents, widen

MAX_LEVEL_SIDE = 2**24
_FAR = 4.0 * MAX_LEVEL_SIDE  # Off every level, from the centre of any window.


class _Pixel(NamedTuple):
    """One of the pixels that points read, along one axis. Each field is [B, Q, M, T]."""

    number: tf.Tensor
    inside: tf.Tensor
    share: tf.Tensor


def _pixel(number: tf.Tensor, size: tf.Tensor, share: tf.Tensor) -> _Pixel:
    return _Pixel(number, (number >= 0) & (number < size), share)


def _place(position: tf.Tensor, scale: Any, shift: Any, round_once: bool) -> tf.Tensor:
    """Returns `position * scale + shift`.

    The kernels fuse the two, and on a pixel's centre a second rounding can select the other slope.
    `round_once` follows them through float64, which TFLite lacks.
    """
    dtype = tf.float64 if round_once else position.dtype
    scale, shift = (tf.cast(x, dtype) for x in (scale, shift))
    return tf.cast(tf.cast(position, dtype) * scale + shift, position.dtype)


def _bilinear(at: tf.Tensor, size: tf.Tensor, centre: tf.Tensor | int = 0) -> list[_Pixel]:
    """A window's `centre` is added after the fraction is taken, where it costs no precision."""
    at = tf.where(tf.abs(at) < _FAR, at, tf.constant(-_FAR, at.dtype))  # NaN is outside too.
    whole = tf.floor(tf.stop_gradient(at))
    first, fraction = tf.cast(whole, tf.int64) + centre, at - whole
    return [_pixel(first, size, 1 - fraction), _pixel(first + 1, size, fraction)]


def _discrete(at: tf.Tensor, size: tf.Tensor) -> list[_Pixel]:
    zero = tf.zeros([], at.dtype)
    # NaN fails both comparisons.
    at = tf.where(at >= 0, at, tf.where(at < 0, zero, zero - 1))
    at = tf.minimum(at, tf.cast(size - 1, at.dtype))
    # The share mentions `at` so that the positions' gradient is zero, and not None.
    return [_pixel(tf.cast(at, tf.int64), size, 1 + 0 * at)]


def _count(size: Extent) -> tf.Tensor:
    return tf.cast(tf.range(size), tf.int64)


def _sample(
    value: tf.Tensor,
    rows: list[_Pixel],
    columns: list[_Pixel],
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


def _softmax(logits: tf.Tensor) -> tf.Tensor:
    """The gradient of tf.nn.softmax fails on an empty axis."""
    powers = tf.exp(logits - tf.reduce_max(tf.stop_gradient(logits), -1, keepdims=True))
    return powers / tf.reduce_sum(powers, -1, keepdims=True)


def _levels(level_shapes: tf.Tensor, pixels: Extent) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Each level's start, height and width. If the sizes are wrong, every level is empty."""
    sizes = tf.cast(level_shapes, tf.int64)
    in_range = tf.reduce_all((sizes >= 0) & (sizes <= MAX_LEVEL_SIDE), [0, 1])
    heights, widths = sizes[:, 0], sizes[:, 1]  # TFLite cannot unstack int64.
    areas = heights * widths
    sound = tf.cast(in_range & tf.equal(tf.reduce_sum(areas), tf.cast(pixels, tf.int64)), tf.int64)
    return tf.cumsum(areas, exclusive=True), heights * sound, widths * sound


def attention(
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
    start, height, width = (
        tf.gather(x, level_of_point) for x in _levels(tf.reshape(level_shapes, [levels, 2]), pixels)
    )
    shape = [batch, queries, heads, points]
    weights = tf.reshape(widen(weights), shape)
    x, y = tf.unstack(tf.reshape(widen(locations), [*shape, 2]), axis=4)
    find, shift = (
        (_discrete, 0.5) if tf.compat.as_str(sampling) == "discrete" else (_bilinear, -0.5)
    )
    rows, columns = (
        find(_place(at, size, shift, round_once), size) for at, size in ((y, height), (x, width))
    )
    weights = _softmax(weights) if softmax else weights
    output = _sample(widen(value), rows, columns, weights, start, width)
    return tf.cast(tf.reshape(output, [batch, queries, heads * channels]), value.dtype)


def _windows(padded: Extent, span: int, stride: int) -> Extent:
    count = (padded - span) // stride + 1
    return tf.maximum(count, 0) if tf.is_tensor(count) else max(count, 0)


def convolution(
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
        _windows(size + 2 * pad, dilation * (kernel - 1) + 1, stride)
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
    ) -> list[_Pixel]:
        radius = dilation_rate[axis] * (kernel_size[axis] - 1) // 2
        shift = (tap * dilation_rate[axis] - radius).astype(scale.dtype) * scale
        centre = tf.cast(window, tf.int64) * strides[axis] + (radius - padding[axis])
        at = _place(offset, tf.constant(scale), tf.constant(shift), round_once)
        return _bilinear(at, tf.cast(size, tf.int64), centre[:, None, None])

    output = _sample(
        tf.reshape(widen(images), [batch, height * width, groups, channels // groups]),
        find(0, dy, taps % kernel_size[0], query // across, height),
        find(1, dx, taps // kernel_size[0], query % across, width),
        tf.reshape(widen(weights), shape),
        0,
        tf.cast(width, tf.int64),
    )
    return tf.cast(tf.reshape(output, [batch, out_height, out_width, channels]), images.dtype)


def gradients_of_gradients(
    function: Callable[..., tf.Tensor],
    inputs: Sequence[tf.Tensor],
    grad: tf.Tensor,
    upstream: Sequence[tf.Tensor],
) -> list[tf.Tensor]:
    """Differentiates the op that takes `grad` back through `function` to its `inputs`.

    `upstream` has a gradient for each of that op's outputs. The result has one for each of `inputs`
    and then one for `grad`.
    """
    given = [*inputs, grad]
    # Copies, since a tape would not tell apart two arguments that are one tensor.
    wide = [tf.identity(widen(x)) for x in given]
    zero = tf.UnconnectedGradients.ZERO
    with tf.GradientTape() as outer:
        outer.watch(wide)
        with tf.GradientTape() as inner:
            inner.watch(wide[:-1])
            output = function(*wide[:-1])
        first = inner.gradient(output, wide[:-1], wide[-1], zero)
    second = outer.gradient(first, wide, [widen(tf.convert_to_tensor(x)) for x in upstream], zero)
    for found, x in zip(second, given, strict=True):
        found.set_shape(x.shape)
    return [tf.cast(found, x.dtype) for found, x in zip(second, given, strict=True)]

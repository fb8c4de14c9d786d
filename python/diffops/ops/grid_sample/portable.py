"""grid_sample in stock ops that TFLite has as builtins, as tf_ops/resampling/stencil-inl.h."""

import itertools

import tensorflow as tf

from diffops.ops._sampling import Pixel, is_finite, pixel_at, scale_and_shift, weighted_sum
from diffops.ops._tensors import Extent, extents, product, widen

_FAR = 2.0**26  # In pixels. Nothing is reflected from beyond.


def grid_sample(
    images: tf.Tensor,
    grid: tf.Tensor,
    *,
    volume: bool,
    mode: str,
    padding_mode: str,
    units: str,
    round_once: bool = False,
) -> tf.Tensor:
    """Takes the inputs and attributes of the op Diffops>GridSample."""
    batch, *sizes, channels = extents(images, 4 + volume)
    _, rows, columns, _ = extents(grid, 4)
    points = tf.reshape(grid, [batch, rows * columns, 1, 2 + volume])
    across, down, *deep = (
        _pixels(position, size, mode, padding_mode, units, round_once)
        for position, size in zip(tf.split(points, 2 + volume, -1), sizes[::-1], strict=True)
    )
    if volume:
        height = tf.cast(sizes[1], tf.int64)
        down = [
            Pixel(z.number * height + y.number, z.inside & y.inside, z.share * y.share)
            for z, y in itertools.product(deep[0], down)
        ]
    value = tf.reshape(widen(images), [batch, product(sizes), 1, channels])
    weights = tf.ones_like(across[0].share)
    output = weighted_sum(value, down, across, weights, 0, tf.cast(sizes[-1], tf.int64))
    return tf.cast(tf.reshape(output, [batch, rows, columns, channels]), images.dtype)


def _pixels(
    position: tf.Tensor, size: Extent, mode: str, padding: str, units: str, round_once: bool
) -> list[Pixel]:
    """Those that the points read along one axis."""
    last, zero = tf.cast(size, position.dtype) - 1, tf.zeros([], position.dtype)
    low, span = (zero - 0.5, last + 1) if units == "edges" else (zero, last)
    at = position if units == "pixels" else scale_and_shift(position + 1, span / 2, low, round_once)
    if padding == "border":
        at = tf.where(at < -4, zero - 4, tf.where(at > last + 4, last + 4, at))
    valid = abs(at) < _FAR if padding == "reflection" else is_finite(at)
    at = tf.where(valid, at, zero)

    def fold(at: tf.Tensor) -> tf.Tensor:
        if padding == "zeros":
            return at
        if padding == "reflection":
            period, far = tf.maximum(2 * span, 1), abs(at - low)
            phase = far - tf.floor(tf.stop_gradient(far) / period) * period
            at = tf.where(phase < span, phase, period - phase) + low
        return tf.where(at > 0, tf.where(at < last, at, last), zero)

    at = at if mode == "bicubic" else fold(at)
    whole = (tf.round if mode == "nearest" else tf.floor)(tf.stop_gradient(at))
    t = at - whole
    if mode == "bicubic":
        places = [fold(whole + step) for step in (-1, 0, 1, 2)]
        shares = [*_cubic(t), *_cubic(1 - t)[::-1]]
    elif mode == "nearest":
        places, shares = [whole], [1 + 0 * t]  # Its gradient is zero, and not None.
    else:
        places, shares = [whole, whole + 1], [1 - t, t]
    return [
        pixel_at(tf.where(valid, tf.cast(place, tf.int64), -1), tf.cast(size, tf.int64), share)
        for place, share in zip(places, shares, strict=True)
    ]


def _cubic(t: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Keys's kernel with a = -0.75, at 1 + t and at t."""
    return -0.75 * t * (1 - t) * (1 - t), (1.25 * t - 2.25) * t * t + 1

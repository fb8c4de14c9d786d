"""The function `deformable_conv2d`."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from diffops._library import kernels
from diffops._portable import call_portable, is_portable
from diffops.ops._arguments import (
    FLOATS,
    TensorLike,
    require_choice,
    to_coordinates,
    to_floats,
    to_pair,
)
from diffops.ops.deformable_conv2d import portable

Size = int | Sequence[int]


def deformable_conv2d(
    images: TensorLike,
    offsets: TensorLike,
    weights: TensorLike,
    kernel_size: Size,
    *,
    strides: Size = 1,
    padding: str | Size = "same",
    dilation_rate: Size = 1,
    offset_scale: float = 1.0,
    remove_center: bool = False,
    name: str | None = None,
) -> tf.Tensor:
    """DCNv4: for each output pixel and group, a weighted sum of samples at a window's moved taps.

    docs/dcnv4.md has the formula and the conventions. Each size may be a pair, for rows and
    columns.

    Args:
        images: `[B, H, W, G * C]` for `G` groups of `C` channels. float32, float64, float16 or
            bfloat16.
        offsets: `[B, Ho, Wo, G, K, 2]` as `(dx, dy)` in pixels. The `K` taps run down each column
            of the window in turn. Of the images' type or, beside half precision, float32.
        weights: `[B, Ho, Wo, G, K]`, not normalised. Typed as `offsets` may be.
        kernel_size: The window's size.
        strides: The step between windows.
        padding: The pixels added on each side, `"valid"` for none, or `"same"` for
            `dilation_rate * (kernel_size - 1) // 2`. With a stride that is not Keras's `"same"`.
        dilation_rate: The step between taps.
        offset_scale: Multiplies the offsets, and the taps' distances from the window's centre.
        remove_center: Whether the centre tap is left out of `K`.
        name: A name for the op.

    Returns:
        `[B, Ho, Wo, G * C]`, of the images' type.

    Examples:
        >>> offsets, weights = tf.zeros([1, 8, 8, 4, 9, 2]), tf.ones([1, 8, 8, 4, 9])
        >>> deformable_conv2d(tf.ones([1, 8, 8, 64]), offsets, weights, 3).shape
        TensorShape([1, 8, 8, 64])
    """
    [images] = to_floats({"images": images}, FLOATS)
    inputs = [
        images,
        to_coordinates("offsets", offsets, images.dtype),
        to_coordinates("weights", weights, images.dtype),
    ]
    options: dict[str, Any] = {
        **window_attributes(kernel_size, strides, padding, dilation_rate),
        "offset_scale": float(offset_scale),
        "remove_center": bool(remove_center),
    }
    op = kernels.diffops_deformable_conv2d
    if is_portable():
        return call_portable(
            op, portable.deformable_conv2d, inputs, name or "deformable_conv2d", **options
        )
    return op(*inputs, **options, name=name)


def window_attributes(
    kernel_size: Size, strides: Size, padding: str | Size, dilation_rate: Size
) -> dict[str, tuple[int, int]]:
    """Checks a window's sizes, and gives each as a pair."""
    kernel, dilation = to_pair("kernel_size", kernel_size), to_pair("dilation_rate", dilation_rate)
    if isinstance(padding, str):
        require_choice("padding", padding, ("same", "valid"))
        same = [d * (k - 1) // 2 for d, k in zip(dilation, kernel, strict=True)]
        padding = same if padding == "same" else 0
    return {
        "kernel_size": kernel,
        "strides": to_pair("strides", strides),
        "padding": to_pair("padding", padding, least=0),
        "dilation_rate": dilation,
    }

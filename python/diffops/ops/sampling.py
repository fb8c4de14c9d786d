"""Deformable attention and DCNv4, and their gradients to any order."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from diffops._library import kernels
from diffops._portable import is_portable
from diffops.ops import _stock_sampling
from diffops.ops._arguments import (
    FLOATS,
    TensorLike,
    inspect_visible,
    require_choice,
    to_coordinates,
    to_floats,
    to_kept_indices,
    to_pair,
)
from diffops.ops._gradients import attributes_of
from diffops.ops._stock_sampling import MAX_LEVEL_SIDE, gradients_of_gradients
from diffops.ops._stock_tensors import stand_in

SAMPLINGS = ("bilinear", "discrete")

Size = int | Sequence[int]


def deformable_attention(
    value: TensorLike,
    level_shapes: TensorLike,
    locations: TensorLike,
    weights: TensorLike,
    *,
    softmax: bool = False,
    points_per_level: Sequence[int] | None = None,
    sampling: str = "bilinear",
    name: str | None = None,
) -> tf.Tensor:
    """Multi-scale deformable attention: for each query and head, a weighted sum of samples.

    docs/deformable-attention.md has the formula and the conventions.

    Args:
        value: `[B, S, M, D]` for `M` heads of `D` channels: the levels in turn, each row by row.
            float32, float64, float16 or bfloat16.
        level_shapes: `[L, 2]` integers, each level's `(height, width)`. Their areas add up to `S`.
        locations: `[B, Q, M, L, P, 2]` as `(x, y)`, with 0 and 1 at a level's outer edges. Beside
            half-precision values, keep them float32.
        weights: `[B, Q, M, L, P]`, of the value's type or, beside half precision, float32.
        softmax: Whether `weights` are logits, to be normalised over all of a head's points.
        points_per_level: Each level's number of points. With it, the `L` and `P` axes of
            `locations` and `weights` are one axis.
        sampling: `"bilinear"`, or `"discrete"` to read one pixel as RT-DETRv2 does.
        name: A name for the op.

    Returns:
        `[B, Q, M * D]`, of the value's type.

    Examples:
        >>> value = tf.ones([1, 6 * 8 + 3 * 4, 2, 16])
        >>> locations, logits = tf.fill([1, 5, 2, 2, 4, 2], 0.5), tf.zeros([1, 5, 2, 2, 4])
        >>> deformable_attention(value, [(6, 8), (3, 4)], locations, logits, softmax=True).shape
        TensorShape([1, 5, 32])
    """
    require_choice("sampling", sampling, SAMPLINGS)
    if points_per_level is not None and (
        np.ndim(points_per_level) != 1 or not len(points_per_level)
    ):
        raise ValueError(
            f"`points_per_level` must list a count for each level, got {points_per_level!r}."
        )
    [value] = to_floats({"value": value}, FLOATS, read=False)
    shapes = to_kept_indices("level_shapes", level_shapes)
    pixels = value.shape[1] if value.shape.rank == 4 else None
    if pixels is not None:
        inspect_visible(level_shapes, shapes, _check_level_shapes, pixels)
    inputs = [
        value,
        shapes,
        to_coordinates("locations", locations, value.dtype),
        to_coordinates("weights", weights, value.dtype),
    ]
    options: dict[str, Any] = {
        "softmax": bool(softmax),
        "points_per_level": [] if points_per_level is None else list(points_per_level),
        "sampling": sampling,
    }
    op = kernels.diffops_deformable_attention
    if is_portable():
        return stand_in(
            op, _stock_sampling.attention, inputs, name or "deformable_attention", **options
        )
    return op(*inputs, **options, name=name)


def _check_level_shapes(shapes: np.ndarray, pixels: int) -> None:
    if shapes.ndim != 2 or shapes.shape[1] != 2 or not shapes.size:
        return  # The op says so.
    sizes = shapes.tolist()
    for size in sizes:
        if min(size) < 0 or max(size) > MAX_LEVEL_SIDE:
            raise ValueError(
                f"`level_shapes` must hold sizes from 0 to {MAX_LEVEL_SIDE}, got {size}."
            )
    total = sum(height * width for height, width in sizes)  # AutoGraph warns of a `:=`.
    if total != pixels:
        raise ValueError(
            f"`level_shapes` must add up to the {pixels} pixels of `value`, got {total}."
        )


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
    [images] = to_floats({"images": images}, FLOATS, read=False)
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
        return stand_in(
            op, _stock_sampling.convolution, inputs, name or "deformable_conv2d", **options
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


def _attention_options(op: tf.Operation) -> dict[str, Any]:
    return attributes_of(op, "softmax", "points_per_level", "sampling")


def _convolution_options(op: tf.Operation) -> dict[str, Any]:
    return attributes_of(
        op, "kernel_size", "strides", "padding", "dilation_rate", "offset_scale", "remove_center"
    )


@tf.RegisterGradient("Diffops>DeformableAttention")
def _attention_gradient(op: tf.Operation, grad: tf.Tensor) -> list[tf.Tensor | None]:
    value, locations, weights = kernels.diffops_deformable_attention_grad(
        *op.inputs, grad, **_attention_options(op)
    )
    return [value, None, locations, weights]


@tf.RegisterGradient("Diffops>DeformableConv2D")
def _convolution_gradient(op: tf.Operation, grad: tf.Tensor) -> list[tf.Tensor]:
    return list(
        kernels.diffops_deformable_conv2d_grad(*op.inputs, grad, **_convolution_options(op))
    )


# Higher orders go through stock ops. So does forward mode, which TensorFlow derives from these.


@tf.RegisterGradient("Diffops>DeformableAttentionGrad")
def _attention_grad_gradient(op: tf.Operation, *upstream: tf.Tensor) -> list[tf.Tensor | None]:
    value, level_shapes, locations, weights, grad = op.inputs
    options = _attention_options(op)

    def attend(value: tf.Tensor, locations: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        return _stock_sampling.attention(
            value, level_shapes, locations, weights, **options, round_once=True
        )

    inputs = [value, locations, weights]
    to_value, *to_others = gradients_of_gradients(attend, inputs, grad, upstream)
    return [to_value, None, *to_others]


@tf.RegisterGradient("Diffops>DeformableConv2DGrad")
def _convolution_grad_gradient(op: tf.Operation, *upstream: tf.Tensor) -> list[tf.Tensor]:
    *inputs, grad = op.inputs
    convolve = partial(_stock_sampling.convolution, **_convolution_options(op), round_once=True)
    return gradients_of_gradients(convolve, inputs, grad, upstream)

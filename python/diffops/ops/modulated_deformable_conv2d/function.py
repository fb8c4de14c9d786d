"""The function `modulated_deformable_conv2d`."""

from typing import Any

import tensorflow as tf

from diffops._library import kernels
from diffops._portable import call_portable, is_portable
from diffops.ops._arguments import FLOATS, TensorLike, to_coordinates, to_count, to_floats
from diffops.ops._tensors import widen
from diffops.ops.activation.function import fuse, to_activation
from diffops.ops.deformable_conv2d.function import Size, window_attributes
from diffops.ops.modulated_deformable_conv2d import portable


def modulated_deformable_conv2d(
    images: TensorLike,
    offsets: TensorLike,
    kernel: TensorLike,
    bias: TensorLike | None = None,
    *,
    mask: TensorLike | None = None,
    strides: Size = 1,
    padding: str | Size = "same",
    dilation_rate: Size = 1,
    groups: int = 1,
    activation: str | None = None,
    name: str | None = None,
) -> tf.Tensor:
    """DCNv2, or DCNv1 without a mask: torchvision's `deform_conv2d`, with channels last.

    It is a convolution whose `K` taps each move by an offset. The channels fall into `G` offset
    groups, each with offsets of its own. See docs/dcnv2.md.

    Args:
        images: `[B, H, W, C]`. float32, float64, float16 or bfloat16.
        offsets: `[B, Ho, Wo, 2 * G * K]` in pixels: for each group, and each tap row by row,
            `(dy, dx)`. Of the images' type or, beside half precision, float32.
        kernel: `[kh, kw, C / groups, Cout]`, of the images' type.
        bias: `[Cout]`, of the images' type, or None.
        mask: `[B, Ho, Wo, G * K]`, which multiplies each tap. Typed as `offsets` may be.
        strides: The step between windows. Like the next two, it may be a pair.
        padding: The pixels added on each side, `"valid"` for none, or `"same"` for
            `dilation_rate * (kernel_size - 1) // 2`. With a stride that is not Keras's `"same"`.
        dilation_rate: The step between taps.
        groups: Of the kernel, as in a grouped convolution.
        activation: None, `"relu"`, `"gelu"`, `"silu"`, `"tanh"` or `"sigmoid"`.
        name: A name for the op.

    Returns:
        `[B, Ho, Wo, Cout]`, of the images' type.

    Examples:
        >>> images, offsets = tf.ones([1, 8, 8, 16]), tf.zeros([1, 8, 8, 18])
        >>> modulated_deformable_conv2d(images, offsets, tf.ones([3, 3, 16, 32])).shape
        TensorShape([1, 8, 8, 32])
    """
    given = {"images": images, "kernel": kernel} | ({} if bias is None else {"bias": bias})
    images, kernel, *biases = to_floats(given, FLOATS)
    offsets = widen(to_coordinates("offsets", offsets, images.dtype))
    masks = [] if mask is None else [widen(to_coordinates("mask", mask, images.dtype))]
    options: dict[str, Any] = {**window_attributes(1, strides, padding, dilation_rate)}
    del options["kernel_size"]
    if isinstance(padding, str) and padding == "same":
        options["padding"] = []  # The op works it out, since the kernel's size may be unknown here.
    options["groups"] = to_count("groups", groups)
    op, inputs = (
        kernels.diffops_modulated_deformable_conv2d,
        [images, offsets, kernel, masks, biases],
    )
    if is_portable():
        name, options["activation"] = (
            name or "modulated_deformable_conv2d",
            to_activation(activation),
        )
        return call_portable(op, portable.convolve, inputs, name, **options)
    return fuse(
        lambda x: op(*inputs, **options, activation=x, name=name), to_activation(activation)
    )

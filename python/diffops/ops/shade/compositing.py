"""Draws a shaded image over a background."""

import tensorflow as tf

from diffops._library import kernels
from diffops.ops._arguments import (
    WIDE_FLOATS,
    TensorLike,
    has_own_type,
    to_tensor,
)
from diffops.ops.fragments.function import Fragments


def to_background(background: TensorLike, dtype: tf.DType) -> tf.Tensor:
    """Arrays and numbers take the type of the shader's image, and float tensors are cast to it."""
    if background is None:
        raise ValueError("`background` must have a value for each image, got None.")
    if not has_own_type(background):
        return tf.cast(tf.convert_to_tensor(background, dtype_hint=dtype), dtype)
    tensor = to_tensor(background)
    if tensor.dtype != dtype and not (tensor.dtype.is_floating and dtype.is_floating):
        raise ValueError(
            f"`background` must be {dtype.name}, as the shader's image is, got {tensor.dtype.name}."
        )
    return tf.cast(tensor, dtype)


def composite(
    image: tf.Tensor, background: TensorLike, fragments: Fragments, shares: tf.Tensor | None
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the picture, and the background as a whole image. `shares` smooth its edges."""
    background = _whole(to_background(background, image.dtype), image)
    if not image.dtype.is_floating:
        return tf.where(fragments.covered, image, background), background
    dtype = image.dtype if image.dtype in WIDE_FLOATS else tf.float32
    layers = (tf.cast(x, dtype) for x in (image, background))
    if shares is None:
        picture = kernels.diffops_composite(*layers, fragments.face_ids)
    else:
        picture = kernels.diffops_blend(*layers, shares)
    return tf.cast(picture, image.dtype), background


def _whole(background: tf.Tensor, image: tf.Tensor) -> tf.Tensor:
    """Spreads a colour or a number over one image."""
    if background.shape.rank not in (0, 1):
        return background
    sizes = tf.shape(image)[-3:]
    shape = [sizes[0], sizes[1], tf.shape(background)[0] if background.shape.rank else sizes[2]]
    # Its gradient is a sum over the pixels, which would drift in a narrower type.
    wide = tf.float64 if image.dtype.is_floating else image.dtype
    return tf.cast(tf.broadcast_to(tf.cast(background, wide), shape), image.dtype)

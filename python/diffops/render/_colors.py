"""The sRGB curve. It carries on beyond 0 and 1, so that a trained colour keeps its gradient."""

import tensorflow as tf

from diffops.ops._arguments import TensorLike
from diffops.render._precision import cast

_WHITES = {"uint8": 255, "uint16": 65535}


def to_color(value: TensorLike, dtype: tf.DType) -> tf.Tensor:
    """Takes the whole numbers of a picture to the range from 0 to 1."""
    white = _WHITES.get(getattr(getattr(value, "dtype", None), "name", ""))
    return cast(value, dtype) / white if white else cast(value, dtype)


def spread_grey(colors: tf.Tensor) -> tf.Tensor:
    """Gives grey, with or without alpha, three channels of colour."""
    if colors.shape[-1] not in (1, 2):
        return colors
    return tf.concat([colors[..., :1], colors[..., :1], colors], -1)


def to_linear(srgb: tf.Tensor) -> tf.Tensor:
    curved = ((tf.maximum(srgb, 0.04) + 0.055) / 1.055) ** 2.4
    return tf.where(srgb > 0.04045, curved, srgb / 12.92)


def to_srgb(linear: tf.Tensor) -> tf.Tensor:
    curved = 1.055 * tf.maximum(linear, 0.003) ** (1 / 2.4) - 0.055
    return tf.where(linear > 0.0031308, curved, 12.92 * linear)

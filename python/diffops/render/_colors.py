"""The sRGB curve. It carries on beyond 0 and 1, so that a trained colour keeps its gradient."""

import tensorflow as tf


def to_linear(srgb: tf.Tensor) -> tf.Tensor:
    curved = ((tf.maximum(srgb, 0.04) + 0.055) / 1.055) ** 2.4
    return tf.where(srgb > 0.04045, curved, srgb / 12.92)


def to_srgb(linear: tf.Tensor) -> tf.Tensor:
    curved = 1.055 * tf.maximum(linear, 0.003) ** (1 / 2.4) - 0.055
    return tf.where(linear > 0.0031308, curved, 12.92 * linear)

"""Reshaping that keeps every size that is known."""

import tensorflow as tf

from diffops.ops._tensors import extents


def split_last_axis(tensor: tf.Tensor, *sizes: int) -> tf.Tensor:
    return tf.reshape(tensor, [*extents(tensor)[:-1], *sizes])

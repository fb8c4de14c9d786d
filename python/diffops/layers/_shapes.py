"""Reshaping that keeps every size that is known."""

import tensorflow as tf


def sizes_of(tensor: tf.Tensor) -> list[int | tf.Tensor]:
    """Each axis's size: a number if it is known, and otherwise a scalar tensor."""
    return [
        tf.shape(tensor)[axis] if size is None else size for axis, size in enumerate(tensor.shape)
    ]


def split_last_axis(tensor: tf.Tensor, *sizes: int) -> tf.Tensor:
    return tf.reshape(tensor, [*sizes_of(tensor)[:-1], *sizes])

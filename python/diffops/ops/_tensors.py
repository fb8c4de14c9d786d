"""The shapes and types of tensors, for what is written in stock TensorFlow ops."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

Extent = Any  # An axis's size: a number if it is known, and otherwise a scalar tensor.


def extents(tensor: tf.Tensor, rank: int | None = None) -> list[Extent]:
    """Each axis's size. `rank` is needed where the tensor's own may be unknown."""
    known = tensor.shape.with_rank(rank).as_list()
    shape = tf.shape(tensor) if None in known else known
    return [shape[axis] if size is None else size for axis, size in enumerate(known)]


def product(sizes: Sequence[Extent]) -> Extent:
    return functools.reduce(operator.mul, sizes, 1)


def widen(tensor: tf.Tensor) -> tf.Tensor:
    """Half precision becomes float32, in which the kernels sum it."""
    return tf.cast(tensor, tf.float32) if tensor.dtype.size == 2 else tensor

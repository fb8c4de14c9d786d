"""The inner product in stock ops that TFLite has as builtins."""

import tensorflow as tf

from diffops.ops._tensors import widen
from diffops.ops.activation.portable import finish


def inner_product(
    inputs: tf.Tensor,
    kernel: tf.Tensor,
    biases: list[tf.Tensor],
    *,
    transpose_kernel: bool,
    activation: str,
) -> tf.Tensor:
    left, right, shape = as_matrices(widen(inputs), widen(kernel), transpose_kernel)
    sums = tf.matmul(left, right, transpose_b=transpose_kernel)
    return tf.reshape(finish(sums, biases, activation, inputs.dtype), shape)


def as_matrices(
    inputs: tf.Tensor, kernel: tf.Tensor, transpose_kernel: bool
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Also returns the output's shape."""
    rank = tf.rank(kernel) if kernel.shape.rank is None else kernel.shape.rank
    sizes, leading = tf.shape(kernel), tf.shape(inputs)[: 1 - rank]
    outs = sizes[0 if transpose_kernel else -1]
    depth = tf.reduce_prod(sizes[1:] if transpose_kernel else sizes[:-1])
    return (
        tf.reshape(inputs, [tf.reduce_prod(leading), depth]),
        tf.reshape(kernel, [outs, depth] if transpose_kernel else [depth, outs]),
        tf.concat([leading, [outs]], 0),
    )

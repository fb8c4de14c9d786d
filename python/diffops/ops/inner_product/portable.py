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
    rank = tf.rank(kernel) if kernel.shape.rank is None else kernel.shape.rank
    sizes, leading = tf.shape(kernel), tf.shape(inputs)[: 1 - rank]
    outs = sizes[0 if transpose_kernel else -1]
    depth = tf.reduce_prod(sizes[1:] if transpose_kernel else sizes[:-1])
    sums = tf.matmul(
        tf.reshape(widen(inputs), [tf.reduce_prod(leading), depth]),
        tf.reshape(widen(kernel), [outs, depth] if transpose_kernel else [depth, outs]),
        transpose_b=transpose_kernel,
    )
    output = finish(sums, biases, activation, inputs.dtype)
    return tf.reshape(output, tf.concat([leading, [outs]], 0))

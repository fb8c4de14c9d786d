"""The int8 product in stock ops that TFLite has as builtins. They multiply in float32."""

import tensorflow as tf

from diffops.ops._tensors import widen
from diffops.ops.activation.portable import finish
from diffops.ops.inner_product.portable import as_matrices

_EXACT_DEPTH = 256  # float32 holds any sum of so many products.


def quantized_inner_product(
    inputs: tf.Tensor,
    kernel: tf.Tensor,
    input_scale: tf.Tensor,
    kernel_scale: tf.Tensor,
    output_scale: tf.Tensor,
    input_zero_point: tf.Tensor,
    kernel_zero_point: tf.Tensor,
    output_zero_point: tf.Tensor,
    biases: list[tf.Tensor],
    *,
    output_dtype: tf.DType,
    transpose_kernel: bool,
    activation: str,
    largest_product: int,
) -> tf.Tensor:
    """Takes the inputs and attributes of the op Diffops>QuantizedInnerProduct."""
    left, right = (
        tf.cast(x, tf.float32) - _number(zero, tf.float32)
        for x, zero in ((inputs, input_zero_point), (kernel, kernel_zero_point))
    )
    left, right, shape = as_matrices(left, right, transpose_kernel)
    right = tf.transpose(right) if transpose_kernel else right
    sums = _exact_sums(left, right) if output_dtype.is_integer else tf.matmul(left, right)
    scales = tf.reshape(input_scale, [-1, 1]) * tf.reshape(kernel_scale, [-1])
    output = finish(tf.cast(sums, tf.float32) * scales, biases, activation, tf.float32)
    output = output / _number(output_scale, tf.float32) + _number(output_zero_point, tf.float32)
    if not output_dtype.is_integer:
        return tf.reshape(tf.cast(output, output_dtype), shape)
    whole = tf.round(tf.where(tf.equal(output, output), output, 0.0))
    whole = tf.cast(tf.clip_by_value(whole, -(2.0**31), 2.0**31), tf.int64)
    if not biases and activation == "linear":
        is_exact = tf.equal(scales, 1) & tf.equal(_number(output_scale, tf.float32), 1)
        exact = tf.cast(sums, tf.int64) + _number(output_zero_point, tf.int64)
        whole = tf.where(is_exact, exact, whole)
    whole = tf.minimum(tf.maximum(whole, output_dtype.min), output_dtype.max)
    return tf.reshape(tf.cast(whole, output_dtype), shape)


def _number(tensor: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return tf.cast(tf.reshape(tensor, []), dtype)


def _exact_sums(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    rows, (depth, columns) = tf.shape(left)[0], tf.unstack(tf.shape(right), 2)
    parts, spare = (depth + _EXACT_DEPTH - 1) // _EXACT_DEPTH, -depth % _EXACT_DEPTH
    left = tf.reshape(tf.pad(left, [[0, 0], [0, spare]]), [rows, parts, _EXACT_DEPTH])
    right = tf.reshape(tf.pad(right, [[0, spare], [0, 0]]), [parts, _EXACT_DEPTH, columns])
    return tf.reduce_sum(tf.cast(tf.matmul(tf.transpose(left, [1, 0, 2]), right), tf.int32), 0)


def of_floats(
    inputs: tf.Tensor,
    input_range: tf.Tensor,
    kernel: tf.Tensor,
    kernel_scale: tf.Tensor,
    biases: list[tf.Tensor],
    activation: str,
) -> tf.Tensor:
    """Takes the arguments of `quantize_and_multiply`."""
    rows, weights, shape = as_matrices(widen(inputs), tf.cast(kernel, tf.float32), False)
    least, greatest = tf.minimum(input_range[0], 0), tf.maximum(input_range[1], 0)
    is_fixed = least < greatest
    peaks = tf.reduce_max(tf.abs(rows), -1, keepdims=True)
    scales = tf.maximum(tf.where(is_fixed, (greatest - least) / 255, peaks / 127), 1e-30)
    lowest = tf.where(is_fixed, tf.round(least / scales), -128.0)
    steps = tf.minimum(tf.maximum(tf.round(rows / scales), lowest), lowest + 255)
    rounded = rows + tf.stop_gradient(steps * scales - rows)
    sums = tf.matmul(rounded, weights) * kernel_scale
    return tf.reshape(finish(sums, biases, activation, inputs.dtype), shape)

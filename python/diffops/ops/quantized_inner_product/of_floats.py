"""The int8 product as a quantized layer calls it: with floating-point inputs, and a gradient."""

from collections.abc import Callable

import tensorflow as tf

from diffops._library import kernels
from diffops._portable import is_portable
from diffops._tensorflow import is_recording
from diffops.ops._arguments import TensorLike
from diffops.ops.activation.function import NEED_THEIR_INPUT, activate, to_activation
from diffops.ops.inner_product import inner_product
from diffops.ops.quantized_inner_product import portable

_LARGEST_PRODUCT = 255 * 128
_DEEPEST = 2**16  # So many of those fit int32.


def quantize_and_multiply(
    inputs: tf.Tensor,
    input_range: TensorLike,
    kernel: tf.Tensor,
    kernel_scale: tf.Tensor,
    bias: tf.Tensor | None,
    activation: str | None,
) -> tf.Tensor:
    """Multiplies floating-point inputs with an int8 matrix, and returns the inputs' type.

    `input_range` is the least and the greatest input. If it is empty, each row is scaled on its
    own. A row that is not finite gives NaN, not an error. The gradient, to the inputs and the bias,
    passes over the rounding of the inputs.
    """
    input_range, kernel = tf.convert_to_tensor(input_range), tf.convert_to_tensor(kernel)
    activation, biases = to_activation(activation), [] if bias is None else [bias]
    narrow = tf.cast(inputs, tf.float32) if inputs.dtype == tf.float64 else inputs

    def multiply(x: tf.Tensor, biases: list[tf.Tensor], activation: str) -> tf.Tensor:
        return _multiply(x, input_range, kernel, kernel_scale, biases, activation)

    @tf.custom_gradient
    def with_gradient(x: tf.Tensor, *biases: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        output = multiply(x, list(biases), activation)

        def gradient(grad: tf.Tensor) -> list[tf.Tensor]:
            needs_input = activation in NEED_THEIR_INPUT
            saved = multiply(x, list(biases), "linear") if needs_input else output
            grad, to_bias = kernels.diffops_bias_activation_grad(saved, grad, activation)
            weights = tf.cast(tf.cast(kernel, tf.float32) * kernel_scale, grad.dtype)
            to_inputs = inner_product(grad, weights, transpose_kernel=True)
            return [to_inputs, *[tf.cast(to_bias, tf.float32) for _ in biases]]

        return output, gradient

    if is_portable():
        output = portable.of_floats(narrow, input_range, kernel, kernel_scale, biases, activation)
    elif tf.executing_eagerly() and not is_recording():
        output = multiply(narrow, biases, activation)
    else:
        output = with_gradient(narrow, *biases)
    return tf.cast(output, inputs.dtype)


def _multiply(
    inputs: tf.Tensor,
    input_range: tf.Tensor,
    kernel: tf.Tensor,
    kernel_scale: tf.Tensor,
    biases: list[tf.Tensor],
    activation: str,
) -> tf.Tensor:
    values, scales, zero_point = kernels.diffops_quantize_rows(inputs, input_range)

    def product(values: tf.Tensor, kernel: tf.Tensor, biases: list, **options: object) -> tf.Tensor:
        return kernels.diffops_quantized_inner_product(
            *(values, kernel, scales, kernel_scale, 1.0, zero_point, 0, 0, biases),
            largest_product=_LARGEST_PRODUCT,
            check_values=False,
            **options,
        )

    if (depth := kernel.shape[0]) <= _DEEPEST:
        return product(values, kernel, biases, output_dtype=inputs.dtype, activation=activation)
    parts = [slice(start, start + _DEEPEST) for start in range(0, depth, _DEEPEST)]
    sums = [product(values[..., x], kernel[x], [] if x.start else biases) for x in parts]
    return tf.cast(activate(tf.add_n(sums), activation), inputs.dtype)

"""The transposed convolution's gradients, which are conv1d's ops."""

import tensorflow as tf

from diffops._library import kernels
from diffops._tensorflow import is_wanted
from diffops.ops._gradients import attributes_of
from diffops.ops.activation.gradients import grad_before_activation


@tf.RegisterGradient("Diffops>Conv1DTranspose")
def _conv1d_transpose_gradient(op: tf.Operation, grad: tf.Tensor) -> list[tf.Tensor | None]:
    inputs, kernel, *biases = op.inputs
    options = attributes_of(op, "strides", "padding", "dilation_rate", "data_format")
    extra = attributes_of(op, "output_padding")
    grad = grad_before_activation(
        op,
        grad,
        lambda: kernels.diffops_conv1d_transpose(inputs, kernel, biases, **options, **extra),
    )
    gradients: list[tf.Tensor | None] = [None] * len(op.inputs)
    if is_wanted(op, 0):
        gradients[0] = kernels.diffops_conv1d(grad, kernel, [], **options)
    if is_wanted(op, 1):
        gradients[1] = kernels.diffops_conv1d_kernel_grad(grad, kernel, inputs, **options)[0]
    if is_wanted(op, 2):
        first = options["data_format"] == b"channels_first"
        rows = tf.transpose(grad, [0, 2, 1]) if first else grad
        gradients[2] = kernels.diffops_bias_activation_grad(rows, rows, "linear")[1]
    return gradients

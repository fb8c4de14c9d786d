"""conv1d's gradients, to any order.

The three ops are the derivatives of one trilinear form, so each one's gradients are the others.
"""

from typing import Any

import tensorflow as tf

from diffops._library import kernels
from diffops._tensorflow import is_wanted
from diffops.ops._gradients import (
    attributes_of,
)
from diffops.ops.activation.gradients import (
    grad_before_activation,
)


def _options(op: tf.Operation) -> dict[str, Any]:
    return attributes_of(
        op, "strides", "padding", "dilation_rate", "groups", "data_format", "algorithm"
    )


@tf.RegisterGradient("Diffops>Conv1D")
def _conv1d_gradient(op: tf.Operation, grad: tf.Tensor) -> list[tf.Tensor | None]:
    inputs, kernel, *biases = op.inputs
    options = _options(op)
    grad = grad_before_activation(
        op, grad, lambda: kernels.diffops_conv1d(inputs, kernel, biases, **options)
    )
    gradients: list[tf.Tensor | None] = [None] * 3
    if is_wanted(op, 0):
        gradients[0] = kernels.diffops_conv1d_input_grad(inputs, kernel, grad, **options)
    if is_wanted(op, 1, 2):
        gradients[1:] = kernels.diffops_conv1d_kernel_grad(inputs, kernel, grad, **options)
    return gradients[: len(op.inputs)]


@tf.RegisterGradient("Diffops>Conv1DInputGrad")
def _input_grad_gradient(op: tf.Operation, upstream: tf.Tensor) -> list[tf.Tensor | None]:
    _, kernel, grad = op.inputs
    return [
        None,
        kernels.diffops_conv1d_kernel_grad(upstream, kernel, grad, **_options(op))[0],
        kernels.diffops_conv1d(upstream, kernel, [], **_options(op)),
    ]


@tf.RegisterGradient("Diffops>Conv1DKernelGrad")
def _kernel_grad_gradient(
    op: tf.Operation, of_kernel: tf.Tensor, of_bias: tf.Tensor
) -> list[tf.Tensor | None]:
    inputs, _, grad = op.inputs
    return [
        kernels.diffops_conv1d_input_grad(inputs, of_kernel, grad, **_options(op)),
        None,
        kernels.diffops_conv1d(inputs, of_kernel, [of_bias], **_options(op)),
    ]

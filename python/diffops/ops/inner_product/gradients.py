"""The inner product's gradients, to any order."""

from functools import partial

import tensorflow as tf

from diffops._library import kernels
from diffops._tensorflow import is_wanted
from diffops.ops.activation.gradients import (
    grad_before_activation,
    grads_before_bias,
    has_activation,
)


def _three_ops(op: tf.Operation) -> list[partial]:
    """They are the derivatives of one trilinear form, so each one's gradients are the others."""
    return [
        partial(function, transpose_kernel=op.get_attr("transpose_kernel"))
        for function in (
            kernels.diffops_inner_product,
            kernels.diffops_inner_product_input_grad,
            kernels.diffops_inner_product_kernel_grad,
        )
    ]


@tf.RegisterGradient("Diffops>InnerProduct")
def _inner_product_gradient(op: tf.Operation, grad: tf.Tensor) -> list[tf.Tensor | None]:
    inputs, kernel, *biases = op.inputs
    forward, input_grad, kernel_grad = _three_ops(op)
    linear = partial(forward, inputs, kernel, biases)
    to_inputs = to_kernel = to_bias = None
    # The bias's gradient joins the first pass that reads `grad`.
    if is_wanted(op, 2) and has_activation(op):
        grad, to_bias = grads_before_bias(op, grad, linear)
    else:
        grad = grad_before_activation(op, grad, linear)
    sum_bias, narrow = is_wanted(op, 2) and to_bias is None, op.get_attr("gradient_type").decode()
    if narrow != "same":
        inputs, kernel, grad = (tf.cast(x, narrow) for x in (inputs, kernel, grad))
    if is_wanted(op, 0):
        to_inputs = input_grad(inputs, kernel, grad)
    if is_wanted(op, 1) or sum_bias:
        to_kernel, sums = kernel_grad(inputs, kernel, grad, sum_bias=sum_bias)
        to_bias = sums if sum_bias else to_bias
    found = [to_inputs, to_kernel, to_bias][: len(op.inputs)]
    return [None if x is None else tf.cast(x, op.outputs[0].dtype) for x in found]


@tf.RegisterGradient("Diffops>InnerProductInputGrad")
def _input_grad_gradient(op: tf.Operation, upstream: tf.Tensor) -> list[tf.Tensor | None]:
    _, kernel, grad = op.inputs
    forward, _, kernel_grad = _three_ops(op)
    return [
        None,
        kernel_grad(upstream, kernel, grad, sum_bias=False)[0],
        forward(upstream, kernel, []),
    ]


@tf.RegisterGradient("Diffops>InnerProductKernelGrad")
def _kernel_grad_gradient(
    op: tf.Operation, of_kernel: tf.Tensor, of_bias: tf.Tensor
) -> list[tf.Tensor | None]:
    inputs, _, grad = op.inputs
    forward, input_grad, _ = _three_ops(op)
    biases = [of_bias] if op.get_attr("sum_bias") else []
    return [input_grad(inputs, of_kernel, grad), None, forward(inputs, of_kernel, biases)]

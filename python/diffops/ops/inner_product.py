"""The floating-point inner product, and its gradients to any order."""

from functools import partial

import tensorflow as tf

from diffops._library import kernels
from diffops._portable import is_portable
from diffops.ops import _stock_products
from diffops.ops._arguments import FLOATS, TensorLike, to_floats
from diffops.ops._gradients import is_wanted
from diffops.ops._stock_tensors import stand_in
from diffops.ops.activation import (
    fuse,
    grad_before_activation,
    grads_before_bias,
    has_activation,
    to_activation,
)


def inner_product(
    inputs: TensorLike,
    kernel: TensorLike,
    bias: TensorLike | None = None,
    *,
    transpose_kernel: bool = False,
    activation: str | None = None,
    name: str | None = None,
) -> tf.Tensor:
    """Contracts the last axes of `inputs` with a kernel, adds a bias and applies an activation.

    See docs/inner-product.md.

    Args:
        inputs: `[..., D1, .., Dk]`. float32, float64, float16 or bfloat16.
        kernel: `[D1, .., Dk, N]`, of the inputs' type.
        bias: `[N]`, of the inputs' type, or None.
        transpose_kernel: Whether the kernel is `[N, D1, .., Dk]`, as PyTorch keeps it.
        activation: None, `"relu"`, `"gelu"`, `"silu"`, `"tanh"` or `"sigmoid"`.
        name: A name for the op.

    Returns:
        `[..., N]`, of the inputs' type.

    Examples:
        >>> inner_product([[1.0, 2]], [[3.0, -3], [4, -4]], [1.0, 1], activation="relu").numpy()
        array([[12.,  0.]], dtype=float32)
    """
    given = {"inputs": inputs, "kernel": kernel} | ({} if bias is None else {"bias": bias})
    inputs, kernel, *biases = to_floats(given, FLOATS, read=False)
    if is_portable():
        return stand_in(
            kernels.diffops_inner_product,
            _stock_products.inner_product,
            [inputs, kernel, biases],
            name or "inner_product",
            transpose_kernel=bool(transpose_kernel),
            activation=to_activation(activation),
        )
    return fuse(
        lambda fused: kernels.diffops_inner_product(
            inputs,
            kernel,
            biases,
            activation=fused,
            transpose_kernel=bool(transpose_kernel),
            name=name,
        ),
        to_activation(activation),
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
    sum_bias = is_wanted(op, 2) and to_bias is None
    if is_wanted(op, 0):
        to_inputs = input_grad(inputs, kernel, grad)
    if is_wanted(op, 1) or sum_bias:
        to_kernel, sums = kernel_grad(inputs, kernel, grad, sum_bias=sum_bias)
        to_bias = sums if sum_bias else to_bias
    return [to_inputs, to_kernel, to_bias][: len(op.inputs)]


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

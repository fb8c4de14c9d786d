"""The function `inner_product`."""

import tensorflow as tf

from diffops._library import kernels
from diffops._portable import call_portable, is_portable
from diffops.ops._arguments import (
    FLOATS,
    TensorLike,
    to_floats,
)
from diffops.ops.activation.function import fuse, to_activation
from diffops.ops.inner_product import portable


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
    inputs, kernel, *biases = to_floats(given, FLOATS)
    if is_portable():
        return call_portable(
            kernels.diffops_inner_product,
            portable.inner_product,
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

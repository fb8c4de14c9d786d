"""The function `quantized_inner_product`."""

from typing import Any

import tensorflow as tf

from diffops._library import kernels
from diffops._portable import call_portable, is_portable
from diffops.ops._arguments import (
    TensorLike,
    require_choice,
    to_floats,
)
from diffops.ops.activation.function import to_activation
from diffops.ops.quantized_inner_product import portable
from diffops.ops.quantized_inner_product.arguments import to_bytes, to_scale, to_zero_point

OUTPUT_TYPES = ("float32", "bfloat16", "float16", "int8", "uint8", "int32")


def quantized_inner_product(
    inputs: TensorLike,
    kernel: TensorLike,
    bias: TensorLike | None = None,
    *,
    input_scale: TensorLike,
    kernel_scale: TensorLike,
    output_scale: TensorLike = 1.0,
    input_zero_point: TensorLike = 0,
    kernel_zero_point: TensorLike = 0,
    output_zero_point: TensorLike = 0,
    output_dtype: Any = "float32",
    transpose_kernel: bool = False,
    activation: str | None = None,
    name: str | None = None,
) -> tf.Tensor:
    """The inner product of 8-bit integers, for inference. It has no gradient.

        sum  = (inputs - input_zero_point) @ (kernel - kernel_zero_point)    exact, in int32
        real = activation(sum * (input_scale * kernel_scale) + bias)         in float32
        out  = real / output_scale + output_zero_point

    An integer output is rounded half to even, and saturates. With unit scales, no bias and no
    activation, an int32 output never passes through float32. See docs/int8.md.

    Args:
        inputs: `[..., D1, .., Dk]`, int8 or uint8.
        kernel: `[D1, .., Dk, N]`, int8.
        bias: `[N]`, float32, or None.
        input_scale: One positive float32, or one for each row: `[...]`.
        kernel_scale: One positive float32, or one for each output: `[N]`.
        output_scale: One positive float32.
        input_zero_point: One integer that the inputs' type can hold.
        kernel_zero_point: One integer that int8 can hold.
        output_zero_point: One integer that the output's type can hold.
        output_dtype: float32, bfloat16, float16, int8, uint8 or int32.
        transpose_kernel: Whether the kernel is `[N, D1, .., Dk]`.
        activation: None, `"relu"`, `"gelu"`, `"silu"`, `"tanh"` or `"sigmoid"`.
        name: A name for the op.

    Returns:
        `[..., N]`, of `output_dtype`.

    Examples:
        >>> quantized_inner_product([[1, 2]], [[30], [40]], input_scale=0.5, kernel_scale=1).numpy()
        array([[55.]], dtype=float32)
    """
    inputs = to_bytes("inputs", inputs, (tf.int8, tf.uint8))
    output_type = _to_output_type(output_dtype)
    input_zero_point, largest_input = to_zero_point(
        "input_zero_point", input_zero_point, inputs.dtype
    )
    kernel_zero_point, largest_weight = to_zero_point(
        "kernel_zero_point", kernel_zero_point, tf.int8
    )
    operands = [
        inputs,
        to_bytes("kernel", kernel, (tf.int8,)),
        to_scale("input_scale", input_scale),
        to_scale("kernel_scale", kernel_scale),
        to_scale("output_scale", output_scale),
        input_zero_point,
        kernel_zero_point,
        to_zero_point("output_zero_point", output_zero_point, output_type)[0],
        [] if bias is None else to_floats({"bias": bias}, [tf.float32]),
    ]
    options: dict[str, Any] = {
        "output_dtype": output_type,
        "transpose_kernel": bool(transpose_kernel),
        "activation": to_activation(activation),
        "largest_product": largest_input * largest_weight,
    }
    op, name = kernels.diffops_quantized_inner_product, name or "quantized_inner_product"
    if is_portable():
        tensors = [
            tf.convert_to_tensor(x, tf.int64 if type(x) is int else None) for x in operands[:-1]
        ]
        return call_portable(
            op, portable.quantized_inner_product, [*tensors, operands[-1]], name, **options
        )
    return op(*operands, name=name, **options)


def _to_output_type(given: Any) -> tf.DType:
    try:
        name = tf.as_dtype(given).name
    except TypeError:
        name = given
    require_choice("output_dtype", name, OUTPUT_TYPES)
    return tf.as_dtype(name)

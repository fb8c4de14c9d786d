"""The function `conv1d_transpose`."""

from typing import Any

import tensorflow as tf

from diffops._library import kernels
from diffops._portable import call_portable, is_portable
from diffops.ops._arguments import FLOATS, TensorLike, require_choice, to_floats
from diffops.ops._tensors import widen
from diffops.ops.activation.function import activate, fuse, to_activation
from diffops.ops.conv1d.function import DATA_FORMATS, to_step
from diffops.ops.conv1d_transpose import portable


def conv1d_transpose(
    inputs: TensorLike,
    kernel: TensorLike,
    bias: TensorLike | None = None,
    *,
    strides: int = 1,
    padding: str = "valid",
    output_padding: int | None = None,
    dilation_rate: int = 1,
    data_format: str = "channels_last",
    activation: str | None = None,
    name: str | None = None,
) -> tf.Tensor:
    """The transpose of `conv1d`, as Keras defines it, with a bias and an activation.

    See docs/conv1d.md.

    Args:
        inputs: `[B, W, Cin]`, or `[B, Cin, W]` with `"channels_first"`. float32, float64, float16
            or bfloat16.
        kernel: `[K, Cout, Cin]`, of the inputs' type.
        bias: `[Cout]`, of the inputs' type, or None.
        strides: How many outputs each input moves its window on.
        padding: `"valid"` or `"same"`.
        output_padding: Positions to add at the end, fewer than `strides`. With None, `"same"` gives
            `W * strides` outputs.
        dilation_rate: The step between taps.
        data_format: `"channels_last"` or `"channels_first"`.
        activation: None, `"relu"`, `"gelu"`, `"silu"`, `"tanh"` or `"sigmoid"`.
        name: A name for the op.

    Returns:
        `[B, Wout, Cout]` or `[B, Cout, Wout]`, of the inputs' type.

    Examples:
        >>> conv1d_transpose([[[1.0], [2]]], [[[1.0]], [[10]]], strides=2).numpy().ravel()
        array([ 1., 10.,  2., 20.], dtype=float32)
    """
    require_choice("padding", padding, ("valid", "same"))
    require_choice("data_format", data_format, DATA_FORMATS)
    activation = to_activation(activation)
    stride, dilation = to_step("strides", strides), to_step("dilation_rate", dilation_rate)
    options: dict[str, Any] = {
        "strides": stride,
        "padding": padding,
        "output_padding": _to_output_padding(output_padding, stride),
        "dilation_rate": dilation,
        "data_format": data_format,
    }
    given = {"inputs": inputs, "kernel": kernel} | ({} if bias is None else {"bias": bias})
    inputs, kernel, *biases = to_floats(given, FLOATS)
    op, name = kernels.diffops_conv1d_transpose, name or "conv1d_transpose"
    weights = tf.convert_to_tensor(kernel)
    taps = weights.shape.with_rank_at_least(1)[0] or 0
    if not is_portable() and (stride == 1 or (dilation == 1 and taps >= stride)):
        return fuse(
            lambda fused: op(inputs, weights, biases, activation=fused, name=name, **options),
            activation,
        )
    # Some outputs may meet no tap, and the op then has no epilogue.
    if is_portable():
        sums = call_portable(op, portable.conv1d_transpose, [inputs, weights, []], name, **options)
    else:
        sums = op(inputs, weights, [], name=name, **options)
    if not biases:
        return activate(sums, activation)
    layout = "NCW" if data_format == "channels_first" else "NWC"
    sums = tf.nn.bias_add(widen(sums), widen(biases[0]), layout)
    return tf.cast(activate(sums, activation), inputs.dtype)


def _to_output_padding(given: Any, stride: int) -> int:
    value = given[0] if isinstance(given, tuple | list) and len(given) == 1 else given
    if value is not None and value not in range(stride):
        raise ValueError(
            f"`output_padding` must be None, or from 0 to strides - 1 = {stride - 1}, got {given}."
        )
    return -1 if value is None else int(value)

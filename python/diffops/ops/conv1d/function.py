"""The function `conv1d`."""

from typing import Any

import tensorflow as tf

from diffops._library import kernels
from diffops._portable import call_portable, is_portable
from diffops.ops._arguments import (
    FLOATS,
    TensorLike,
    require_choice,
    to_count,
    to_floats,
)
from diffops.ops.activation.function import fuse, to_activation
from diffops.ops.conv1d import portable

ALGORITHMS = ("auto", "direct", "winograd")
DATA_FORMATS = ("channels_last", "channels_first")


def conv1d(
    inputs: TensorLike,
    kernel: TensorLike,
    bias: TensorLike | None = None,
    *,
    strides: int = 1,
    padding: str = "valid",
    dilation_rate: int = 1,
    groups: int = 1,
    data_format: str = "channels_last",
    activation: str | None = None,
    algorithm: str = "auto",
    name: str | None = None,
) -> tf.Tensor:
    """Cross-correlates sequences with a kernel, adds a bias and applies an activation.

    The options may be combined freely. See docs/conv1d.md.

    Args:
        inputs: `[B, W, Cin]`, or `[B, Cin, W]` with `"channels_first"`. float32, float64, float16
            or bfloat16.
        kernel: `[K, Cin / groups, Cout]`, of the inputs' type.
        bias: `[Cout]`, of the inputs' type, or None.
        strides: The step between windows.
        padding: `"valid"`, `"same"` or `"causal"`, as Keras defines them.
        dilation_rate: The step between taps.
        groups: The number of groups of channels that do not mix. `Cin` makes it depthwise.
        data_format: `"channels_last"` or `"channels_first"`.
        activation: None, `"relu"`, `"gelu"`, `"silu"`, `"tanh"` or `"sigmoid"`.
        algorithm: `"direct"` computes every product. `"winograd"` lets the CPU save some on long
            kernels. `"auto"` does that unless the kernel masks some of its inputs.
        name: A name for the op.

    Returns:
        `[B, Wout, Cout]` or `[B, Cout, Wout]`, of the inputs' type.

    Examples:
        >>> conv1d([[[0.0], [1], [0], [0]]], [[[1.0]], [[2]], [[3]]]).numpy().ravel()
        array([2., 1.], dtype=float32)
    """
    require_choice("padding", padding, ("valid", "same", "causal"))
    require_choice("data_format", data_format, DATA_FORMATS)
    require_choice("algorithm", algorithm, ALGORITHMS)
    activation = to_activation(activation)
    options: dict[str, Any] = {
        "strides": to_step("strides", strides),
        "padding": padding,
        "dilation_rate": to_step("dilation_rate", dilation_rate),
        "groups": to_count("groups", groups),
        "data_format": data_format,
    }
    given = {"inputs": inputs, "kernel": kernel} | ({} if bias is None else {"bias": bias})
    inputs, kernel, *biases = to_floats(given, FLOATS)
    if is_portable():
        return call_portable(
            kernels.diffops_conv1d,
            portable.conv1d,
            [inputs, kernel, biases],
            name or "conv1d",
            activation=activation,
            **options,
        )
    return fuse(
        lambda fused: kernels.diffops_conv1d(
            inputs, kernel, biases, activation=fused, algorithm=algorithm, name=name, **options
        ),
        activation,
    )


def to_step(name: str, value: Any) -> int:
    """Keras keeps these as tuples of one."""
    return to_count(
        name, value[0] if isinstance(value, tuple | list) and len(value) == 1 else value
    )

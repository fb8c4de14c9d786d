"""One-dimensional convolution, and its gradients to any order."""

from typing import Any

import tensorflow as tf

from diffops._library import kernels
from diffops._portable import is_portable
from diffops.ops import _stock_conv1d, _stock_products
from diffops.ops._arguments import FLOATS, TensorLike, require_choice, to_count, to_floats
from diffops.ops._gradients import attributes_of, is_wanted
from diffops.ops._stock_tensors import stand_in
from diffops.ops.activation import activate, fuse, grad_before_activation, to_activation

ALGORITHMS = ("auto", "direct", "winograd")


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
        algorithm: `"direct"` always runs diffops's direct kernels. `"winograd"` lets the CPU save
            multiplications on long kernels. `"auto"` does that too, and calls TensorFlow's own op
            for the shapes on which that is faster.
        name: A name for the op.

    Returns:
        `[B, Wout, Cout]` or `[B, Cout, Wout]`, of the inputs' type.

    Examples:
        >>> conv1d([[[0.0], [1], [0], [0]]], [[[1.0]], [[2]], [[3]]]).numpy().ravel()
        array([2., 1.], dtype=float32)
    """
    require_choice("padding", padding, ("valid", "same", "causal"))
    require_choice("data_format", data_format, ("channels_last", "channels_first"))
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
    inputs, kernel, *biases = to_floats(given, FLOATS, read=False)
    if is_portable():
        return stand_in(
            kernels.diffops_conv1d,
            _stock_products.conv1d,
            [inputs, kernel, biases],
            name or "conv1d",
            activation=activation,
            **options,
        )
    if algorithm == "auto" and _stock_conv1d.is_faster(inputs, kernel, biases, **options):
        with tf.name_scope(name or "conv1d"):
            return activate(_stock_conv1d.convolve(inputs, kernel, biases, **options), activation)
    options["algorithm"] = "direct" if algorithm == "direct" else "winograd"
    return fuse(
        lambda fused: kernels.diffops_conv1d(
            inputs, kernel, biases, activation=fused, name=name, **options
        ),
        activation,
    )


def to_step(name: str, value: Any) -> int:
    """Keras keeps these as tuples of one."""
    return to_count(
        name, value[0] if isinstance(value, tuple | list) and len(value) == 1 else value
    )


def _options(op: tf.Operation) -> dict[str, Any]:
    return attributes_of(
        op, "strides", "padding", "dilation_rate", "groups", "data_format", "algorithm"
    )


# The three ops are the derivatives of one trilinear form, so each one's gradients are the others.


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

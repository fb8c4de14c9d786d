"""conv1d, the inner product and their activations."""

import ml_dtypes
import numpy as np
from scipy.special import expit, ndtr

# Each activation's value and slope.
ACTIVATIONS = {
    None: lambda x: (x, np.ones_like(x)),
    "relu": lambda x: (np.maximum(x, 0), x > 0),
    "gelu": lambda x: (x * ndtr(x), ndtr(x) + x * np.exp(-x * x / 2) / np.sqrt(2 * np.pi)),
    "silu": lambda x: (x * expit(x), expit(x) + x * expit(x) * expit(-x)),
    "tanh": lambda x: (np.tanh(x), 1 - np.tanh(x) ** 2),
    "sigmoid": lambda x: (expit(x), expit(x) * expit(-x)),
}


def conv1d(
    inputs,
    kernel,
    bias=None,
    *,
    strides=1,
    padding="valid",
    dilation_rate=1,
    groups=1,
    data_format="channels_last",
    activation=None,
    grad=None,
):
    """Returns the output or, given `grad`, that and the gradient to each array."""

    def turn(x):
        return np.swapaxes(x, 1, 2) if data_format == "channels_first" else x

    inputs, kernel = turn(np.float64(inputs)), np.float64(kernel)
    (batch, width, _), (taps, ins, filters) = inputs.shape, kernel.shape
    outs, span = filters // groups, (taps - 1) * dilation_rate + 1
    same = max(span - (width % strides or strides), 0)
    before, after = {"valid": (0, 0), "causal": (span - 1, 0), "same": (same // 2, -(-same // 2))}[
        padding
    ]
    padded = np.pad(inputs, [(0, 0), (before, after), (0, 0)])
    starts = np.arange(0, padded.shape[1] - span + 1, strides)
    pieces = [
        (
            k,
            starts + k * dilation_rate,
            slice(g * ins, (g + 1) * ins),
            slice(g * outs, (g + 1) * outs),
        )
        for k in range(taps)
        for g in range(groups)
    ]
    sums = np.zeros((batch, len(starts), filters)) + (0 if bias is None else np.float64(bias))
    for k, at, c, o in pieces:
        sums[..., o] += padded[:, at, c] @ kernel[k, :, o]
    output, slope = ACTIVATIONS[activation](sums)
    if grad is None:
        return turn(output)

    grad = turn(np.float64(grad)) * slope
    to_padded, to_kernel = np.zeros_like(padded), np.zeros_like(kernel)
    for k, at, c, o in pieces:
        to_padded[:, at, c] += grad[..., o] @ kernel[k, :, o].T
        to_kernel[k, :, o] = np.tensordot(padded[:, at, c], grad[..., o], [(0, 1), (0, 1)])
    to_bias = [] if bias is None else [grad.sum((0, 1))]
    return [turn(output), turn(to_padded[:, before : before + width]), to_kernel, *to_bias]


def conv1d_transpose(
    inputs,
    kernel,
    bias,
    *,
    strides=1,
    padding="valid",
    output_padding=None,
    dilation_rate=1,
    data_format="channels_last",
    activation=None,
    grad=None,
):
    """Returns a list of the output and, given `grad`, the gradient to each array."""

    def turn(x):
        return np.swapaxes(x, 1, 2) if data_format == "channels_first" else x

    inputs, kernel = turn(np.float64(inputs)), np.float64(kernel)
    (batch, width, _), (taps, filters, _) = inputs.shape, kernel.shape
    span = (taps - 1) * dilation_rate + 1
    last = {"valid": max(span, strides), "same": strides}[padding]
    if output_padding is not None:
        last = output_padding + {"valid": span, "same": span % 2}[padding]
    start = max(span - last, 0) // 2
    kept = slice(start, start + (width - 1) * strides + last)
    whole = np.zeros((batch, width * strides + span, filters))
    places = [np.arange(width) * strides + k * dilation_rate for k in range(taps)]
    for at, weights in zip(places, kernel, strict=True):
        whole[:, at] += inputs @ weights.T
    output, slope = ACTIVATIONS[activation](whole[:, kept] + np.float64(bias))
    if grad is None:
        return [turn(output)]
    to_whole = np.zeros_like(whole)
    to_whole[:, kept] = turn(np.float64(grad)) * slope
    to_inputs = sum(to_whole[:, at] @ weights for at, weights in zip(places, kernel, strict=True))
    to_kernel = np.stack([np.tensordot(to_whole[:, at], inputs, [(0, 1), (0, 1)]) for at in places])
    return [turn(output), turn(to_inputs), to_kernel, to_whole.sum((0, 1))]


def inner_product(inputs, kernel, bias=None, *, transpose_kernel=False, activation=None, grad=None):
    """Returns the output or, given `grad`, that and the gradient to each array."""
    inputs, kernel = np.float64(inputs), np.float64(kernel)
    kernel = np.moveaxis(kernel, 0, -1) if transpose_kernel else kernel
    sums = np.tensordot(inputs, kernel, kernel.ndim - 1) + (0 if bias is None else np.float64(bias))
    output, slope = ACTIVATIONS[activation](sums)
    if grad is None:
        return output
    grad, leading = np.float64(grad) * slope, tuple(range(sums.ndim - 1))
    to_kernel = np.tensordot(inputs, grad, [leading, leading])
    return [
        output,
        np.tensordot(grad, kernel, [-1, -1]),
        np.moveaxis(to_kernel, -1, 0) if transpose_kernel else to_kernel,
        *([] if bias is None else [grad.sum(leading)]),
    ]


def integer_sums(inputs, kernel, input_zero_point=0, kernel_zero_point=0, transpose_kernel=False):
    """Exact, since float64 holds every integer below 2^53."""
    inputs, kernel = np.float64(inputs) - input_zero_point, np.float64(kernel) - kernel_zero_point
    return inner_product(inputs, kernel, transpose_kernel=transpose_kernel).astype(np.int64)


def quantized_inner_product(
    inputs,
    kernel,
    bias=None,
    *,
    input_scale,
    kernel_scale,
    output_scale=1.0,
    output_zero_point=0,
    output_dtype="float32",
    activation=None,
    **options,
):
    """In float32, step by step. `input_scale` is one number, or has the shape of the rows."""
    scale = np.float32(input_scale)[..., None] * np.float32(kernel_scale)
    real = integer_sums(inputs, kernel, **options).astype(np.float32) * scale
    real = np.float32(ACTIVATIONS[activation](np.float64(real if bias is None else real + bias))[0])
    output = real / np.float32(output_scale) + np.float32(output_zero_point)
    if "int" in output_dtype:
        limits = np.iinfo(output_dtype)
        output = np.clip(np.rint(np.float64(output)), limits.min, limits.max)
    with np.errstate(over="ignore"):
        return output.astype(ml_dtypes.bfloat16 if output_dtype == "bfloat16" else output_dtype)

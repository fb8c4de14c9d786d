"""The transposed convolution in stock ops that TFLite has as builtins."""

import tensorflow as tf

from diffops.ops._tensors import Extent, extents, widen
from diffops.ops.conv1d.portable import pad_before


def output_width(width: Extent, span: Extent, stride: int, padding: str, extra: int) -> Extent:
    """`extra` is the output's padding, or -1."""
    if extra >= 0:
        last = extra + (span % 2 if padding == "same" else span)
    else:
        last = stride if padding == "same" else (stride + span + abs(stride - span)) // 2
    return (width - 1) * stride + last


def conv1d_transpose(
    inputs: tf.Tensor,
    kernel: tf.Tensor,
    biases: list[tf.Tensor],
    *,
    strides: int,
    padding: str,
    output_padding: int,
    dilation_rate: int,
    data_format: str,
) -> tf.Tensor:
    """Takes the inputs and attributes of the op Diffops>Conv1DTranspose, with no bias."""
    first = data_format == "channels_first"
    rows, kernel = widen(tf.transpose(inputs, [0, 2, 1]) if first else inputs), widen(kernel)
    (batch, width, _), (taps, outs, ins) = extents(rows, 3), extents(kernel, 3)
    span = (taps - 1) * dilation_rate + 1
    if dilation_rate > 1:  # TensorFlow has none on the CPU.
        spread = tf.pad(kernel[:, None], [[0, 0], [0, dilation_rate - 1], [0, 0], [0, 0]])
        kernel = tf.reshape(spread, [taps * dilation_rate, outs, ins])[:span]
    shape = [batch, output_width(width, span, strides, padding, output_padding), outs]
    # oneDNN's gradient may crash on one tap with a stride, so there zeros stand for the stride.
    if kernel.shape[0] in (1, None) and strides > 1:
        spaced = tf.pad(rows[:, :, None], [[0, 0], [0, 0], [0, strides - 1], [0, 0]])
        rows = tf.reshape(spaced, [batch, width * strides, ins])
        full = tf.nn.conv1d_transpose(
            rows, kernel, [batch, width * strides + span - 1, outs], 1, "VALID"
        )
        before = pad_before(shape[1], width, span - 1, strides, padding)
        sums = full[:, before : before + shape[1]]
    else:
        sums = tf.nn.conv1d_transpose(rows, kernel, shape, strides, padding.upper())
    return tf.cast(tf.transpose(sums, [0, 2, 1]) if first else sums, inputs.dtype)

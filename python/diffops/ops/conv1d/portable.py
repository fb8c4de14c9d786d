"""conv1d in stock ops that TFLite has as builtins."""

import tensorflow as tf

from diffops.ops._tensors import Extent, extents, widen
from diffops.ops.activation.portable import finish


def conv1d(
    inputs: tf.Tensor,
    kernel: tf.Tensor,
    biases: list[tf.Tensor],
    *,
    strides: int,
    padding: str,
    dilation_rate: int,
    groups: int,
    data_format: str,
    activation: str,
) -> tf.Tensor:
    first = data_format == "channels_first"
    rows, kernel = widen(tf.transpose(inputs, [0, 2, 1]) if first else inputs), widen(kernel)
    # On the CPU, TensorFlow's convolution has no gradient for groups or a dilation. It also refuses
    # an empty kernel.
    if groups == dilation_rate == 1 and kernel.shape.num_elements():
        sums = _convolve(rows, kernel, strides, padding)
    else:
        sums = _multiply_windows(rows, kernel, strides, padding, dilation_rate, groups)
    output = finish(sums, biases, activation, inputs.dtype)
    return tf.transpose(output, [0, 2, 1]) if first else output


def _convolve(inputs: tf.Tensor, kernel: tf.Tensor, stride: int, padding: str) -> tf.Tensor:
    batch, width, _ = extents(inputs, 3)
    # With the kernel's channels, since Conv2D would take a multiple of them for groups.
    rows = tf.reshape(inputs, [batch, width, kernel.shape[1]])
    # Conv2D leaves the kernel's gradient unwritten if its output is empty and its input is not, so
    # a causal sequence that may be empty gets a spare position.
    spare = padding == "causal" and not inputs.shape[1]
    if padding == "causal":
        rows = tf.pad(rows, [[0, 0], [kernel.shape[0] - 1, int(spare)], [0, 0]])
    output = tf.nn.convolution(rows, kernel, stride, "SAME" if padding == "same" else "VALID")
    return output[:, : (width + stride - 1) // stride] if spare else output


def _with_blank(inputs: tf.Tensor) -> tf.Tensor:
    return tf.pad(inputs, [[0, 0], [0, 1], [0, 0]])


def tap_positions(
    width: Extent, taps: Extent, stride: int, padding: str, dilation: int
) -> tf.Tensor:
    """`[outputs, taps]` positions in the input, with `width` for the padding."""
    reach = (taps - 1) * dilation
    count = (width - (reach if padding == "valid" else 0) + stride - 1) // stride
    before = reach if padding == "causal" else 0
    if padding == "same":
        before = tf.maximum((count - 1) * stride + reach + 1 - width, 0) // 2
    positions = tf.range(count)[:, None] * stride + tf.range(taps) * dilation - before
    return tf.where((positions >= 0) & (positions < width), positions, width)


def _multiply_windows(
    inputs: tf.Tensor, kernel: tf.Tensor, stride: int, padding: str, dilation: int, groups: int
) -> tf.Tensor:
    batch, width, _ = extents(inputs, 3)
    taps, ins, outs = extents(kernel, 3)
    positions = tap_positions(width, taps, stride, padding, dilation)
    count, _ = extents(positions, 2)
    # [batch, width + 1, groups, ins] -> [groups, batch, count * taps, ins]
    padded = tf.reshape(_with_blank(inputs), [batch, width + 1, groups, ins])
    windows = tf.gather(
        tf.transpose(padded, [2, 0, 1, 3]), tf.reshape(positions, [count * taps]), axis=2
    )
    sums = tf.matmul(
        tf.reshape(windows, [groups, batch * count, taps * ins]),
        tf.transpose(tf.reshape(kernel, [taps * ins, groups, outs // groups]), [1, 0, 2]),
    )
    return tf.reshape(tf.transpose(sums, [1, 0, 2]), [batch, count, outs])

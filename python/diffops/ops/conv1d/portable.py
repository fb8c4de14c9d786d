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
    # TensorFlow's convolutions refuse an empty kernel.
    if kernel.shape.num_elements():
        sums = _convolve(rows, kernel, strides, padding, dilation_rate, groups)
    else:
        sums = _multiply_windows(rows, kernel, strides, padding, dilation_rate, groups)
    output = finish(sums, biases, activation, inputs.dtype)
    return tf.transpose(output, [0, 2, 1]) if first else output


def _convolve(
    inputs: tf.Tensor, kernel: tf.Tensor, stride: int, padding: str, dilation: int, groups: int
) -> tf.Tensor:
    taps, ins, outs = kernel.shape
    if taps == 1 and stride > 1:  # oneDNN's gradient may crash on one tap with a stride.
        return _convolve(inputs[:, ::stride], kernel, 1, padding, 1, groups)
    batch, width, _ = extents(inputs, 3)
    # With the kernel's channels, since Conv2D would take a multiple of them for groups.
    shape = [batch, 1, width, ins * groups]
    rows = tf.expand_dims(inputs, 1) if inputs.shape.with_rank(3)[2] else tf.reshape(inputs, shape)
    # TensorFlow has no dilation beside a stride, so such outputs are picked afterwards.
    step, picked = (1, stride) if dilation > 1 else (stride, 1)
    reach, count = (taps - 1) * dilation, (width + stride - 1) // stride
    pads = padding == "causal" or (padding == "same" and picked > 1)
    # Conv2D leaves the kernel's gradient unwritten if its output is empty and its input is not, so
    # a padded sequence that may be empty gets a spare position.
    spare = pads and not inputs.shape.with_rank(3)[1]
    if pads:
        before = pad_before(width, count, reach, stride, padding)
        rows = tf.pad(rows, [[0, 0], [0, 0], [before, reach - before + int(spare)], [0, 0]])
    options = {"padding": "VALID" if pads else padding.upper(), "dilations": [1, dilation]}
    if groups > 1 and ins == 1:
        each = tf.reshape(kernel, [1, taps, groups, outs // groups])
        output = tf.nn.depthwise_conv2d(rows, each, [1, step, step, 1], **options)
    else:
        convolve = _convolve_groups if groups > 1 else tf.nn.convolution
        output = convolve(rows, kernel[None], [1, step], **options)
    output = tf.squeeze(output, 1)
    return output[:, : count * picked : picked] if spare or picked > 1 else output


# On the CPU, only XLA has the gradient of groups.
_convolve_groups = tf.function(tf.nn.convolution, jit_compile=True, autograph=False)


def pad_before(width: Extent, count: Extent, reach: Extent, stride: int, padding: str) -> Extent:
    if padding == "same":
        excess = (count - 1) * stride + reach + 1 - width
        return (excess + abs(excess)) // 4  # Half of it, if it is positive.
    return reach if padding == "causal" else 0


def _with_blank(inputs: tf.Tensor) -> tf.Tensor:
    return tf.pad(inputs, [[0, 0], [0, 1], [0, 0]])


def tap_positions(
    width: Extent, taps: Extent, stride: int, padding: str, dilation: int
) -> tf.Tensor:
    """`[outputs, taps]` positions in the input, with `width` for the padding."""
    reach = (taps - 1) * dilation
    count = (width - (reach if padding == "valid" else 0) + stride - 1) // stride
    before = pad_before(width, count, reach, stride, padding)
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

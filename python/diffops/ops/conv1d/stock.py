"""When `algorithm="auto"` leaves a convolution to TensorFlow's own op, and how it calls that."""

import functools

import tensorflow as tf

from diffops._library import BUILD_INFO
from diffops._tensorflow import is_compiling

_LARGEST = 2**29  # Our own op refuses more.


@functools.cache
def _has_our_tensor_cores() -> bool:
    """Whether conv1d's tensor-core kernels run on every visible GPU."""
    oldest = min(
        tf.config.experimental.get_device_details(gpu).get("compute_capability", (0, 0))
        for gpu in tf.config.get_visible_devices("GPU")
    )
    return oldest >= (8, 0) and any(
        int(arch.rstrip("af")) >= 80 for arch in BUILD_INFO["cuda_archs"]
    )


def _is_in_cpu_scope() -> bool:
    return "CPU" in tf.identity(tf.constant(0.0)).device.upper()


def _suits_tensorflow(dtype: tf.DType, channels: int, strides: int) -> bool:
    """`channels` is the lesser of the input's and the output's."""
    if (channels < 16 and strides < 32) or not tf.config.get_visible_devices("GPU"):
        return False
    if dtype == tf.float64 or not _has_our_tensor_cores():
        return channels >= 16
    if channels < 256 and strides < 32:
        return False
    rounded = dtype.size == 2 or tf.config.experimental.tensor_float_32_execution_enabled()
    # Outside XLA, TensorFlow's op pays for changes of layout and for a separate bias.
    return rounded and (is_compiling() or channels >= 1024 or strides >= 32)


def is_faster(
    inputs: tf.Tensor,
    kernel: tf.Tensor,
    biases: list[tf.Tensor],
    *,
    strides: int,
    padding: str,
    dilation_rate: int,
    groups: int,
    data_format: str,
) -> bool:
    """False for whatever may be a mistake, so that our own op explains it."""
    if (sizes := kernel.shape).rank != 3:
        return False
    taps, ins, outs = sizes.as_list()
    if None in (taps, ins, outs) or not _suits_tensorflow(inputs.dtype, min(ins, outs), strides):
        return False
    if inputs.shape.rank != 3:
        return False
    batch, width, channels = inputs.shape.as_list()
    if data_format == "channels_first":
        width, channels = channels, width
    span = (taps - 1) * dilation_rate + 1
    fits = padding != "valid" or (width is not None and width >= span)
    fits = fits and max(span, strides) <= _LARGEST
    sound = fits and channels == ins and all(bias.shape == [outs] for bias in biases)
    supported = groups == 1 and min(strides, dilation_rate) == 1 and (batch or 0) <= 65535
    has_work = taps * ins * outs > 0 and batch != 0 and width != 0
    return sound and supported and has_work and not _is_in_cpu_scope()


def convolve(
    inputs: tf.Tensor,
    kernel: tf.Tensor,
    biases: list[tf.Tensor],
    *,
    strides: int,
    padding: str,
    dilation_rate: int = 1,
    groups: int = 1,
    data_format: str = "channels_last",
) -> tf.Tensor:
    """Takes conv1d's options. TensorFlow's op finds `groups` from the kernel's shape."""
    first = data_format == "channels_first"
    if padding == "causal":
        before = [(kernel.shape[0] - 1) * dilation_rate, 0]
        inputs = tf.pad(inputs, [[0, 0], [0, 0], before] if first else [[0, 0], before, [0, 0]])
    output = tf.nn.convolution(
        inputs,
        kernel,
        strides,
        "SAME" if padding == "same" else "VALID",
        "NCW" if first else "NWC",
        dilation_rate,
    )
    # As Keras adds it. The gradient of tf.nn.bias_add is summed in bfloat16 itself on the GPU.
    for bias in biases:
        output += bias[:, None] if first else bias
    return output

"""Says where diffops's kernels are faster than stock Keras. docs/models.md lists the cases."""

import functools
import re
from pathlib import Path

import keras
import tensorflow as tf

from diffops._library import BUILD_INFO
from diffops._tensorflow import is_compiling
from diffops.layers._products import sides_of

# On the CPU, our kernels need so much to fill their vectors, or to repay packing the weights.
_LEAST_SIDE, _LEAST_CHANNELS, _LEAST_POSITIONS = 32, 8, 64
_FEW_NUMBERS = 2**12  # With fewer inputs the number of ops decides, and ours are fewer.
_WIDE_CHANNELS = 128  # Under XLA, cuDNN is as fast from here on.


@functools.cache
def _cpu_multiplies_bfloat16() -> bool:
    return bool(re.search(r"\b(avx512_|amx_)?bf16\b", Path("/proc/cpuinfo").read_text()))


@functools.cache
def _gpu_generation() -> int:
    """The first number of its compute capability, or 0 if there is no GPU."""
    gpus = tf.config.get_visible_devices("GPU")
    return (
        tf.config.experimental.get_device_details(gpus[0])["compute_capability"][0] if gpus else 0
    )


def has_kernels() -> bool:
    """A build for the CPU alone would take a model off the GPU."""
    return bool(BUILD_INFO["cuda_archs"]) or not _gpu_generation()


def _on_gpu(inputs: tf.Tensor) -> bool:
    """A graph's tensors name a device only inside a scope that chose one."""
    return bool(_gpu_generation()) and "CPU" not in inputs.device


def _stock_has_own_instructions(inputs: tf.Tensor) -> bool:
    return inputs.dtype == tf.bfloat16 and _cpu_multiplies_bfloat16()


def _has_tensor_cores(inputs: tf.Tensor) -> bool:
    """For these inputs, in diffops's kernels."""
    return _gpu_generation() >= 8 and inputs.dtype != tf.float64


def _is_tiny(inputs: tf.Tensor) -> bool:
    return inputs.shape.is_fully_defined() and inputs.shape.num_elements() < _FEW_NUMBERS


def _channels_and_width(layer: keras.Layer, inputs: tf.Tensor) -> tuple[int, int | None]:
    first, second = inputs.shape[-2:]
    return (first, second) if layer.data_format == "channels_first" else (second, first)


def wins_product(layer: keras.Layer, inputs: tf.Tensor) -> bool:
    if is_compiling():
        return False
    if _on_gpu(inputs):
        return _has_tensor_cores(inputs)
    is_wide = min(sides_of(layer)) >= _LEAST_SIDE
    return (is_wide or _is_tiny(inputs)) and not _stock_has_own_instructions(inputs)


def wins_convolution(layer: keras.Layer, inputs: tf.Tensor) -> bool:
    channels, width = _channels_and_width(layer, inputs)
    is_wide = min(channels or 0, layer.filters) >= _WIDE_CHANNELS
    if not _on_gpu(inputs):
        is_short = width is not None and width * (inputs.shape[0] or 1) < _LEAST_POSITIONS
        return not ((is_wide and is_short) or _stock_has_own_instructions(inputs))
    if is_wide and is_compiling() and isinstance(layer, keras.layers.Conv1D) and layer.groups == 1:
        return False
    return _has_tensor_cores(inputs) and layer.data_format == "channels_last"


def wins_depthwise(layer: keras.Layer, inputs: tf.Tensor) -> bool:
    channels, _ = _channels_and_width(layer, inputs)
    fills_vectors = layer.depth_multiplier == 1 and (channels or 0) >= _LEAST_CHANNELS
    return fills_vectors or _is_tiny(inputs) or is_compiling() or _on_gpu(inputs)


def wins_separable(layer: keras.Layer, inputs: tf.Tensor) -> bool:
    return wins_depthwise(layer, inputs) and wins_convolution(layer, inputs)

"""Says where diffops's kernels are faster than stock Keras. docs/models.md has the reasons."""

import functools
import re
from pathlib import Path

import keras
import tensorflow as tf

from diffops._tensorflow import is_compiling

# From these sizes on, our product repays the cost of its call.
_LEAST_CPU_WEIGHTS = 2**12
_WIDE_CHANNELS = 128  # cuDNN is as fast from here on.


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


def _on_gpu(inputs: tf.Tensor) -> bool:
    """A graph's tensors name a device only inside a scope that chose one."""
    return bool(_gpu_generation()) and "CPU" not in inputs.device


def _stock_has_own_instructions(inputs: tf.Tensor) -> bool:
    return inputs.dtype == tf.bfloat16 and _cpu_multiplies_bfloat16()


def always(layer: keras.Layer, inputs: tf.Tensor) -> bool:
    return True


def wins_product(layer: keras.Layer, inputs: tf.Tensor) -> bool:
    return not (_on_gpu(inputs) or is_compiling() or _stock_has_own_instructions(inputs))


def wins_convolution(layer: keras.Layer, inputs: tf.Tensor) -> bool:
    if getattr(layer, "groups", 1) > 1:
        return True
    if not _on_gpu(inputs):
        return not _stock_has_own_instructions(inputs)
    has_tensor_cores = _gpu_generation() >= 8 and inputs.dtype != tf.float64
    is_last = layer.data_format == "channels_last"
    return has_tensor_cores and is_last and min(inputs.shape[-1], layer.filters) < _WIDE_CHANNELS

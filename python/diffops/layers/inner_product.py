"""A drop-in Dense, in floating point and in int8."""

import json
from collections.abc import Callable, MutableMapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from diffops import _keras
from diffops.layers._biases import call_with_wide_bias
from diffops.layers._drop_ins import drop_lora_arguments, refuse_lora, without_lora
from diffops.layers._hosts import TensorFlowLayer
from diffops.layers._products import multiply, multiply_bytes
from diffops.ops._arguments import TensorLike


@keras.saving.register_keras_serializable(package="diffops")
class InnerProduct(TensorFlowLayer, keras.layers.Dense):
    """`keras.layers.Dense` on `diffops.inner_product`, with the same arguments, config and weights.

    `quantize("int8")`, on the layer or its model, gives it int8 weights with a scale for each
    output. Each row of inputs is then scaled on the fly, unless `calibrate` has fixed their range.
    It has no LoRA, and no other quantization mode.

    Input shape:
        `[..., D]`.

    Output shape:
        `[..., units]`.

    Examples:
        >>> layer = InnerProduct(32, activation="relu")
        >>> layer.build([None, 16])
        >>> layer.quantize("int8")
        >>> layer(tf.ones([8, 16])).shape, layer.kernel.dtype
        (TensorShape([8, 32]), 'int8')
    """

    def __init__(self, units: int, *args: Any, **kwargs: Any) -> None:
        drop_lora_arguments(kwargs)
        super().__init__(units, *args, **kwargs)
        if self.lora_rank is not None:
            refuse_lora("lora_rank")

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        if self.quantization_mode:
            config = getattr(self, "quantization_config", None)  # Keras 3.12 has none.
            self._require_plain_int8(self.quantization_mode, config)
        super().build(input_shape)
        if self.quantization_mode:
            self._add_input_range()

    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        if isinstance(inputs, tf.SparseTensor):
            return call_with_wide_bias(keras.layers.Dense.call, self, inputs)
        return self._on_values(multiply, inputs)

    def quantized_call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        if isinstance(inputs, tf.SparseTensor):
            inputs = tf.sparse.to_dense(tf.sparse.reorder(inputs))
        return self._on_values(multiply_bytes, inputs)

    def _on_values(self, compute: Callable[..., tf.Tensor], inputs: tf.Tensor) -> tf.Tensor:
        inputs = tf.cast(inputs, self.compute_dtype)
        if isinstance(inputs, tf.RaggedTensor):
            return inputs.with_flat_values(compute(self, inputs.flat_values))
        return compute(self, inputs)

    def quantize(
        self, mode: str | None = None, type_check: bool = True, config: Any = None
    ) -> None:
        """Replaces the kernel with int8 weights. `mode` must be `"int8"`."""
        self._require_plain_int8(getattr(config, "mode", mode), config)
        if type_check and type(self) is not InnerProduct:
            raise NotImplementedError(
                f"{type(self).__name__} may compute otherwise than InnerProduct. Pass "
                "type_check=False to quantize it all the same."
            )
        super().quantize("int8", type_check=False)
        with _keras.unlocked(self):
            self._add_input_range()

    def calibrate(self, samples: TensorLike | None) -> None:
        """Fixes the range of a quantized layer's inputs to that of `samples`.

        Inputs beyond it are clipped. None returns to a scale for each row.
        """
        if not (self.built and self.quantization_mode):
            raise ValueError('`calibrate` needs a quantized layer. Call `quantize("int8")` first.')
        if samples is None:
            self.input_range.assign([0, 0])
            return
        values = np.asarray(samples, np.float32)
        least, greatest = values.min(initial=0), values.max(initial=0)
        if not (np.isfinite([least, greatest]).all() and least < greatest):
            raise ValueError(
                f"`samples` must be finite and not all zero, got a range of {least} to {greatest}."
            )
        self.input_range.assign([least, greatest])

    def enable_lora(self, *args: Any, **kwargs: Any) -> None:
        refuse_lora("enable_lora")

    def get_config(self) -> dict[str, Any]:
        return without_lora(super().get_config())

    def save_own_variables(self, store: MutableMapping[str, Any]) -> None:
        super().save_own_variables(store)
        # Without a range, the file is the same as that of Keras's Dense.
        if self.built and self.quantization_mode and np.any(self.input_range):
            store["input_range"] = self.input_range

    def load_own_variables(self, store: MutableMapping[str, Any]) -> None:
        if self.built and self.quantization_mode:
            store = {"input_range": np.zeros(2), **{key: store[key] for key in list(store.keys())}}
            self.input_range.assign(store["input_range"])
        super().load_own_variables(store)

    def _add_input_range(self) -> None:
        self.input_range = self.add_weight(
            name="input_range",
            shape=[2],
            initializer="zeros",
            dtype="float32",
            trainable=False,
            autocast=False,
        )
        # Half precision would round the scales as coarsely as int8 rounds the weights.
        _keras.disable_autocast(self.kernel_scale)

    @staticmethod
    def _require_plain_int8(mode: str | None, config: Any) -> None:
        # `Model.quantize` passes over a layer that raises NotImplementedError, with a warning.
        if mode != "int8":
            raise NotImplementedError(
                f"InnerProduct's quantization `mode` must be 'int8', got {mode!r}."
            )
        if config is None:
            return
        if _quantizers_of(config) != _quantizers_of(type(config)()):
            raise NotImplementedError("InnerProduct takes no quantizers of its own in `config`.")


def _quantizers_of(config: Any) -> list[Any]:
    # Not `config.get_config()`: while a model loads, Keras adds objects' addresses to that.
    # Through JSON, since a saved config has lists in place of tuples.
    return [
        None if quantizer is None else (type(quantizer), json.dumps(quantizer.get_config()))
        for quantizer in (config.weight_quantizer, config.activation_quantizer)
    ]

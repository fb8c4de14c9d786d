"""The Dense layers inside the sampling layers."""

import functools
import json
import math
from collections.abc import MutableMapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from diffops import _keras
from diffops._library import kernels
from diffops._portable import is_portable
from diffops._tensorflow import is_compiling
from diffops.layers._biases import call_with_wide_bias
from diffops.layers._coordinates import CoordinateLayer

_MANY_ROWS = 4096


def _is_large_under_xla(inputs: tf.Tensor) -> bool:
    return is_compiling() and math.prod(size or 1 for size in inputs.shape[:-1]) >= _MANY_ROWS


def project_both(first: "Projection", second: "Projection", inputs: tf.Tensor) -> list[tf.Tensor]:
    """Both have a bias. On many rows, one product in the type of the first is faster."""
    needs_own_call = any(x.quantization_mode or x.activity_regularizer for x in (first, second))
    if needs_own_call or is_portable() or not _is_large_under_xla(inputs):
        return [first(inputs), second(inputs)]
    both = first(inputs, beside=[tf.convert_to_tensor(x) for x in (second.kernel, second.bias)])
    one, other = tf.split(both, [first.units, second.units], -1)
    return [one, tf.cast(other, second.compute_dtype)]


class Projection(keras.layers.Dense):
    """One that is `precise` computes positions, which quantizing would move by whole pixels.

    Its gradients need no more than `gradient_type`, that of the layers around it.
    """

    def __init__(
        self, *args: Any, precise: bool = False, gradient_type: str = "float32", **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.precise, self.gradient_type = precise, gradient_type

    def call(
        self, inputs: tf.Tensor, training: bool | None = None, beside: Sequence[tf.Tensor] = ()
    ) -> tf.Tensor:
        """`beside` is a kernel and a bias for more outputs, from `project_both`."""
        # On many rows, XLA would pad the inputs and add the bias in passes of their own. Without
        # XLA, a CPU would sum the bias's gradient in half precision.
        is_half = inputs.dtype.size == 2 and not is_compiling()
        if is_portable() or not (is_half or _is_large_under_xla(inputs)):
            return call_with_wide_bias(keras.layers.Dense.call, self, inputs)
        narrow = self.precise and self.gradient_type in ("float16", "bfloat16")
        weights = [tf.cast(x, inputs.dtype) for x in [self.kernel, self.bias][: 1 + self.use_bias]]
        for i, more in enumerate(beside):
            weights[i] = tf.concat([weights[i], tf.cast(more, inputs.dtype)], -1)
        kernel, *biases = weights
        return kernels.diffops_inner_product(
            inputs, kernel, biases, gradient_type=self.gradient_type if narrow else "same"
        )

    def quantized_call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        stock = functools.partial(keras.layers.Dense.quantized_call, training=training)
        return call_with_wide_bias(stock, self, inputs)

    def quantize(
        self, mode: str | None = None, type_check: bool = True, config: Any = None
    ) -> None:
        # `Model.quantize` passes over a layer that raises this.
        if self.precise:
            raise NotImplementedError(
                f"Layer {self.name} computes positions, so it stays as it is."
            )
        super().quantize(mode, type_check=False, config=config)

    def load_own_variables(self, store: MutableMapping[str, Any]) -> None:
        """Also takes int8 weights into a layer that is not quantized, as 0.1.0's files need."""
        if not self.quantization_mode and "0" in store and store["0"].dtype == np.int8:
            *weights, steps = (np.asarray(store[str(i)]) for i in range(2 + self.use_bias))
            store = {str(i): x for i, x in enumerate([weights[0] / steps, *weights[1:]])}
        super().load_own_variables(store)


class ProjectingLayer(CoordinateLayer):
    """Makes its projections when it is built, and keeps in its config how they are quantized."""

    def __init__(self, *, quantized: dict[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._quantized = json.dumps(quantized or {})  # As text, which Keras does not track.

    def _dense(
        self,
        name: str,
        inputs: int,
        units: int,
        initializer: str = "glorot_uniform",
        *,
        use_bias: bool = True,
        precise: bool = False,
    ) -> Projection:
        """Returns a built projection."""
        stored = json.loads(self._quantized).get(name, {})
        options = {"dtype": self._coordinate_dtype("float32") if precise else self.dtype_policy}
        options |= {key: keras.saving.deserialize_keras_object(x) for key, x in stored.items()}
        dense = Projection(
            units,
            use_bias=use_bias,
            kernel_initializer=initializer,
            precise=precise,
            gradient_type=self.compute_dtype,
            trainable=self.trainable,
            name=name,
            **options,
        )
        dense.build((None, inputs))
        return dense

    def get_config(self) -> dict[str, Any]:
        quantized = json.loads(self._quantized)
        for layer in _keras.inner_layers(self):
            if layer.quantization_mode:
                config = layer.get_config()
                keys = "dtype", "quantization_config"
                quantized[layer.name] = {key: config[key] for key in keys if config.get(key)}
        return super().get_config() | ({"quantized": quantized} if quantized else {})

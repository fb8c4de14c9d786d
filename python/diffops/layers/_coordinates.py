"""Keeps coordinates out of half precision, in which they would miss by whole pixels."""

from typing import Any

import keras
import tensorflow as tf

from diffops.layers._hosts import TensorFlowLayer
from diffops.ops._arguments import warn_if_coarse


class CoordinateLayer(TensorFlowLayer):
    """A layer that casts its own inputs, since some of them are coordinates."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self._warned_of_precision = False

    def _coordinates(self, name: str, values: tf.Tensor) -> tf.Tensor:
        """Returns `values` in float32, or in float64 if they or the layer are."""
        values = tf.convert_to_tensor(values)
        if not self._warned_of_precision and warn_if_coarse(f"Layer {self.name}", name, values):
            self._warned_of_precision = True
        return tf.cast(values, self._coordinate_dtype(values.dtype))

    def _coordinate_dtype(self, given: Any) -> str:
        wide = "float64" in (keras.backend.standardize_dtype(given), self.compute_dtype)
        return "float64" if wide else "float32"

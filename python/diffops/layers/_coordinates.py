"""Keeps coordinates out of half precision, in which they would miss by whole pixels."""

import warnings
from typing import Any

import keras
import tensorflow as tf

from diffops.layers._hosts import TensorFlowLayer


class CoordinateLayer(TensorFlowLayer):
    """A layer that casts its own inputs, since some of them are coordinates."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self._warned_of_precision = False

    def _coordinates(self, name: str, values: tf.Tensor) -> tf.Tensor:
        """Returns `values` in float32, or in float64 if they or the layer are."""
        values = tf.convert_to_tensor(values)
        if values.dtype in (tf.float16, tf.bfloat16) and not self._warned_of_precision:
            self._warned_of_precision = True
            warnings.warn(
                f"Layer {self.name} was given `{name}` in {values.dtype.name}, which is too coarse "
                "for positions. If mixed precision did that, pass autocast=False to the layers and "
                "models around it, and dtype='float32' to those that compute them.",
                stacklevel=2,
            )
        return tf.cast(values, self._coordinate_dtype(values.dtype))

    def _coordinate_dtype(self, given: Any) -> str:
        wide = "float64" in (keras.backend.standardize_dtype(given), self.compute_dtype)
        return "float64" if wide else "float32"

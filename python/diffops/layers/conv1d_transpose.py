"""A drop-in Conv1DTranspose."""

from typing import Any

import keras
import tensorflow as tf
from keras import ops

from diffops.layers._convolutions import convolve_transposed
from diffops.layers._masking import MaskedConvolution, pad_steps


@keras.saving.register_keras_serializable(package="diffops")
class Conv1DTranspose(MaskedConvolution, keras.layers.Conv1DTranspose):
    """`keras.layers.Conv1DTranspose` on `diffops.conv1d_transpose`, with its arguments and weights.

    With `masking=True`, masked steps read as zeros, and the mask is repeated for the outputs.

    Input shape:
        `[B, W, Cin]`, or `[B, Cin, W]` with `"channels_first"`.

    Output shape:
        `[B, Wout, filters]`, or `[B, filters, Wout]`.

    Examples:
        >>> Conv1DTranspose(8, 16, strides=8, padding="same")(tf.ones([2, 100, 16])).shape
        TensorShape([2, 800, 8])
    """

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return convolve_transposed(self, inputs)

    def _unit_of_length(self) -> int:
        return 1

    def _output_mask(self, mask: Any) -> Any:
        stride = self.strides[0]
        shape = self.compute_output_shape((1, 1, 1))
        spare = shape[2 if self.data_format == "channels_first" else 1] - stride
        repeated = ops.repeat(mask, stride, axis=-1)
        # A sequence has as many outputs that count as it would have without its padding.
        if spare < 0:
            return repeated[..., :spare] * repeated[..., -spare:]
        return pad_steps(repeated, 0, spare)

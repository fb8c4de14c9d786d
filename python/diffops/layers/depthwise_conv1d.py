"""Drop-ins for DepthwiseConv1D and SeparableConv1D."""

import inspect
from typing import Any

import keras
import tensorflow as tf

from diffops.layers._convolutions import convolve_depthwise, convolve_separably
from diffops.layers._masking import MaskedConvolution


class _MayBeCausal(MaskedConvolution):
    """Keras's layers refuse causal padding, which gives the shapes that `"same"` does."""

    _stock: type[keras.Layer]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        names = list(inspect.signature(self._stock.__init__).parameters)[1:]
        given = dict(**dict(zip(names, args, strict=False)), **kwargs)
        if is_causal := given.get("padding") == "causal":
            given["padding"] = "same"
        super().__init__(**given)
        if is_causal:
            self.padding = "causal"


@keras.saving.register_keras_serializable(package="diffops")
class DepthwiseConv1D(_MayBeCausal, keras.layers.DepthwiseConv1D):
    """`keras.layers.DepthwiseConv1D` on `diffops.conv1d`, with the same arguments and weights.

    It also takes `padding="causal"`, and `masking` as `Conv1D` does.

    Input shape:
        `[B, W, C]`, or `[B, C, W]` with `"channels_first"`.

    Output shape:
        `[B, Wout, C * depth_multiplier]`, or `[B, C * depth_multiplier, Wout]`.

    Examples:
        >>> DepthwiseConv1D(4, padding="causal", activation="silu")(tf.ones([8, 100, 16])).shape
        TensorShape([8, 100, 16])
    """

    _stock = keras.layers.DepthwiseConv1D

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return convolve_depthwise(self, inputs)


@keras.saving.register_keras_serializable(package="diffops")
class SeparableConv1D(_MayBeCausal, keras.layers.SeparableConv1D):
    """`keras.layers.SeparableConv1D` on `diffops.conv1d`, with the same arguments and weights.

    It also takes `padding="causal"`, and `masking` as `Conv1D` does.

    Input shape:
        `[B, W, Cin]`, or `[B, Cin, W]` with `"channels_first"`.

    Output shape:
        `[B, Wout, filters]`, or `[B, filters, Wout]`.

    Examples:
        >>> SeparableConv1D(32, 9, strides=2, padding="causal")(tf.ones([8, 100, 16])).shape
        TensorShape([8, 50, 32])
    """

    _stock = keras.layers.SeparableConv1D

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return convolve_separably(self, inputs)

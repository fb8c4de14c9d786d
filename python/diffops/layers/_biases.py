"""Has Keras's own code sum a bias's gradient in float32."""

from collections.abc import Callable

import keras
import tensorflow as tf


def call_with_wide_bias(
    call: Callable[[keras.Layer, tf.Tensor], tf.Tensor], layer: keras.Layer, inputs: tf.Tensor
) -> tf.Tensor:
    """Returns `call(layer, inputs)`, for a method of Keras's that ends by adding the bias.

    On a CPU, TensorFlow sums that gradient in bfloat16, where 256 + 1 is 256. It widens float16.
    """
    if layer.bias is None or layer.compute_dtype != "bfloat16":
        return call(layer, inputs)
    view = object.__new__(type(layer))  # Other threads may be calling the layer.
    vars(view).update(vars(layer), bias=tf.cast(layer.bias, tf.float32))
    return tf.cast(call(view, inputs), tf.bfloat16)

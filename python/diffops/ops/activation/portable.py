"""The activations in stock ops that TFLite has as builtins."""

import math
from collections.abc import Callable

import tensorflow as tf

from diffops.ops._tensors import widen

_ACTIVATIONS: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    "linear": lambda x: x,
    "relu": tf.nn.relu,
    # tf.nn.gelu rounds the constant to float32. TFLite has no Erfc, but knows this form as a whole.
    "gelu": lambda x: 0.5 * x * tf.math.erfc(-x * math.sqrt(0.5)),
    "silu": lambda x: x * tf.sigmoid(x),  # tf.nn.silu has a custom gradient, which export drops.
    "tanh": tf.tanh,
    "sigmoid": tf.sigmoid,
}


def activate(inputs: tf.Tensor, activation: str) -> tf.Tensor:
    return tf.cast(_ACTIVATIONS[activation](widen(inputs)), inputs.dtype)


def finish(sums: tf.Tensor, biases: list[tf.Tensor], activation: str, dtype: tf.DType) -> tf.Tensor:
    """Adds the bias to widened sums, applies the activation, and rounds to `dtype`."""
    for bias in biases:
        sums = tf.nn.bias_add(sums, widen(bias))  # Unlike `+`, it refuses a bias of one number.
    return tf.cast(activate(sums, activation), dtype)

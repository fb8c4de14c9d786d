"""An activation as an op of its own, and as the end of another op."""

from collections.abc import Callable

import tensorflow as tf

from diffops._library import kernels
from diffops._portable import is_portable
from diffops._tensorflow import is_recording
from diffops.ops._arguments import (
    require_choice,
)
from diffops.ops.activation import portable

ACTIVATIONS = ("relu", "gelu", "silu", "tanh", "sigmoid")
# The slopes of the others follow from their outputs.
NEED_THEIR_INPUT = ("gelu", "silu")


def to_activation(activation: str | None) -> str:
    """Checks the argument, and returns the op's attribute."""
    require_choice("activation", activation, (None, *ACTIVATIONS, "linear"))
    return activation or "linear"


def activate(inputs: tf.Tensor, activation: str) -> tf.Tensor:
    if activation == "linear":
        return inputs
    if is_portable():
        return portable.activate(inputs, activation)
    return kernels.diffops_activation(inputs, activation=activation)


def fuse(product: Callable[[str], tf.Tensor], activation: str) -> tf.Tensor:
    """Returns `product(activation)`.

    While a tape records, an activation whose gradient needs its input runs as an op of its own, so
    that the backward pass need not compute the product again.
    """
    if activation in NEED_THEIR_INPUT and is_recording():
        return activate(product("linear"), activation)
    return product(activation)

"""The activations' gradients, to any order."""

import math
from collections.abc import Callable

import tensorflow as tf

from diffops._library import kernels
from diffops.ops.activation.function import NEED_THEIR_INPUT


def _saved(op: tf.Operation, linear: Callable[[], tf.Tensor]) -> tf.Tensor:
    return linear() if op.get_attr("activation").decode() in NEED_THEIR_INPUT else op.outputs[0]


def has_activation(op: tf.Operation) -> bool:
    return op.get_attr("activation") != b"linear"


def grad_before_activation(
    op: tf.Operation, grad: tf.Tensor, linear: Callable[[], tf.Tensor]
) -> tf.Tensor:
    """Takes `grad` back through the op's activation. `linear` gives that activation's input."""
    if not has_activation(op):
        return grad
    return kernels.diffops_activation_grad(_saved(op, linear), grad, op.get_attr("activation"))


def grads_before_bias(
    op: tf.Operation, grad: tf.Tensor, linear: Callable[[], tf.Tensor]
) -> tuple[tf.Tensor, tf.Tensor]:
    """As `grad_before_activation`, with the gradient to a bias on the last axis, in one pass."""
    return kernels.diffops_bias_activation_grad(_saved(op, linear), grad, op.get_attr("activation"))


@tf.RegisterGradient("Diffops>Activation")
def _activation_gradient(op: tf.Operation, grad: tf.Tensor) -> tf.Tensor:
    return grad_before_activation(op, grad, lambda: op.inputs[0])


def _slope_of_slope(activation: str, saved: tf.Tensor) -> tf.Tensor:
    """The derivative of the slope by what it is computed from."""
    if activation == "gelu":
        return tf.exp(-0.5 * saved * saved) * (2 - saved * saved) / math.sqrt(2 * math.pi)
    if activation == "silu":
        gate = tf.sigmoid(saved)
        return gate * (1 - gate) * (2 + saved * (1 - 2 * gate))
    if activation == "tanh":
        return -2 * saved
    if activation == "sigmoid":
        return 1 - 2 * saved
    return tf.zeros_like(saved)


@tf.RegisterGradient("Diffops>ActivationGrad")
def _activation_grad_gradient(op: tf.Operation, upstream: tf.Tensor) -> list[tf.Tensor]:
    saved, grad = op.inputs
    activation = op.get_attr("activation").decode()
    wide = tf.float32 if saved.dtype.size == 2 else saved.dtype
    factors = tf.cast(upstream, wide) * tf.cast(grad, wide)
    return [
        tf.cast(factors * _slope_of_slope(activation, tf.cast(saved, wide)), saved.dtype),
        kernels.diffops_activation_grad(saved, upstream, activation=activation),
    ]


@tf.RegisterGradient("Diffops>BiasActivationGrad")
def _bias_activation_grad_gradient(
    op: tf.Operation, of_inputs: tf.Tensor, of_bias: tf.Tensor
) -> list[tf.Tensor]:
    return _activation_grad_gradient(op, of_inputs + of_bias)

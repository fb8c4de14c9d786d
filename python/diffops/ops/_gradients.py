"""What gradient functions share."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from diffops.ops._tensors import widen


def attributes_of(op: tf.Operation, *names: str) -> dict[str, Any]:
    return {name: op.get_attr(name) for name in names}


def sum_like(gradient: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    """Sums over the axes along which `value` was broadcast."""
    if value.shape.is_fully_defined() and gradient.shape == value.shape:
        return gradient
    shape = tf.shape(value)  # XLA cannot reshape to int64 sizes that depend on data.
    axes = tf.raw_ops.BroadcastGradientArgs(s0=shape, s1=tf.shape(gradient))[0]
    wide = tf.cast(gradient, tf.float64) if _sums_many(gradient.shape, value.shape) else gradient
    return tf.cast(tf.reshape(tf.reduce_sum(wide, axes), shape), gradient.dtype)


def _sums_many(whole: tf.TensorShape, shared: tf.TensorShape) -> bool:
    """Whether one value serves a batch that may be so large that a float32 sum would drift."""
    if not whole.rank or not shared.rank:
        return False
    return (shared.rank < whole.rank or shared[0] == 1) and (whole[0] is None or whole[0] > 2**14)


def with_batch_of(image: tf.Tensor, value: tf.Tensor, rank: int) -> tf.Tensor:
    """Broadcasts `value`, which has `rank` axes after its batch axis, to an image's batch."""
    if image.shape[:-3].is_fully_defined() and image.shape[:-3] == value.shape[:-rank]:
        return value
    return tf.broadcast_to(value, tf.concat([tf.shape(image)[:-3], tf.shape(value)[-rank:]], 0))


def refuse_gradients(function: str, *gradient_ops: str, prefix: str = "Diffops>") -> None:
    """Makes it an error to differentiate a function's gradient ops."""

    def refuse(op: tf.Operation, *grads: tf.Tensor) -> None:
        raise LookupError(f"diffops.{function} has no second-order or forward-mode derivative.")

    for name in gradient_ops:
        tf.RegisterGradient(prefix + name)(refuse)


def gradients_of_gradients(
    function: Callable[..., tf.Tensor],
    inputs: Sequence[tf.Tensor],
    grad: tf.Tensor,
    upstream: Sequence[tf.Tensor],
) -> list[tf.Tensor]:
    """Differentiates the op that takes `grad` back through `function` to its `inputs`.

    `upstream` has a gradient for each of that op's outputs. The result has one for each of `inputs`
    and then one for `grad`.
    """
    given = [*inputs, grad]
    # Copies, since a tape would not tell apart two arguments that are one tensor.
    wide = [tf.identity(widen(x)) for x in given]
    zero = tf.UnconnectedGradients.ZERO
    with tf.GradientTape() as outer:
        outer.watch(wide)
        with tf.GradientTape() as inner:
            inner.watch(wide[:-1])
            output = function(*wide[:-1])
        first = inner.gradient(output, wide[:-1], wide[-1], zero)
    second = outer.gradient(first, wide, [widen(tf.convert_to_tensor(x)) for x in upstream], zero)
    for found, x in zip(second, given, strict=True):
        found.set_shape(x.shape)
    return [tf.cast(found, x.dtype) for found, x in zip(second, given, strict=True)]

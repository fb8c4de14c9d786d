"""What gradient functions share."""

from typing import Any

import tensorflow as tf


def attributes_of(op: tf.Operation, *names: str) -> dict[str, Any]:
    return {name: op.get_attr(name) for name in names}


def is_wanted(op: tf.Operation, *indices: int) -> bool:
    """Whether any of these inputs needs a gradient. Only a tape knows; a graph prunes the rest."""
    skipped = getattr(op, "skip_input_indices", None) or ()
    return any(index not in skipped and index < len(op.inputs) for index in indices)


def sum_like(gradient: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    """Sums over the axes along which `value` was broadcast."""
    if value.shape.is_fully_defined() and gradient.shape == value.shape:
        return gradient
    shape = tf.shape(value, tf.int64)
    axes = tf.raw_ops.BroadcastGradientArgs(s0=shape, s1=tf.shape(gradient, tf.int64))[0]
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

"""Deformable attention's gradients, to any order.

Higher orders go through the portable form. So does forward mode, which TensorFlow derives from
them.
"""

from typing import Any

import tensorflow as tf

from diffops._library import kernels
from diffops.ops._gradients import (
    attributes_of,
    gradients_of_gradients,
)
from diffops.ops.deformable_attention import portable


def _options(op: tf.Operation) -> dict[str, Any]:
    return attributes_of(op, "softmax", "points_per_level", "sampling")


@tf.RegisterGradient("Diffops>DeformableAttention")
def _attention_gradient(op: tf.Operation, grad: tf.Tensor) -> list[tf.Tensor | None]:
    value, locations, weights = kernels.diffops_deformable_attention_grad(
        *op.inputs, grad, **_options(op)
    )
    return [value, None, locations, weights]


@tf.RegisterGradient("Diffops>DeformableAttentionGrad")
def _attention_grad_gradient(op: tf.Operation, *upstream: tf.Tensor) -> list[tf.Tensor | None]:
    value, level_shapes, locations, weights, grad = op.inputs
    options = _options(op)

    def attend(value: tf.Tensor, locations: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        return portable.deformable_attention(
            value, level_shapes, locations, weights, **options, round_once=True
        )

    inputs = [value, locations, weights]
    to_value, *to_others = gradients_of_gradients(attend, inputs, grad, upstream)
    return [to_value, None, *to_others]

"""The gradients of interpolation, and of its slopes."""

import tensorflow as tf

from diffops._library import kernels
from diffops._tensorflow import is_wanted
from diffops.ops._gradients import (
    refuse_gradients,
    sum_like,
    with_batch_of,
)


@tf.RegisterGradient("Diffops>Interpolate")
def _interpolate_gradient(op: tf.Operation, grad: tf.Tensor) -> list[tf.Tensor | None]:
    gradients: list[tf.Tensor | None] = [None] * len(op.inputs)
    if is_wanted(op, 0, 3):
        to_attributes, to_weights = kernels.diffops_interpolate_grad(
            *op.inputs[:4], grad, slopes=op.get_attr("slopes"), to_attributes=is_wanted(op, 0)
        )
        gradients[0] = to_attributes if is_wanted(op, 0) else None
        gradients[3] = sum_like(to_weights, op.inputs[3])
    if is_wanted(op, 4):
        face_ids = with_batch_of(grad, op.inputs[2], 2)
        gradients[4] = kernels.diffops_rasterise_background_grad(op.inputs[4], face_ids, grad)
    return gradients


@tf.RegisterGradient("Diffops>BarycentricSlopes")
def _slopes_gradient(op: tf.Operation, grad: tf.Tensor) -> list[tf.Tensor | None]:
    return [kernels.diffops_barycentric_slopes_grad(*op.inputs, grad), None, None]


refuse_gradients("render.interpolate", "InterpolateGrad", "BarycentricSlopesGrad")

"""The rasteriser's gradients."""

import tensorflow as tf

from diffops._library import kernels
from diffops._tensorflow import is_wanted
from diffops.ops._gradients import (
    refuse_gradients,
)


def _gradients(op: tf.Operation, face_ids: tf.Tensor, grad: tf.Tensor) -> list[tf.Tensor | None]:
    gradients: list[tf.Tensor | None] = [None] * 4
    if is_wanted(op, 0):
        gradients[0] = kernels.diffops_rasterise_background_grad(op.inputs[0], face_ids, grad)
    if is_wanted(op, 1, 2):
        gradients[1:3] = kernels.diffops_rasterise_mesh_grad(*op.inputs, face_ids, grad)
    return gradients


@tf.RegisterGradient("Diffops>Rasterise")
def _rasterise_gradient(op: tf.Operation, grad: tf.Tensor, _: tf.Tensor) -> list[tf.Tensor | None]:
    return _gradients(op, op.outputs[1], grad)


@tf.RegisterGradient("Rasterise")
def _dirt_gradient(op: tf.Operation, grad: tf.Tensor) -> list[tf.Tensor | None]:
    # This op has no output for the face ids, so they are found again.
    return _gradients(op, kernels.diffops_rasterise(*op.inputs).face_ids, grad)


@tf.RegisterGradient("Diffops>Antialias")
def _antialias_gradient(op: tf.Operation, grad: tf.Tensor, _: tf.Tensor) -> list[tf.Tensor | None]:
    gradients: list[tf.Tensor | None] = [None] * 4
    if is_wanted(op, 0):
        gradients[0] = kernels.diffops_antialias_background_grad(op.inputs[0], op.outputs[1], grad)
    if is_wanted(op, 1, 2):
        gradients[1:3] = kernels.diffops_antialias_grad(*op.inputs, grad)
    return gradients


refuse_gradients("rasterise", "RasteriseBackgroundGrad", "RasteriseMeshGrad")
refuse_gradients("rasterise", "AntialiasBackgroundGrad", "AntialiasGrad")
refuse_gradients("rasterise", "RasteriseGrad", prefix="")

"""The fragments' gradient."""

import tensorflow as tf

from diffops._library import kernels
from diffops.ops._gradients import (
    refuse_gradients,
    with_batch_of,
)


@tf.RegisterGradient("Diffops>Fragments")
def _fragments_gradient(
    op: tf.Operation, _: tf.Tensor, grad_barycentrics: tf.Tensor, grad_depth: tf.Tensor
) -> list[tf.Tensor | None]:
    face_ids, barycentrics, depth = op.outputs
    gradient = kernels.diffops_fragments_grad(
        *op.inputs[:2],
        face_ids,
        tf.zeros_like(barycentrics) if grad_barycentrics is None else grad_barycentrics,
        tf.zeros_like(depth) if grad_depth is None else grad_depth,
        [with_batch_of(barycentrics, x, 3) for x in op.inputs[3 + 2 * op.get_attr("layers") :]],
        edges=op.get_attr("edges"),
    )
    return [gradient] + [None] * (len(op.inputs) - 1)


refuse_gradients("render.fragments", "FragmentsGrad")

"""The fragments' gradient."""

from collections.abc import Sequence

import tensorflow as tf

from diffops._library import kernels
from diffops.ops._gradients import (
    refuse_gradients,
    with_batch_of,
)


@tf.RegisterGradient("Diffops>Fragments")
def _fragments_gradient(op: tf.Operation, *grads: tf.Tensor) -> list[tf.Tensor | None]:
    masks = op.inputs[3 + 2 * op.get_attr("layers") :]
    steps = [with_batch_of(op.outputs[1], x, 3) for x in masks]
    return _to_vertices(op, op.outputs[0], grads, steps, op.get_attr("edges"))


@tf.RegisterGradient("Diffops>SmoothFragments")
def _smooth_fragments_gradient(op: tf.Operation, *grads: tf.Tensor) -> list[tf.Tensor | None]:
    return _to_vertices(op, op.outputs[3], grads, [], edges=True)


def _to_vertices(
    op: tf.Operation,
    centre_ids: tf.Tensor,
    grads: Sequence[tf.Tensor | None],
    steps: list[tf.Tensor],
    edges: bool,
) -> list[tf.Tensor | None]:
    dense = [tf.zeros_like(op.outputs[i]) if grads[i] is None else grads[i] for i in (1, 2)]
    gradient = kernels.diffops_fragments_grad(
        *op.inputs[:2], centre_ids, *dense, steps, edges=edges
    )
    return [gradient] + [None] * (len(op.inputs) - 1)


tf.no_gradient("Diffops>Cull")
refuse_gradients("render.fragments", "FragmentsGrad")

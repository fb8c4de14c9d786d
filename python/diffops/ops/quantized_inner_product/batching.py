"""The int8 product under `tf.vectorized_map`, which may map its inputs and their scales."""

import tensorflow as tf

from diffops.ops._batching import Loop, Shared, batching_rule
from diffops.ops._einsum import (
    INPUTS,
    KERNEL,
    reshape,
)

_SCALE, _RANGE = 2, 1  # Among the inputs of each op.


@batching_rule("Diffops>QuantizedInnerProduct")
def _quantized_inner_product(loop: Loop) -> list[tf.Tensor]:
    kernel, *others = (loop.shared(i) for i in [KERNEL, *range(_SCALE + 1, len(loop.inputs))])
    inputs, scale = loop.stack(INPUTS), loop.inputs[_SCALE]
    if loop.varies("input_scale") or scale.shape.num_elements() != 1:
        rows = tf.reduce_prod(loop.shape(INPUTS)[: loop.rank(INPUTS) - loop.rank(KERNEL) + 1])
        scale = reshape(loop.stack(_SCALE), loop.length, tf.reduce_prod(loop.shape(_SCALE))[None])
        scale = tf.reshape(tf.broadcast_to(scale, tf.concat([loop.length, [rows]], 0)), [-1])
    return loop.call([inputs, kernel, scale, *others])


@batching_rule("Diffops>QuantizeRows")
def _quantize_rows(loop: Loop) -> list[tf.Tensor | Shared]:
    values, scales, zero_point = loop.call([loop.stack(INPUTS), loop.shared(_RANGE)])
    return [values, scales, Shared(zero_point)]  # It follows from the range alone.

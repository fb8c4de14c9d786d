"""The int8 product under `tf.vectorized_map`, which may map its inputs and their scales."""

import tensorflow as tf

from diffops.ops._batching import Loop, Shared, batching_rule
from diffops.ops._einsum import (
    INPUTS,
    KERNEL,
    reshape,
)


@batching_rule("Diffops>QuantizedInnerProduct")
def _quantized_inner_product(loop: Loop) -> list[tf.Tensor]:
    loop.require_fixed(*(name for name in loop.names if name not in ("inputs", "input_scale")))
    inputs, scale = loop.stack(INPUTS), loop.inputs[2]
    if loop.varies("input_scale") or scale.shape.num_elements() != 1:
        rows = tf.reduce_prod(loop.shape(INPUTS)[: loop.rank(INPUTS) - loop.rank(KERNEL) + 1])
        scale = reshape(loop.stack(2), loop.length, tf.reduce_prod(loop.shape(2))[None])
        scale = tf.reshape(tf.broadcast_to(scale, tf.concat([loop.length, [rows]], 0)), [-1])
    return loop.call([inputs, loop.inputs[KERNEL], scale, *loop.inputs[3:]])


@batching_rule("Diffops>QuantizeRows")
def _quantize_rows(loop: Loop) -> list[tf.Tensor | Shared]:
    loop.require_fixed("range")
    values, scales, zero_point = loop.call(loop.inputs)
    return [values, scales, Shared(zero_point)]  # It follows from the range alone.

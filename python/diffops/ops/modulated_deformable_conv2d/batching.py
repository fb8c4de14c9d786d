"""DCNv2 under `tf.vectorized_map`. Iterations with weights of their own become groups."""

import tensorflow as tf

from diffops._library import kernels
from diffops.ops._batching import Loop, batching_rule, fold
from diffops.ops._gradients import attributes_of


@batching_rule("Diffops>ModulatedDeformableConv2D", "Diffops>ModulatedDeformableConv2DGrad")
def _convolution(loop: Loop) -> list[tf.Tensor]:
    is_grad = loop.op.type.endswith("Grad")
    if not is_grad and not loop.varies("kernel", "bias"):
        return fold(loop)

    def side_by_side(index: int) -> tf.Tensor:
        rank, shape = loop.rank(index), loop.shape(index)
        moved = tf.transpose(loop.stack(index), [*range(1, rank), 0, rank])
        return tf.reshape(moved, tf.concat([shape[:-1], loop.length * shape[-1:]], 0))

    def apart(output: tf.Tensor) -> tf.Tensor:
        rank, shape = output.shape.rank, tf.shape(output, tf.int64)
        split = tf.reshape(
            output, tf.concat([shape[:-1], loop.length, shape[-1:] // loop.length], 0)
        )
        return tf.transpose(split, [rank - 1, *range(rank - 1), rank])

    inputs, end = list(map(side_by_side, range(len(loop.inputs)))), 3 + loop.op.get_attr("masks")
    options = attributes_of(loop.op, "strides", "padding", "dilation_rate") | {"groups": 0}
    shared = *inputs[:3], inputs[3:end]
    if is_grad:
        options |= attributes_of(loop.op, "to_images")
        outputs = kernels.diffops_modulated_deformable_conv2d_grad(*shared, inputs[end], **options)
    else:
        options |= attributes_of(loop.op, "activation")
        outputs = [kernels.diffops_modulated_deformable_conv2d(*shared, inputs[end:], **options)]
    return list(map(apart, outputs))

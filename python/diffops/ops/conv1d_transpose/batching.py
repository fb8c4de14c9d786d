"""conv1d_transpose under `tf.vectorized_map`, which may map its weights too."""

import tensorflow as tf

from diffops._library import kernels
from diffops.ops._batching import Loop, batching_rule, fold
from diffops.ops._gradients import attributes_of
from diffops.ops._tensors import extents
from diffops.ops.activation.function import activate
from diffops.ops.conv1d_transpose.portable import output_width


@batching_rule("Diffops>Conv1DTranspose")
def _conv1d_transpose(loop: Loop) -> list[tf.Tensor]:
    if not loop.varies("kernel", "bias"):
        return fold(loop)
    options = attributes_of(loop.op, "strides", "padding", "dilation_rate", "data_format")
    first = options["data_format"] == b"channels_first"

    def as_a_gradient(operands: list[tf.Tensor]) -> tf.Tensor:
        inputs, kernel, *biases = operands
        sizes, (taps, outs, _) = extents(inputs, 3), extents(kernel, 3)
        span, extra = (taps - 1) * options["dilation_rate"] + 1, loop.op.get_attr("output_padding")
        width = output_width(
            sizes[1 + first], span, options["strides"], options["padding"].decode(), extra
        )
        blank = tf.zeros([sizes[0], *[width, outs][:: -1 if first else 1]], inputs.dtype)
        sums = kernels.diffops_conv1d_input_grad(blank, kernel, inputs, **options)
        for bias in biases:
            sums += bias[:, None] if first else bias
        return activate(sums, loop.op.get_attr("activation").decode())

    return [tf.vectorized_map(as_a_gradient, [loop.stack(i) for i in range(len(loop.inputs))])]

"""conv1d under `tf.vectorized_map`, which may map its weights too."""

import tensorflow as tf

from diffops.ops._batching import Loop, batching_rule, fold
from diffops.ops._einsum import (
    INPUTS,
    KERNEL,
    LAST,
    add_bias_and_activate,
    contract,
    like_input,
    reshape,
    shape_of,
    view,
)
from diffops.ops.conv1d.portable import tap_positions


@batching_rule("Diffops>Conv1D", "Diffops>Conv1DInputGrad", "Diffops>Conv1DKernelGrad")
def _conv1d(loop: Loop) -> list[tf.Tensor]:
    kind = loop.op.type.removeprefix("Diffops>Conv1D")
    if kind != "KernelGrad" and not loop.varies("kernel", "bias"):
        return fold(loop)
    channels_first = loop.op.get_attr("data_format") == b"channels_first"
    swap = tf.linalg.matrix_transpose if channels_first else tf.identity
    for index in [INPUTS, LAST] if kind else [INPUTS]:
        loop.inputs[index] = swap(loop.inputs[index])
    batch, width, channels = tf.unstack(loop.shape(INPUTS), 3)
    taps, each, outputs = tf.unstack(loop.shape(KERNEL), 3)
    groups = tf.constant(loop.op.get_attr("groups"), tf.int64)
    stride, padding, dilation = map(loop.op.get_attr, ("strides", "padding", "dilation_rate"))
    positions = tap_positions(width, taps, stride, padding.decode(), dilation)
    count = shape_of(positions)[0]
    kernel = view(loop, KERNEL, [taps, each, groups, outputs // groups])
    if kind:
        grad = view(loop, LAST, [batch, count, groups, outputs // groups])
    if kind == "InputGrad":
        by_tap = tf.transpose(contract(loop, "bwgo,kcgo->wkbgc", grad, kernel), [1, 2, 0, 3, 4, 5])
        sums = tf.math.unsorted_segment_sum(by_tap, positions, width + 1)[:-1]
        return [swap(like_input(loop, INPUTS, tf.transpose(sums, [1, 2, 0, 3, 4])))]

    inputs, stacked = view(loop, INPUTS, [batch, width, groups, channels // groups])
    padded = tf.pad(inputs, [[0, 0]] * (1 + stacked) + [[0, 1], [0, 0], [0, 0]])
    windows = tf.gather(padded, positions, axis=1 + stacked), stacked
    if kind:
        to_kernel = like_input(loop, KERNEL, contract(loop, "bwkgc,bwgo->kcgo", windows, grad))
        return [to_kernel, reshape(contract(loop, "bwgo->go", grad), loop.length, outputs[None])]
    linear = contract(loop, "bwkgc,kcgo->bwgo", windows, kernel)
    output = add_bias_and_activate(
        loop, reshape(linear, loop.length, tf.stack([batch * count, outputs]))
    )
    return [swap(reshape(output, loop.length, tf.stack([batch, count, outputs])))]

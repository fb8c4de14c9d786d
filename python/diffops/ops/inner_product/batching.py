"""The inner product under `tf.vectorized_map`, which may map its weights too."""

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
    view,
)


@batching_rule(
    "Diffops>InnerProduct", "Diffops>InnerProductInputGrad", "Diffops>InnerProductKernelGrad"
)
def _inner_product(loop: Loop) -> list[tf.Tensor]:
    kind = loop.op.type.removeprefix("Diffops>InnerProduct")
    if kind != "KernelGrad" and not loop.varies("kernel", "bias"):
        return fold(loop)
    transposed = loop.op.get_attr("transpose_kernel")
    leading = loop.shape(INPUTS)[: loop.rank(INPUTS) - loop.rank(KERNEL) + 1]
    rows, outputs = tf.reduce_prod(leading), loop.shape(KERNEL)[0 if transposed else -1]
    depth = tf.reduce_prod(loop.shape(KERNEL)[1:] if transposed else loop.shape(KERNEL)[:-1])
    inputs, weights = view(loop, INPUTS, [rows, depth]), "od" if transposed else "do"
    kernel = view(loop, KERNEL, [outputs, depth] if transposed else [depth, outputs])
    if not kind:
        output = add_bias_and_activate(loop, contract(loop, f"rd,{weights}->ro", inputs, kernel))
        return [reshape(output, loop.length, leading, outputs[None])]
    grad = view(loop, LAST, [rows, outputs])
    if kind == "InputGrad":
        return [like_input(loop, INPUTS, contract(loop, f"ro,{weights}->rd", grad, kernel))]
    to_bias = contract(loop, "ro->o", grad)
    return [
        like_input(loop, KERNEL, contract(loop, f"rd,ro->{weights}", inputs, grad)),
        to_bias if loop.op.get_attr("sum_bias") else to_bias[:, :0],
    ]

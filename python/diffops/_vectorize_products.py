"""The rules of `_vectorize` for ops with weights.

Turns that share the weights fold into the batch. Where each turn has its own weights, or gets its
own gradient to them, the op becomes one `tf.einsum`.
"""

import tensorflow as tf
from tensorflow.python.ops.parallel_for import pfor

from diffops._library import kernels
from diffops._vectorize import Loop, fold, register
from diffops.ops._stock_products import tap_positions
from diffops.ops.activation import activate

_INPUTS, _KERNEL, _LAST = range(3)  # The last is the bias or the gradient to the output.


def _shape(tensor: tf.Tensor) -> tf.Tensor:
    return tf.shape(tensor, tf.int64)


def _reshape(tensor: tf.Tensor, *parts: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tensor, tf.concat(parts, 0))


def _contract(loop: Loop, axes: str, *operands: tuple[tf.Tensor, bool]) -> tf.Tensor:
    """`tf.einsum(axes)` of (tensor, is stacked) pairs. The result is stacked."""
    terms, result = axes.split("->")
    stacked = [is_stacked for _, is_stacked in operands]
    terms = ",".join("n" * x + term for x, term in zip(stacked, terms.split(","), strict=True))
    output = tf.einsum(f"{terms}->{'n' * any(stacked)}{result}", *(x for x, _ in operands))
    if any(stacked):
        return output
    return tf.broadcast_to(output, tf.concat([loop.length, _shape(output)], 0))


def _view(loop: Loop, index: int, sizes: list[tf.Tensor]) -> tuple[tf.Tensor, bool]:
    turns = [loop.length] * loop.stacked[index]
    return _reshape(loop.inputs[index], *turns, tf.stack(sizes)), loop.stacked[index]


def _like(loop: Loop, index: int, result: tf.Tensor) -> tf.Tensor:
    return _reshape(result, loop.length, loop.shape(index))


def _finish(loop: Loop, linear: tf.Tensor) -> tf.Tensor:
    """Adds the bias to `[turns, rows, outputs]`, and applies the activation."""
    if len(loop.inputs) > _LAST:
        linear += loop.inputs[_LAST][..., None, :]
    return activate(linear, loop.op.get_attr("activation").decode())


@register("Diffops>Activation", "Diffops>ActivationGrad")
def _elementwise(loop: Loop) -> list[tf.Tensor]:
    return loop.call([loop.stack(i) for i in range(len(loop.inputs))])


@register("Diffops>BiasActivationGrad")
def _bias_activation_grad(loop: Loop) -> list[tf.Tensor]:
    activation = loop.op.get_attr("activation")
    grad = kernels.diffops_activation_grad(loop.stack(0), loop.stack(1), activation)
    return [grad, tf.reduce_sum(grad, list(range(1, loop.rank(0))))]


@register("Diffops>InnerProduct", "Diffops>InnerProductInputGrad", "Diffops>InnerProductKernelGrad")
def _inner_product(loop: Loop) -> list[tf.Tensor]:
    kind = loop.op.type.removeprefix("Diffops>InnerProduct")
    if kind != "KernelGrad" and not loop.varies("kernel", "bias"):
        shared = ("kernel", "bias")
        return loop.call(
            [loop.inputs[i] if x in shared else loop.stack(i) for i, x in enumerate(loop.names)]
        )
    transposed = loop.op.get_attr("transpose_kernel")
    leading = loop.shape(_INPUTS)[: loop.rank(_INPUTS) - loop.rank(_KERNEL) + 1]
    rows, outputs = tf.reduce_prod(leading), loop.shape(_KERNEL)[0 if transposed else -1]
    depth = tf.reduce_prod(loop.shape(_KERNEL)[1:] if transposed else loop.shape(_KERNEL)[:-1])
    inputs, weights = _view(loop, _INPUTS, [rows, depth]), "od" if transposed else "do"
    kernel = _view(loop, _KERNEL, [outputs, depth] if transposed else [depth, outputs])
    if not kind:
        output = _finish(loop, _contract(loop, f"rd,{weights}->ro", inputs, kernel))
        return [_reshape(output, loop.length, leading, outputs[None])]
    grad = _view(loop, _LAST, [rows, outputs])
    if kind == "InputGrad":
        return [_like(loop, _INPUTS, _contract(loop, f"ro,{weights}->rd", grad, kernel))]
    to_bias = _contract(loop, "ro->o", grad)
    return [
        _like(loop, _KERNEL, _contract(loop, f"rd,ro->{weights}", inputs, grad)),
        to_bias if loop.op.get_attr("sum_bias") else to_bias[:, :0],
    ]


@register("Diffops>Conv1D", "Diffops>Conv1DInputGrad", "Diffops>Conv1DKernelGrad")
def _conv1d(loop: Loop) -> list[tf.Tensor]:
    kind = loop.op.type.removeprefix("Diffops>Conv1D")
    if kind != "KernelGrad" and not loop.varies("kernel", "bias"):
        return fold(loop, "kernel", "bias")
    channels_first = loop.op.get_attr("data_format") == b"channels_first"
    swap = tf.linalg.matrix_transpose if channels_first else tf.identity
    for index in [_INPUTS, _LAST] if kind else [_INPUTS]:
        loop.inputs[index] = swap(loop.inputs[index])
    batch, width, channels = tf.unstack(loop.shape(_INPUTS), 3)
    taps, each, outputs = tf.unstack(loop.shape(_KERNEL), 3)
    groups = tf.constant(loop.op.get_attr("groups"), tf.int64)
    stride, padding, dilation = map(loop.op.get_attr, ("strides", "padding", "dilation_rate"))
    positions = tap_positions(width, taps, stride, padding.decode(), dilation)
    count = _shape(positions)[0]
    kernel = _view(loop, _KERNEL, [taps, each, groups, outputs // groups])
    if kind:
        grad = _view(loop, _LAST, [batch, count, groups, outputs // groups])
    if kind == "InputGrad":
        by_tap = tf.transpose(_contract(loop, "bwgo,kcgo->wkbgc", grad, kernel), [1, 2, 0, 3, 4, 5])
        sums = tf.math.unsorted_segment_sum(by_tap, positions, width + 1)[:-1]
        return [swap(_like(loop, _INPUTS, tf.transpose(sums, [1, 2, 0, 3, 4])))]

    inputs, stacked = _view(loop, _INPUTS, [batch, width, groups, channels // groups])
    padded = tf.pad(inputs, [[0, 0]] * (1 + stacked) + [[0, 1], [0, 0], [0, 0]])
    windows = tf.gather(padded, positions, axis=1 + stacked), stacked
    if kind:
        to_kernel = _like(loop, _KERNEL, _contract(loop, "bwkgc,bwgo->kcgo", windows, grad))
        return [to_kernel, _reshape(_contract(loop, "bwgo->go", grad), loop.length, outputs[None])]
    linear = _contract(loop, "bwkgc,kcgo->bwgo", windows, kernel)
    output = _finish(loop, _reshape(linear, loop.length, tf.stack([batch * count, outputs])))
    return [swap(_reshape(output, loop.length, tf.stack([batch, count, outputs])))]


@register("Diffops>QuantizedInnerProduct")
def _quantized_inner_product(loop: Loop) -> list[tf.Tensor]:
    loop.require_fixed(*(name for name in loop.names if name not in ("inputs", "input_scale")))
    inputs, scale = loop.stack(_INPUTS), loop.inputs[2]
    if loop.varies("input_scale") or scale.shape.num_elements() != 1:
        rows = tf.reduce_prod(loop.shape(_INPUTS)[: loop.rank(_INPUTS) - loop.rank(_KERNEL) + 1])
        scale = _reshape(loop.stack(2), loop.length, tf.reduce_prod(loop.shape(2))[None])
        scale = tf.reshape(tf.broadcast_to(scale, tf.concat([loop.length, [rows]], 0)), [-1])
    return loop.call([inputs, loop.inputs[_KERNEL], scale, *loop.inputs[3:]])


@pfor.RegisterPFor("Diffops>QuantizeRows")
def _quantize_rows(given: object) -> list[pfor.WrappedTensor]:
    loop = Loop(given)
    loop.require_fixed("range")
    return list(map(pfor.wrap, loop.call(loop.inputs), [True, True, False]))

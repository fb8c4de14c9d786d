"""What Dense and EinsumDense compute, on our kernels. The layer may be Keras's own."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, cast

import keras
import tensorflow as tf

from diffops import _keras
from diffops.layers._drop_ins import split_activation
from diffops.ops._tensors import extents
from diffops.ops.inner_product import inner_product
from diffops.ops.quantized_inner_product.of_floats import quantize_and_multiply

# Takes the inputs, the kernel, the bias and the fused activation.
_Product = Callable[[tf.Tensor, tf.Tensor, tf.Tensor | None, str | None], tf.Tensor]


class Contraction(NamedTuple):
    """The inputs' last axes meet this many of the kernel's: its first ones, or its last."""

    axes: int
    transposed: bool


@functools.cache
def _parse(equation: str) -> Contraction | None:
    operands, _, output = equation.replace("...", "*").partition("->")
    left, _, right = operands.partition(",")
    shared = "".join(axis for axis in left if axis in right)
    own = "".join(axis for axis in right if axis not in left)
    is_plain = shared and left.endswith(shared) and output == left.removesuffix(shared) + own
    if not is_plain or "*" in right or len(set(left + own)) < len(left + own):
        return None
    if right in (shared + own, own + shared):
        return Contraction(len(shared), right != shared + own)
    return None


def _equation_of(layer: keras.Layer) -> str:
    return getattr(layer, "equation", "...a,ab->...b")


def is_plain_product(layer: keras.Layer) -> bool:
    """The other functions here need that."""
    return _parse(_equation_of(layer)) is not None


def contraction_of(layer: keras.Layer) -> Contraction:
    return cast(Contraction, _parse(_equation_of(layer)))


def _split_kernel_axes(layer: keras.Layer) -> tuple[list[int], list[int]]:
    """The sizes of those that meet the inputs, and of the outputs'."""
    (axes, transposed), sizes = contraction_of(layer), list(_keras.stored_kernel(layer).shape)
    return (sizes[-axes:], sizes[:-axes]) if transposed else (sizes[:axes], sizes[axes:])


def sides_of(layer: keras.Layer) -> list[int]:
    """The depth of its product, and the number of outputs."""
    return [math.prod(sizes) for sizes in _split_kernel_axes(layer)]


def _apply(
    layer: keras.Layer,
    inputs: tf.Tensor,
    kernel: tf.Tensor,
    product: _Product,
    addend: tf.Tensor | None = None,
) -> tf.Tensor:
    ins, outs = _split_kernel_axes(layer)
    if len(ins) != 1 or len(outs) != 1:
        matrix = sides_of(layer)
        inputs = tf.reshape(inputs, [*extents(inputs)[: -len(ins)], matrix[0]])
        kernel = tf.reshape(kernel, matrix[::-1] if contraction_of(layer).transposed else matrix)
    bias = None if layer.bias is None else tf.convert_to_tensor(layer.bias)
    if addend is None and (bias is None or list(bias.shape) == outs):
        fused, unfused = split_activation(layer.activation)
        flat = bias if bias is None or len(outs) == 1 else tf.reshape(bias, [-1])
        output, addends = product(inputs, kernel, flat, fused), []
    else:
        unfused = layer.activation
        output, addends = product(inputs, kernel, None, None), [addend, bias]
    if len(outs) != 1:
        output = tf.reshape(output, [*extents(output)[:-1], *outs])
    for term in addends:
        output = output if term is None else output + tf.cast(term, output.dtype)
    return unfused(output)


def multiply(layer: keras.Layer, inputs: tf.Tensor) -> tf.Tensor:
    transposed = contraction_of(layer).transposed

    def product(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, fused: str | None) -> tf.Tensor:
        return inner_product(x, kernel, bias, transpose_kernel=transposed, activation=fused)

    return _apply(layer, inputs, layer.kernel, product)


def multiply_bytes(layer: keras.Layer, inputs: tf.Tensor) -> tf.Tensor:
    """For a layer that is quantized to int8, and whose kernel is not transposed."""

    def product(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, fused: str | None) -> tf.Tensor:
        # Keras keeps the steps in one unit.
        scale = 1 / tf.reshape(tf.cast(layer.kernel_scale, tf.float32), [-1])
        bias = None if bias is None else tf.cast(bias, tf.float32)
        limits = getattr(layer, "input_range", (0.0, 0.0))
        return quantize_and_multiply(x, limits, kernel, scale, bias, fused)

    lora = None
    if layer.lora_enabled:
        narrow = keras.ops.einsum(_equation_of(layer), inputs, layer.lora_kernel_a)
        lora = keras.ops.matmul(narrow, layer.lora_kernel_b) * (layer.lora_alpha / layer.lora_rank)
    return _apply(layer, inputs, _keras.stored_kernel(layer), product, lora)

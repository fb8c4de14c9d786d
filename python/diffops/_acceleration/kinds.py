"""The kinds of Keras layer that diffops can compute, and what stands in the way."""

from collections.abc import Callable
from typing import NamedTuple

import keras
import tensorflow as tf

from diffops import _keras, layers
from diffops._acceleration import choice
from diffops.layers import _convolutions, _products
from diffops.layers._hosts import TensorFlowLayer
from diffops.ops._arguments import FLOATS


class Kind(NamedTuple):
    stock: type[keras.Layer]
    ours: type[keras.Layer]
    compute: Callable[[keras.Layer, tf.Tensor], tf.Tensor]
    wins: Callable[[keras.Layer, tf.Tensor], bool]


_stock = keras.layers
KINDS = (
    Kind(_stock.Dense, layers.InnerProduct, _products.multiply, choice.wins_product),
    Kind(_stock.EinsumDense, layers.InnerProduct, _products.multiply, choice.wins_product),
    Kind(_stock.Conv1D, layers.Conv1D, _convolutions.convolve, choice.wins_convolution),
    Kind(
        _stock.DepthwiseConv1D,
        layers.DepthwiseConv1D,
        _convolutions.convolve_depthwise,
        choice.wins_depthwise,
    ),
    Kind(
        _stock.SeparableConv1D,
        layers.SeparableConv1D,
        _convolutions.convolve_separably,
        choice.wins_separable,
    ),
    Kind(
        _stock.Conv1DTranspose,
        layers.Conv1DTranspose,
        _convolutions.convolve_transposed,
        choice.wins_convolution,
    ),
)


def kind_of(layer: keras.Layer) -> Kind | None:
    return next((kind for kind in KINDS if isinstance(layer, kind.stock)), None)


def is_ours(layer: keras.Layer) -> bool:
    return isinstance(layer, TensorFlowLayer)


def obstacle(layer: keras.Layer, kind: Kind) -> str | None:
    """Why our kernels cannot do the work of one of Keras's layers."""
    if _keras.overrides_computation(layer, kind.stock):
        return f"{type(layer).__name__} is a subclass, which may compute otherwise"
    if layer.compute_dtype not in [dtype.name for dtype in FLOATS]:
        return f"it computes in {layer.compute_dtype}"
    if kind.ours is layers.InnerProduct and not _products.is_plain_product(layer):
        return f"its equation {layer.equation} is no plain product"
    return obstacle_to_bytes(layer) if layer.quantization_mode else None


def obstacle_to_bytes(layer: keras.Layer) -> str | None:
    """The same, for what only a quantized layer has."""
    if layer.quantization_mode != "int8":
        return f"it is quantized to {layer.quantization_mode}"
    if _products.contraction_of(layer).transposed:
        return "its int8 kernel is transposed"
    if not layer.built:
        return None
    quantizer = layer.inputs_quantizer
    if type(quantizer) is not keras.quantizers.AbsMaxQuantizer or (
        tuple(quantizer.value_range),
        quantizer.output_dtype,
    ) != ((-127, 127), "int8"):
        return "its inputs are not quantized in the default way"
    return None

"""What each layer of the Conv1D family computes, on our kernels. The layer may be Keras's own."""

from typing import Any

import keras
import tensorflow as tf

from diffops.layers._drop_ins import split_activation
from diffops.ops._tensors import extents
from diffops.ops.conv1d import conv1d
from diffops.ops.conv1d_transpose import conv1d_transpose


def _window(layer: keras.Layer) -> dict[str, Any]:
    names = "strides", "padding", "dilation_rate", "data_format"
    return {name: getattr(layer, name) for name in names}


def _each_channel(
    layer: keras.Layer, inputs: tf.Tensor, kernel: tf.Tensor, **epilogue: Any
) -> tf.Tensor:
    taps, channels, multiplier = kernel.shape
    grouped = tf.reshape(kernel, [taps, 1, channels * multiplier])
    return conv1d(inputs, grouped, groups=channels, **_window(layer), **epilogue)


def convolve(layer: keras.Layer, inputs: tf.Tensor) -> tf.Tensor:
    fused, unfused = split_activation(layer.activation)
    batch = extents(inputs)[:-2] if inputs.shape.rank > 3 else None
    output = conv1d(
        tf.reshape(inputs, [-1, *extents(inputs)[-2:]]) if batch else inputs,
        layer.kernel,
        layer.bias,
        groups=layer.groups,
        activation=fused,
        algorithm=getattr(layer, "algorithm", "auto"),
        **_window(layer),
    )
    return unfused(tf.reshape(output, [*batch, *extents(output)[1:]]) if batch else output)


def convolve_depthwise(layer: keras.Layer, inputs: tf.Tensor) -> tf.Tensor:
    fused, unfused = split_activation(layer.activation)
    return unfused(_each_channel(layer, inputs, layer.kernel, bias=layer.bias, activation=fused))


def convolve_separably(layer: keras.Layer, inputs: tf.Tensor) -> tf.Tensor:
    fused, unfused = split_activation(layer.activation)
    spread = _each_channel(layer, inputs, layer.depthwise_kernel)
    weights = layer.pointwise_kernel, layer.bias
    return unfused(conv1d(spread, *weights, data_format=layer.data_format, activation=fused))


def convolve_transposed(layer: keras.Layer, inputs: tf.Tensor) -> tf.Tensor:
    fused, unfused = split_activation(layer.activation)
    options = {"output_padding": layer.output_padding, "activation": fused, **_window(layer)}
    return unfused(conv1d_transpose(inputs, layer.kernel, layer.bias, **options))

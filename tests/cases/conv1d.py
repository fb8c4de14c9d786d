"""conv1d and its layer."""

from functools import partial

import numpy as np
import tensorflow as tf

import diffops
from diffops import layers
from tests.cases._common import (
    Case,
    LayerCase,
    layer_case,
    normal,
)


def _conv1d(draw, **fixed):
    groups, each = draw(2, 1, 5), draw(1, 3, 16, 40)
    options = {
        "padding": draw("causal", "same", "valid"),
        "strides": draw(1, 2, 3),
        "dilation_rate": draw(1, 2),
        "data_format": draw("channels_last", "channels_first"),
        "activation": draw("tanh", None, "relu", "gelu"),
        "algorithm": draw("direct", "winograd"),
    } | fixed
    taps = draw(3, 1, 7, 26)
    inputs = draw.normal(draw(2, 1, 9), 2 * taps + draw(-1, 30, 150), groups * each)
    if options["data_format"] == "channels_first":
        inputs = np.swapaxes(inputs, 1, 2)
    outputs = groups * draw(1, 5, 32)
    weights = draw.normal(taps, each, outputs, scale=0.5), draw.normal(outputs)
    return partial(diffops.conv1d, groups=groups, **options), [inputs, *weights]


def _conv1d_layer(draw):
    layer = layers.Conv1D(2, 3, padding="same", activation="gelu", dtype="float64")
    return layer_case(layer, draw, [draw.normal(2, 4, 2)])


def _depthwise(draw):
    channels, taps = draw(2, 5, 8, 132), draw(3, 4, 7, 31)
    options = {"padding": draw("causal", "same", "valid"), "dilation_rate": draw(1, 1, 2)}
    inputs = draw.normal(draw(2, 1, 9), 2 * taps + draw(-1, 30, 150), channels)
    weights = draw.normal(taps, 1, channels, scale=0.5), draw.normal(channels)
    function = partial(diffops.conv1d, groups=channels, activation=draw("silu", None), **options)
    return function, [inputs, *weights]


def _separable_layer(draw):
    layer = layers.SeparableConv1D(2, 2, padding="causal", activation="tanh", dtype="float64")
    return layer_case(layer, draw, [draw.normal(2, 4, 2)])


def _depthwise_layer(draw):
    layer = layers.DepthwiseConv1D(2, 2, "same", 2, masking=True, dtype="float64")
    return layer_case(layer, draw, [draw.normal(2, 3, 2)])


def _huge(rng):
    kernel = normal(rng, 3, 16, 16)
    function = partial(diffops.conv1d, kernel=kernel, padding="same", algorithm="direct")
    return function, [normal(rng, 2, 2**16, 16)]


def _too_large():
    return diffops.conv1d(tf.zeros([1, 2**20, 1]), tf.zeros([1, 1, 2**20]), algorithm="direct")


CASES = {
    "conv1d": Case(_conv1d),
    "strided conv1d": Case(
        partial(_conv1d, strides=2, dilation_rate=2, padding="same", data_format="channels_first")
    ),
    "depthwise conv1d": Case(_depthwise),
    "Conv1D": LayerCase(_conv1d_layer),
    "DepthwiseConv1D": LayerCase(_depthwise_layer),
    "SeparableConv1D": LayerCase(_separable_layer),
}
TOO_LARGE = {"conv1d": _too_large}
HUGE = {"conv1d": _huge}

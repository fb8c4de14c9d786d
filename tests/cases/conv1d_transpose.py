"""conv1d_transpose and its layer."""

from functools import partial

import numpy as np
import tensorflow as tf

import diffops
from diffops import layers
from tests.cases._common import Case, LayerCase, layer_case, normal


def _transpose(draw):
    options = {
        "padding": draw("same", "valid"),
        "strides": draw(2, 1, 8),
        "dilation_rate": draw(1, 1, 2),
        "data_format": draw("channels_last", "channels_first"),
        "activation": draw("tanh", None, "gelu"),
    }
    ins, outs = draw(3, 1, 16, 40), draw(2, 1, 5, 32)
    inputs = draw.normal(draw(2, 1, 9), draw(3, 1, 70), ins)
    if options["data_format"] == "channels_first":
        inputs = np.swapaxes(inputs, 1, 2)
    weights = draw.normal(draw(3, 1, 16), outs, ins, scale=0.5), draw.normal(outs)
    return partial(diffops.conv1d_transpose, **options), [inputs, *weights]


def _layer(draw):
    layer = layers.Conv1DTranspose(2, 3, 2, activation="gelu", dtype="float64")
    return layer_case(layer, draw, [draw.normal(2, 3, 2)])


def _huge(rng):
    kernel = normal(rng, 4, 16, 16)
    function = partial(diffops.conv1d_transpose, kernel=kernel, strides=2, padding="same")
    return function, [normal(rng, 2, 2**15, 16)]


def _too_large():
    return diffops.conv1d_transpose(tf.zeros([1, 2**20, 1]), tf.zeros([1, 2**20, 1]))


CASES = {"conv1d_transpose": Case(_transpose), "Conv1DTranspose": LayerCase(_layer)}
TOO_LARGE = {"conv1d_transpose": _too_large}
HUGE = {"conv1d_transpose": _huge}

"""The int8 product, and the layer that calls it."""

from functools import partial

import numpy as np
import tensorflow as tf

import diffops
from diffops import layers
from tests.cases._common import (
    Case,
)


def _quantized(draw):
    rows, depth, outputs = draw(4, 1, 200), draw(5, 64, 300), draw(3, 64, 130)
    kernel = draw.rng.integers(-128, 128, (depth, outputs), np.int8)
    options = {"output_dtype": draw("float32", "int8", "int32"), "input_zero_point": draw(3, 0)}
    options["transpose_kernel"] = transposed = draw(False, True)

    def function(inputs, scale):
        narrow = tf.cast(tf.clip_by_value(30 * inputs, -128, 127), tf.int8)
        weights = kernel.T if transposed else kernel
        output = diffops.quantized_inner_product(
            narrow, weights, input_scale=tf.exp(scale), kernel_scale=0.001, **options
        )
        return tf.cast(output, tf.float32)

    return function, [draw.normal(rows, depth), draw.normal(rows)]


def _quantized_layer(draw):
    layer, inputs = layers.InnerProduct(draw(3, 40)), draw.normal(2, draw(2, 90), draw(5, 64))
    layer.build(inputs.shape)
    layer.quantize("int8")
    return layer, [inputs]


def _huge(rng):
    inputs, kernel = (rng.integers(-128, 128, x, np.int8) for x in [(2, 2**15, 32), (32, 32)])
    options = {"input_scale": 0.1, "kernel_scale": 0.01, "output_dtype": "int8"}
    return partial(diffops.quantized_inner_product, kernel=kernel, **options), [inputs]


CASES = {
    "quantized": Case(_quantized, order=0, dtypes=("float32",)),
    "quantized layer": Case(_quantized_layer, order=0, dtypes=("float32",)),
}
HUGE = {"quantized": _huge}

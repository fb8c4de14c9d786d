"""The floating-point inner product and its layer."""

from functools import partial

import tensorflow as tf

import diffops
from diffops import layers
from tests.cases._common import (
    Case,
    LayerCase,
    layer_case,
    normal,
)


def _inner_product(draw, **fixed):
    options = {
        "transpose_kernel": draw(False, True),
        "activation": draw("tanh", None, "relu", "silu"),
    } | fixed
    depth, outputs = draw(3, 1, 64, 131), draw(3, 1, 48, 77)
    kernel = draw.normal(*[depth, outputs][:: -1 if options["transpose_kernel"] else 1], scale=0.5)
    arrays = [draw.normal(2, draw(2, 1, 50), depth), kernel, draw.normal(outputs)]
    return partial(diffops.inner_product, **options), arrays


def _inner_product_layer(draw):
    return layer_case(layers.InnerProduct(3, "sigmoid", dtype="float64"), draw, [draw.normal(2, 3)])


def _huge(rng):
    function = partial(diffops.inner_product, kernel=normal(rng, 16, 16), activation="tanh")
    return function, [normal(rng, 2, 2**16, 16)]


CASES = {
    "inner product": Case(_inner_product),
    "transposed inner product": Case(
        partial(_inner_product, transpose_kernel=True, activation="gelu")
    ),
    "InnerProduct": LayerCase(_inner_product_layer),
}
TOO_LARGE = {
    "inner product": lambda: diffops.inner_product(tf.zeros([2**20, 1]), tf.zeros([1, 2**20]))
}
HUGE = {"inner product": _huge}

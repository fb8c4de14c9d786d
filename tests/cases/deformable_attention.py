"""Deformable attention and its layer."""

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


def _attention(draw):
    shapes = np.array(draw([(2, 3), (1, 2)], [(9, 7)], [(20, 31), (0, 3), (5, 5)]))
    batch, queries, heads = draw(2, 1), draw(2, 1, 70), draw(1, 3, 8)
    counts = draw(None, [3, 1, 5][: len(shapes)])
    points = (sum(counts),) if counts else (len(shapes), draw(2, 1, 4))
    options = {"softmax": draw(True, False), "sampling": draw("bilinear", "discrete")}

    def function(value, locations, weights):
        return diffops.deformable_attention(
            value, shapes, locations, weights, points_per_level=counts, **options
        )

    return function, [
        draw.normal(batch, shapes.prod(1).sum(), heads, draw(2, 1, 5, 32)),
        draw.rng.random((batch, queries, heads, *points, 2)),
        draw.normal(batch, queries, heads, *points),
    ]


def _attention_layer(draw):
    arrays = [draw.normal(2, 2, 2), draw.normal(2, 6, 2), draw.rng.random((2, 2, 1, 2))]
    layer = layers.DeformableAttention(1, 1, 2, dtype="float64")
    return layer_case(layer, draw, arrays, lambda layer, *x: layer(*x, level_shapes=[(2, 3)]))


def _huge(rng):
    locations = rng.random((2, 4096, 8, 1, 1, 2), np.float32)
    arrays = [normal(rng, 2, 4096, 8, 32), locations, normal(rng, 2, 4096, 8, 1, 1)]
    return lambda value, *rest: diffops.deformable_attention(value, [(64, 64)], *rest), arrays


def _too_large():
    points = tf.zeros([1, 2**20, 1, 1, 0, 2]), tf.zeros([1, 2**20, 1, 1, 0])
    return diffops.deformable_attention(tf.zeros([1, 1, 1, 2**20]), [(1, 1)], *points)


CASES = {"attention": Case(_attention, state=1), "DeformableAttention": LayerCase(_attention_layer)}
TOO_LARGE = {"attention": _too_large}
HUGE = {"attention": _huge}

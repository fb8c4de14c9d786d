"""The rasteriser, its layer, and DIRT's ops."""

from functools import partial

import numpy as np
import tensorflow as tf

import diffops
from diffops import layers
from tests.cases._common import (
    Case,
    LayerCase,
    RenderCase,
    draw_scene,
    huge_scene,
    layer_case,
)


def _rasterise(draw, **options):
    return partial(diffops.rasterise, **options), draw_scene(draw)


def _dirt_op(draw):
    *floats, faces = draw_scene(draw)
    sizes = dict(zip(["height", "width", "channels"], floats[0].shape[1:], strict=True))

    def function(background, vertices, colors, faces):
        return diffops.raw_ops.Rasterise(
            background=background, vertices=vertices, vertex_colors=colors, faces=faces, **sizes
        )

    return function, [*floats, np.int32([faces] * len(floats[0]))]


def _dirt_gradient_op(draw):
    pixels, vertices, _, faces = draw_scene(draw)
    sizes = dict(zip(["height", "width", "channels"], pixels.shape[1:], strict=True))

    def function(pixels, vertices, faces):
        found = diffops.raw_ops.RasteriseGrad(
            vertices=vertices, faces=faces, pixels=pixels, grad_pixels=tf.sin(pixels), **sizes
        )
        sums = (tf.reduce_sum(x, -2)[:, None, None, :1] for x in found[1:3])
        return found.grad_background + 1e-3 * sum(sums)

    return function, [pixels, vertices, np.int32([faces] * len(pixels))]


def _rasterise_layer(draw):
    layer = layers.Rasterise(antialias=True, dtype="float64")
    return layer_case(layer, draw, draw_scene(draw), lambda layer, *inputs: layer(list(inputs)))


def _too_large(antialias):
    scene = tf.zeros([1024, 1024, 1]), tf.zeros([2**20, 0, 4]), tf.zeros([0, 1]), []
    return diffops.rasterise(*scene, antialias=antialias)


CASES = {
    "rasterise": RenderCase(_rasterise, estimated=(1,)),
    "antialias": RenderCase(partial(_rasterise, antialias=True)),
    "dirt op": RenderCase(_dirt_op, estimated=(1,), dtypes=("float32",)),
    "dirt gradient op": Case(_dirt_gradient_op, order=0, dtypes=("float32",)),
    "Rasterise": LayerCase(_rasterise_layer, order=1),
}
TOO_LARGE = {"rasterise": partial(_too_large, False), "antialias": partial(_too_large, True)}
HUGE = {
    "rasterise": partial(huge_scene, function=diffops.rasterise),
    "antialias": partial(huge_scene, function=partial(diffops.rasterise, antialias=True)),
}

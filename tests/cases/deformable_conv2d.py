"""DCNv4 and its layer."""

from functools import partial

import diffops
from diffops import layers
from tests.cases._common import (
    Case,
    LayerCase,
    layer_case,
    normal,
)


def _dcnv4(draw):
    batch, side, groups = draw(2, 1), draw(2, 9, 21), draw(1, 4)
    kernel, stride = draw((1, 3), (3, 3), (1, 1)), draw(1, 2)
    windows = batch, *[(side - 1) // stride + 1] * 2, groups, kernel[0] * kernel[1]
    function = partial(
        diffops.deformable_conv2d, kernel_size=kernel, strides=stride, dilation_rate=draw(1, 2)
    )
    images = draw.normal(batch, side, side, groups * draw(2, 1, 7, 32))
    return function, [images, draw.normal(*windows, 2, scale=0.6), draw.normal(*windows)]


def _dcnv4_layer(draw):
    return layer_case(layers.DCNv4(1, (1, 3), dtype="float64"), draw, [draw.normal(1, 2, 3, 2)])


def _huge(rng):
    arrays = [normal(rng, 2, 64, 64, *x) for x in [(256,), (4, 1, 2), (4, 1)]]
    return partial(diffops.deformable_conv2d, kernel_size=1), arrays


CASES = {"dcnv4": Case(_dcnv4), "DCNv4": LayerCase(_dcnv4_layer)}
HUGE = {"dcnv4": _huge}

"""DCNv2."""

import diffops
from tests.cases._common import Case, normal


def _dcnv2(draw):
    batch, side, groups, movers = draw(2, 1), draw(2, 9, 21), draw(1, 2), draw(1, 2)
    window, stride, channels = draw((1, 3), (3, 3), (1, 1)), draw(1, 2), draw(2, 6, 32)
    options = {"strides": stride, "dilation_rate": draw(1, 2), "groups": groups}
    options["activation"] = draw("tanh", "linear", "gelu")
    sites, points = (batch, *[(side - 1) // stride + 1] * 2), movers * window[0] * window[1]

    def function(images, offsets, kernel, bias, mask=None):
        return diffops.modulated_deformable_conv2d(
            images, offsets, kernel, bias, mask=mask, **options
        )

    arrays = [draw.normal(batch, side, side, channels), draw.normal(*sites, 2 * points, scale=0.6)]
    arrays += [draw.normal(*window, channels // groups, channels, scale=0.3), draw.normal(channels)]
    return function, arrays + [draw.normal(*sites, points)] * draw(True, False)


def _huge(rng):
    kernel = normal(rng, 1, 1, 256, 256)
    arrays = [normal(rng, 2, 64, 64, x) for x in (256, 2)]
    return lambda *x: diffops.modulated_deformable_conv2d(*x, kernel), arrays


CASES = {"dcnv2": Case(_dcnv2)}
HUGE = {"dcnv2": _huge}

"""grid_sample, on images and volumes."""

from functools import partial

import diffops
from tests.cases._common import Case, normal


def _grid_sample(draw):
    batch, sizes = draw(2, 1), [draw(2, 1, 9, 40) for _ in range(draw(2, 3))]
    mode = draw("bilinear", "nearest", *["bicubic"] * (len(sizes) == 2))
    options = {
        "padding_mode": draw("reflection", "zeros", "border"),
        "align_corners": draw(False, True),
    }
    grid = draw.normal(batch, draw(2, 1, 30), draw(2, 1, 45), len(sizes), scale=0.5)
    images = draw.normal(batch, *sizes, draw(2, 1, 3, 16))
    return partial(diffops.grid_sample, mode=mode, **options), [images, grid]


def _huge(rng):
    return diffops.grid_sample, [normal(rng, 2, 64, 64, x) for x in (256, 2)]


CASES = {"grid_sample": Case(_grid_sample, state=1)}
HUGE = {"grid_sample": _huge}

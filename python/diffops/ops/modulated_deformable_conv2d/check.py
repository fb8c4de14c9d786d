"""What `python -m diffops` checks."""

from functools import partial

import numpy as np

from diffops.ops._checks import SQUARE, Check
from diffops.ops.modulated_deformable_conv2d import modulated_deformable_conv2d

CHECKS = {
    "modulated_deformable_conv2d": Check(
        partial(modulated_deformable_conv2d, strides=2),
        [SQUARE, np.full([1, 1, 1, 2], 0.5), np.full([1] * 4, 2)],
        [5],
        [[0.5] * 4, [4, 2], [2.5]],
    )
}

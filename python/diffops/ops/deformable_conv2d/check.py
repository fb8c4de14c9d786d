"""What `python -m diffops` checks."""

from functools import partial

import numpy as np

from diffops.ops._checks import SQUARE, Check
from diffops.ops.deformable_conv2d import deformable_conv2d

CHECKS = {
    "deformable_conv2d": Check(
        partial(deformable_conv2d, kernel_size=1, strides=2),
        [SQUARE, np.full([1] * 5 + [2], 0.5), np.full([1] * 5, 2)],
        [5],
        [[0.5] * 4, [2, 4], [2.5]],
    )
}

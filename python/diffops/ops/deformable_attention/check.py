"""What `python -m diffops` checks."""

import numpy as np

from diffops.ops._checks import SQUARE, Check
from diffops.ops.deformable_attention import deformable_attention

CHECKS = {
    "deformable_attention": Check(
        lambda value, *points: deformable_attention(value, [(2, 2)], *points),
        [SQUARE.reshape(1, 4, 1, 1), np.full([1] * 5 + [2], 0.5), np.full([1] * 5, 2)],
        [5],
        [[0.5] * 4, [4, 8], [2.5]],
    )
}

"""What `python -m diffops` checks."""

from functools import partial

from diffops.ops._checks import Check
from diffops.ops.conv1d_transpose import conv1d_transpose

CHECKS = {
    "conv1d_transpose": Check(
        partial(conv1d_transpose, strides=2),
        [[[[1], [2]]], [[[10]], [[1]]], [100]],
        [110, 101, 120, 102],
        [[11, 11], [3, 3], [4]],
    )
}

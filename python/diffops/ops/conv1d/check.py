"""What `python -m diffops` checks."""

from functools import partial

from diffops.ops._checks import Check
from diffops.ops.conv1d import conv1d

CHECKS = {
    "conv1d, direct": Check(
        partial(conv1d, algorithm="direct"),
        [[[[1], [2], [3]]], [[[10]], [[1]]], [100]],
        [112, 123],
        [[10, 11, 1], [3, 5], [2]],
    )
}

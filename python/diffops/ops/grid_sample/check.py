"""What `python -m diffops` checks."""

from diffops.ops._checks import SQUARE, Check
from diffops.ops.grid_sample import grid_sample, resample

CHECKS = {
    "grid_sample": Check(grid_sample, [SQUARE, [[0, 0]]], [2.5], [[0.25] * 4, [1, 2]]),
    "resample": Check(resample, [SQUARE, [[0.5, 0.5]]], [2.5], [[0.25] * 4, [1, 2]]),
}

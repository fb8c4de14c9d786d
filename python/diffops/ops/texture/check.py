"""What `python -m diffops` checks."""

from diffops.ops._checks import SQUARE, Check
from diffops.ops.texture import texture

CHECKS = {"render.texture": Check(texture, [SQUARE, [[0.5, 0.5]]], [2.5], [[0.25] * 4, [2, -4]])}

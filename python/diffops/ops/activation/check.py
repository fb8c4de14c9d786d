"""What `python -m diffops` checks."""

from diffops.ops._checks import Check
from diffops.ops.activation import activate

CHECKS = {"activation": Check(lambda x: activate(x, "relu"), [[-1, 2]], [0, 2], [[0, 1]])}

"""What `python -m diffops` checks."""

from diffops.ops._checks import Check
from diffops.ops.inner_product import inner_product

CHECKS = {
    "inner_product": Check(
        inner_product,
        [[[1, 2]], [[3, 4], [5, 6]], [100, 200]],
        [113, 216],
        [[7, 11], [1, 1, 2, 2], [1, 1]],
    )
}

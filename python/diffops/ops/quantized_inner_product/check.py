"""What `python -m diffops` checks."""

from diffops.ops._checks import Check
from diffops.ops.quantized_inner_product import quantized_inner_product

CHECKS = {
    "quantized_inner_product (forward only)": Check(
        lambda: quantized_inner_product(
            [[1, -2]], [[30, 127], [40, -128]], input_scale=0.5, kernel_scale=[1, 2]
        ),
        [],
        [-25, 383],
        [],
    )
}

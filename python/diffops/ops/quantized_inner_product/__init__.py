"""The inner product in int8."""

from diffops.ops.quantized_inner_product import batching, gradients  # noqa: F401
from diffops.ops.quantized_inner_product.function import quantized_inner_product

__all__ = ["quantized_inner_product"]

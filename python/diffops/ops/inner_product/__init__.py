"""The inner product in floating point."""

from diffops.ops.inner_product import batching, gradients  # noqa: F401
from diffops.ops.inner_product.function import inner_product

__all__ = ["inner_product"]

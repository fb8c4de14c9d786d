"""Deferred shading: any function of the fragments, with the gradient of their edges."""

from diffops.ops.shade import batching, gradients  # noqa: F401
from diffops.ops.shade.function import shade

__all__ = ["shade"]

"""Spreads the vertices' attributes over the fragments."""

from diffops.ops.interpolate import gradients  # noqa: F401
from diffops.ops.interpolate.function import interpolate

__all__ = ["interpolate"]

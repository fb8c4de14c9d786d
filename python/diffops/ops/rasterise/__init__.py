"""The rasteriser, with and without antialiasing, and DIRT's two ops."""

from diffops.ops.rasterise import gradients  # noqa: F401
from diffops.ops.rasterise.function import rasterise

__all__ = ["rasterise"]

"""Keras layers."""

from diffops.layers.rasterise import Rasterise

__all__ = ["Rasterise"]

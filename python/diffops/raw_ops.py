"""Ops exactly as they stand in a graph. They take keyword arguments only, like `tf.raw_ops`."""

from diffops._library import kernels

Rasterise = kernels.Rasterise

__all__ = ["Rasterise"]

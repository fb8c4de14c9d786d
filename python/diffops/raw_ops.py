"""Ops exactly as they stand in a graph. They take keyword arguments only, like `tf.raw_ops`."""

from diffops._library import kernels

Rasterise = kernels.Rasterise
"""DIRT's op. It takes `background`, `vertices`, `vertex_colors`, `faces`, `height`, `width` and
`channels=3`, and returns the pixels. See docs/rasterise.md."""

__all__ = ["Rasterise"]

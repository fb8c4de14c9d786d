"""Ops exactly as they stand in a graph. They take keyword arguments only, like `tf.raw_ops`."""

import tensorflow as tf

from diffops._library import kernels

_as_is = tf.autograph.experimental.do_not_convert  # They have no source for AutoGraph to read.

Rasterise = _as_is(kernels.Rasterise)
"""DIRT's op. It takes `background`, `vertices`, `vertex_colors`, `faces`, `height`, `width` and
`channels=3`, and returns the pixels. See docs/rasterise.md."""

RasteriseGrad = _as_is(kernels.RasteriseGrad)
"""DIRT's gradient op. It takes `vertices`, `faces`, `pixels`, `grad_pixels` and the same sizes, and
returns `grad_background`, `grad_vertices`, `grad_vertex_colors` and an unused `debug_thingy`."""

__all__ = ["Rasterise", "RasteriseGrad"]

"""Ops exactly as they stand in a graph. They take keyword arguments only, like `tf.raw_ops`."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from diffops._library import kernels
from diffops._portable import refuse_portable


def _as_is(op: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(op)
    def call(*args: Any, **kwargs: Any) -> Any:
        refuse_portable(f"raw_ops.{op.__name__}")
        return op(*args, **kwargs)

    return tf.autograph.experimental.do_not_convert(call)  # The op has no source to read.


Rasterise = _as_is(kernels.Rasterise)
"""DIRT's op. It takes `background`, `vertices`, `vertex_colors`, `faces`, `height`, `width` and
`channels=3`, and returns the pixels. See docs/rasterise.md."""

RasteriseGrad = _as_is(kernels.RasteriseGrad)
"""DIRT's gradient op. It takes `vertices`, `faces`, `pixels`, `grad_pixels` and the same sizes, and
returns `grad_background`, `grad_vertices`, `grad_vertex_colors` and an unused `debug_thingy`."""

__all__ = ["Rasterise", "RasteriseGrad"]

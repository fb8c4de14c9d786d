"""Transposed one-dimensional convolution."""

from diffops.ops.conv1d_transpose import batching, gradients  # noqa: F401
from diffops.ops.conv1d_transpose.function import conv1d_transpose

__all__ = ["conv1d_transpose"]

"""One-dimensional convolution."""

from diffops.ops.conv1d import batching, gradients  # noqa: F401
from diffops.ops.conv1d.function import conv1d

__all__ = ["conv1d"]

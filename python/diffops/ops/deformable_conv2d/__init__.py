"""DCNv4's convolution."""

from diffops.ops.deformable_conv2d import gradients  # noqa: F401
from diffops.ops.deformable_conv2d.function import deformable_conv2d

__all__ = ["deformable_conv2d"]

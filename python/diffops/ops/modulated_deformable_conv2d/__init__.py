"""The convolution of DCNv1 and DCNv2."""

from diffops.ops.modulated_deformable_conv2d import batching, gradients  # noqa: F401
from diffops.ops.modulated_deformable_conv2d.function import modulated_deformable_conv2d

__all__ = ["modulated_deformable_conv2d"]

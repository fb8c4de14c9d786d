"""Fast differentiable kernels for TensorFlow."""

# First, so that a missing or mismatched TensorFlow is explained before anything else imports it.
from diffops import _library  # noqa: F401

# isort: split
from diffops import dirt, layers, raw_ops, render
from diffops._acceleration import accelerate, restore
from diffops._portable import portable
from diffops.ops.conv1d import conv1d
from diffops.ops.conv1d_transpose import conv1d_transpose
from diffops.ops.deformable_attention import deformable_attention
from diffops.ops.deformable_conv2d import deformable_conv2d
from diffops.ops.grid_sample import grid_sample, resample
from diffops.ops.inner_product import inner_product
from diffops.ops.modulated_deformable_conv2d import modulated_deformable_conv2d
from diffops.ops.quantized_inner_product import quantized_inner_product
from diffops.ops.rasterise import rasterise

__version__ = "0.2.0.dev0"
__all__ = [
    "accelerate",
    "conv1d",
    "conv1d_transpose",
    "deformable_attention",
    "deformable_conv2d",
    "dirt",
    "grid_sample",
    "inner_product",
    "layers",
    "modulated_deformable_conv2d",
    "portable",
    "quantized_inner_product",
    "rasterise",
    "raw_ops",
    "render",
    "resample",
    "restore",
]

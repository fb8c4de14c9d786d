"""Keras layers."""

from diffops.layers.conv1d import Conv1D
from diffops.layers.dcnv4 import DCNv4
from diffops.layers.deformable_attention import DeformableAttention
from diffops.layers.inner_product import InnerProduct
from diffops.layers.rasterise import Rasterise

__all__ = ["Conv1D", "DCNv4", "DeformableAttention", "InnerProduct", "Rasterise"]

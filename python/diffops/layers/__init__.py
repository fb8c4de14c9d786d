"""Keras layers."""

from diffops.layers.conv1d import Conv1D
from diffops.layers.conv1d_transpose import Conv1DTranspose
from diffops.layers.dcnv2 import DCNv2
from diffops.layers.dcnv3 import DCNv3
from diffops.layers.dcnv4 import DCNv4
from diffops.layers.deformable_attention import DeformableAttention
from diffops.layers.depthwise_conv1d import DepthwiseConv1D, SeparableConv1D
from diffops.layers.draw import Draw
from diffops.layers.inner_product import InnerProduct
from diffops.layers.rasterise import Rasterise
from diffops.layers.shade import Shade

__all__ = [
    "Conv1D",
    "Conv1DTranspose",
    "DCNv2",
    "DCNv3",
    "DCNv4",
    "DeformableAttention",
    "DepthwiseConv1D",
    "Draw",
    "InnerProduct",
    "Rasterise",
    "SeparableConv1D",
    "Shade",
]

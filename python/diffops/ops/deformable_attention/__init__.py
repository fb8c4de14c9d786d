"""Multi-scale deformable attention."""

from diffops.ops.deformable_attention import gradients  # noqa: F401
from diffops.ops.deformable_attention.function import deformable_attention

__all__ = ["deformable_attention"]

"""Texture lookups."""

from diffops.ops.texture import gradients  # noqa: F401
from diffops.ops.texture.function import texture

__all__ = ["texture"]

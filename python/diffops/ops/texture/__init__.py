"""Texture lookups."""

from diffops.ops.texture import gradients  # noqa: F401
from diffops.ops.texture.function import cube_texture, texture

__all__ = ["cube_texture", "texture"]

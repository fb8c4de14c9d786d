"""The renderer's first stage: which face each pixel shows, and where on it."""

from diffops.ops.fragments import gradients  # noqa: F401
from diffops.ops.fragments.function import Fragments, fragments

__all__ = ["Fragments", "fragments"]

"""Rendering in stages, and cameras. docs/render.md has the conventions."""

from diffops.ops.fragments import Fragments, fragments
from diffops.ops.interpolate import interpolate
from diffops.ops.shade import shade
from diffops.ops.texture import texture
from diffops.render.cameras import look_at, opencv_projection, opencv_view, perspective, project

__all__ = [
    "Fragments",
    "fragments",
    "interpolate",
    "look_at",
    "opencv_projection",
    "opencv_view",
    "perspective",
    "project",
    "shade",
    "texture",
]

"""Rendering in stages, and cameras. docs/render.md has the conventions."""

from diffops.render.cameras import look_at, opencv_projection, opencv_view, perspective, project
from diffops.render.interpolation import interpolate
from diffops.render.shading import shade
from diffops.render.textures import texture
from diffops.render.visibility import Fragments, fragments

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

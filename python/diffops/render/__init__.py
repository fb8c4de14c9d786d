"""Rendering in stages, cameras and meshes. docs/render.md has the conventions."""

from diffops.ops.fragments import Fragments, fragments
from diffops.ops.interpolate import interpolate
from diffops.ops.shade import shade
from diffops.ops.texture import cube_texture, texture
from diffops.render.camera_files import Cameras, load_cameras
from diffops.render.cameras import (
    look_at,
    opencv_projection,
    opencv_view,
    orthographic,
    perspective,
    project,
)
from diffops.render.drawing import draw
from diffops.render.geometry import (
    edge_length_loss,
    laplacian_loss,
    normal_consistency_loss,
    vertex_normals,
)
from diffops.render.harmonics import spherical_harmonics
from diffops.render.large_steps import LargeSteps
from diffops.render.lights import AmbientLight, DirectionalLight, EnvironmentLight, PointLight
from diffops.render.material import Material, TextureMapping
from diffops.render.mesh import Mesh
from diffops.render.mesh_files import load

__all__ = [
    "AmbientLight",
    "Cameras",
    "DirectionalLight",
    "EnvironmentLight",
    "Fragments",
    "LargeSteps",
    "Material",
    "Mesh",
    "PointLight",
    "TextureMapping",
    "cube_texture",
    "draw",
    "edge_length_loss",
    "fragments",
    "interpolate",
    "laplacian_loss",
    "load",
    "load_cameras",
    "look_at",
    "normal_consistency_loss",
    "opencv_projection",
    "opencv_view",
    "orthographic",
    "perspective",
    "project",
    "shade",
    "spherical_harmonics",
    "texture",
    "vertex_normals",
]

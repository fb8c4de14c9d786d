"""A mesh with its materials."""

import math
import os
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf

from diffops.ops._arguments import TensorLike
from diffops.render._fields import Fields
from diffops.render.cameras import look_at, perspective
from diffops.render.geometry import vertex_normals


@dataclass(eq=False)
class Material(Fields):
    """glTF's metallic-roughness material. Colours are sRGB from 0 to 1, as a picture holds them.

    A texture is `[rows, columns, C]` or None, and multiplies the field of its name.

    Attributes:
        base_color: `[3]`.
        base_color_texture: With 3 channels, or 4 for alpha.
        metallic: From 0 to 1.
        roughness: From 0, a mirror, to 1.
        metallic_roughness_texture: Roughness is its green channel, and metallic its blue.
        normal_texture: Along u, along v and outwards, each from -1 to 1 as 0 to 1.
        normal_scale: Multiplies the first two of those.
        occlusion_texture: Its first channel dims ambient and environment light.
        emissive: `[3]`, the colour that it gives off.
        emissive_texture: With 3 channels.
        alpha: From 0 to 1.
        alpha_mode: "opaque" ignores alpha, "blend" uses it, and "mask" cuts it at `alpha_cutoff`.
        alpha_cutoff: From 0 to 1.
        wrap: For u and for v: "repeat", "mirror" or "clamp".
        name: As in its file.
        filter: Between texels: "linear", or "nearest" for pixel art and palettes.
        shading: "lit", or "unlit" to show the base colour whatever the lights are.

    Examples:
        >>> Material(base_color=[1.0, 0.8, 0.3], metallic=1.0).roughness
        0.6
    """

    base_color: TensorLike = field(default_factory=lambda: np.ones(3, np.float32))
    base_color_texture: TensorLike | None = None
    metallic: TensorLike = 0.0
    roughness: TensorLike = 0.6
    metallic_roughness_texture: TensorLike | None = None
    normal_texture: TensorLike | None = None
    normal_scale: TensorLike = 1.0
    occlusion_texture: TensorLike | None = None
    emissive: TensorLike = field(default_factory=lambda: np.zeros(3, np.float32))
    emissive_texture: TensorLike | None = None
    alpha: TensorLike = 1.0
    alpha_mode: str = "opaque"
    alpha_cutoff: TensorLike = 0.5
    wrap: tuple[str, str] = ("repeat", "repeat")
    name: str = ""
    filter: str = "linear"
    shading: str = "lit"


@dataclass(eq=False)
class Mesh(Fields):
    """Triangles, and what they look like. Any float field may be set to a variable or a tensor.

    Normals, UVs and colours each have faces of their own, so that the points stay joined across
    hard edges and seams. Where those are None, the attribute has a row for each point.

    Attributes:
        points: `[V, 3]`, or `[B, V, 3]` for `draw`. They are float32, unless they lie so far from
            the origin that they need float64.
        faces: `[F, 3]` rows of `points`, anticlockwise from outside.
        normals: `[N, 3]`. If None, they follow from the points as those move.
        normal_faces: `[F, 3]` rows of `normals`. Without those, corners that share a number here
            share a normal.
        uv: `[N, 2]` or None, with (0, 0) at a texture's bottom left.
        uv_faces: `[F, 3]` rows of `uv`.
        colors: `[N, 3]` in sRGB, `[N, 4]` with alpha, or None. They multiply the material's.
        color_faces: `[F, 3]` rows of `colors`.
        materials: A list of `Material`.
        face_materials: `[F]` indices of `materials`, or None if all faces have the first.

    Examples:
        >>> mesh = Mesh([[0, 0, 0], [1, 0, 0], [0, 1, 0]], [[0, 1, 2]])
        >>> mesh.colors = tf.Variable(tf.eye(3))
        >>> len(mesh.materials)
        1
    """

    points: TensorLike
    faces: TensorLike
    normals: TensorLike | None = None
    normal_faces: TensorLike | None = None
    uv: TensorLike | None = None
    uv_faces: TensorLike | None = None
    colors: TensorLike | None = None
    color_faces: TensorLike | None = None
    materials: list[Material] = field(default_factory=lambda: [Material()])
    face_materials: TensorLike | None = None

    def bounding_ball(self) -> tuple[np.ndarray, float]:
        """Returns the middle of the points' box, and their greatest distance from it."""
        points = np.asarray(self.points, np.float64).reshape(-1, 3)
        points = points[np.isfinite(points).all(1)]
        points = points if len(points) else np.zeros((1, 3))
        centre = (points.min(0) + points.max(0)) / 2
        return centre, np.linalg.norm(points - centre, axis=1).max() or 1.0

    def camera(
        self, direction: TensorLike = (0.5, 0.35, 1.0), aspect: float = 1.0, fov_y: float = 0.6
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns a view and a projection that show the whole mesh, in any place and unit.

        Args:
            direction: `[3]` or `[B, 3]`, from the mesh to the camera. Up is +y.
            aspect: The picture's width over its height.
            fov_y: In radians.
        """
        centre, radius = self.bounding_ball()
        distance = radius / math.sin(math.atan(math.tan(fov_y / 2) * min(aspect, 1)))
        eye = centre + distance * np.divide(
            direction, np.linalg.norm(direction, axis=-1)[..., None]
        )
        return look_at(eye, centre), perspective(fov_y, aspect, (distance - radius) / 10)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a .glb, .gltf, .obj, .ply or .stl file, with the values that variables have now.

        glTF keeps every field. OBJ puts its materials and textures in files beside it. PLY keeps a
        colour for each point, and STL the shape alone.

        Args:
            path: Its suffix chooses the format.
        """
        from diffops.render.mesh_files import save  # That package imports this module.

        save(self, path)

    def attribute(self, name: str) -> tuple[TensorLike | None, TensorLike]:
        """Returns "normals", "uv" or "colors" and their faces, as `interpolate` takes them."""
        values, own = getattr(self, name), getattr(self, f"{name.removesuffix('s')}_faces")
        faces = self.faces if own is None else own
        if name != "normals" or values is not None:
            return values, faces
        if own is None:
            return vertex_normals(self.points, faces), faces
        count = own.max(initial=0) + 1 if isinstance(own, np.ndarray) else tf.size(own)
        owners = tf.maximum(tf.math.unsorted_segment_max(self.faces, own, count), 0)
        points = tf.convert_to_tensor(self.points)
        return vertex_normals(tf.gather(points, owners, axis=points.shape.rank - 2), own), own

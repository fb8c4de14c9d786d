"""A mesh, with the attributes of its corners and its materials."""

import contextlib
import math
import os
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf

from diffops._geometry import holds_tensor, require_shape, unit
from diffops._segments import segment_sum
from diffops.ops._arguments import TensorLike, to_indices
from diffops.render._faces import Faces
from diffops.render._fields import Fields
from diffops.render._precision import Precision, cast
from diffops.render.cameras import look_at, perspective
from diffops.render.geometry import vertex_normals
from diffops.render.material import Material

ATTRIBUTES = "normals", "uv", "extra_uv", "colors"


@dataclass(eq=False)
class Mesh(Fields):
    """Triangles, and what they look like. Any float field may be set to a variable or a tensor.

    Normals, UVs and colours each have faces of their own, so that the points stay joined across
    hard edges and seams. Where those are None, the attribute has a row for each point. So when you
    give a loaded mesh a value for each point, set that attribute's faces to None.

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
        extra_uv: `[N, 2 * K]` or None: more UVs side by side, for the materials' `mappings`.
        extra_uv_faces: `[F, 3]` rows of `extra_uv`.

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
    extra_uv: TensorLike | None = None
    extra_uv_faces: TensorLike | None = None

    def bounding_ball(self) -> tuple[TensorLike, TensorLike]:
        """Returns the middle of the faces' box, and their greatest distance from it.

        They are a float64 array and a number, or for tensors in a graph float64 tensors.
        """
        with (
            contextlib.nullcontext() if holds_tensor([self.points, self.faces]) else tf.init_scope()
        ):
            ball = _ball(cast(self.points, tf.float64), self.faces)
            return (ball[0].numpy(), ball[1].numpy()) if tf.executing_eagerly() else ball

    def camera(
        self, direction: TensorLike = (0.5, 0.35, 1.0), aspect: float = 1.0, fov_y: float = 0.6
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns a view and a projection that show the whole mesh, in any place and unit.

        Args:
            direction: `[3]` or `[B, 3]`, from the mesh to the camera. Up is +y.
            aspect: The picture's width over its height.
            fov_y: In radians.
        """
        precision = Precision()
        centre, radius = _ball(precision.widen("mesh.points", self.points), self.faces)
        towards = require_shape("direction", cast(direction, tf.float64), [3])
        distance = radius / math.sin(math.atan(math.tan(fov_y / 2) * min(aspect, 1)))
        view = look_at(centre + distance * unit(towards), centre)
        projection = perspective(fov_y, aspect, (distance - radius) / 10)
        place = centre.numpy() if tf.executing_eagerly() else self.points
        return precision.narrow(view, place), precision.narrow(projection)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a .glb, .gltf, .obj, .ply or .stl file, with the values that variables have now.

        glTF keeps every field. OBJ puts its materials and textures in files beside it. PLY keeps a
        colour for each point, and STL the shape alone. A factor above 1 moves into its texture or
        the colours. A warning names what is clipped even so, and what OBJ cannot hold.

        Args:
            path: Its suffix chooses the format.
        """
        from diffops.render.mesh_files import save  # That package imports this module.

        save(self, path)

    def attribute(self, name: str) -> tuple[TensorLike | None, TensorLike]:
        """Returns "normals", "uv", "extra_uv" or "colors", and their faces, for `interpolate`."""
        table = f"{name.removesuffix('s')}_faces"
        values, own = getattr(self, name), getattr(self, table)
        faces = self.faces if own is None else own
        if values is None and name == "normals":
            if own is None:
                return vertex_normals(self.points, faces), faces
            return _shared_normals(self.points, self.faces, own), own
        if values is None:
            return None, faces
        rows, points = _count_rows(name, values), _count_rows("points", self.points)
        if own is None and None not in (rows, points) and rows != points:
            raise ValueError(
                f"`mesh.{name}` must have a row for each of the {points} points, since "
                f"`mesh.{table}` is None, got {rows} rows."
            )
        if own is not None and rows is not None and (need := _count_named(own) or 0) > rows:
            raise ValueError(
                f"`mesh.{name}` must have the {need} rows that `mesh.{table}` names, got {rows}. "
                f"If it has a row for each point, set `mesh.{table}` to None."
            )
        return values, faces


def _count_rows(name: str, values: TensorLike) -> int | None:
    is_packed = isinstance(values, list | tuple) and holds_tensor(values)
    shape = tf.TensorShape(np.shape(tf.stack(values) if is_packed else values))
    if shape.rank in (0, 1):
        raise ValueError(f"`mesh.{name}` must have shape [rows, C], got {shape}.")
    return shape[-2]


def _count_named(faces: TensorLike) -> int | None:
    """The highest index plus one, or None if the indices are in a graph or on a GPU."""
    if holds_tensor(faces):
        faces = tf.convert_to_tensor(faces) if tf.executing_eagerly() else faces
        if "CPU" not in getattr(faces, "backing_device", ""):
            return None
    return int(np.asarray(faces).max(initial=-1)) + 1


def _shared_normals(points: TensorLike, faces: TensorLike, rows: TensorLike) -> tf.Tensor:
    """As `vertex_normals`, but each face counts towards the rows that `rows` gives its corners."""
    mesh, indices = Faces(points, faces), tf.cast(to_indices("normal_faces", rows), tf.int64)
    batch, corners = mesh.shape[:-2], tf.shape(indices)[-2:]
    # `load` gives each point a row, and may give each corner another.
    count = _count_named(rows) or mesh.shape[-2] + tf.reduce_prod(corners)
    indices = tf.reshape(tf.broadcast_to(indices, tf.concat([batch, corners], 0)), [-1, 3])
    starts = tf.cast(count, tf.int64) * mesh.mesh_of_face[:, None]
    indices = tf.reshape(tf.where(indices < 0, indices, starts + indices), [-1])
    sums = segment_sum(tf.repeat(mesh.normals(), 3, 0), indices, mesh.count * count)
    sums = tf.reshape(sums, tf.concat([batch, [count, 3]], 0))
    return unit(tf.ensure_shape(sums, [*mesh.static_shape[:-2], None, 3]))


def _ball(points: tf.Tensor, faces: TensorLike) -> tuple[tf.Tensor, tf.Tensor]:
    """Leaves out the points that are not finite, and those that no face names."""
    mesh = Faces(tf.stop_gradient(points), faces)
    rows, corners = mesh.points[:-2], tf.reshape(mesh.corners, [-1])
    is_named = mesh.count_at_points(tf.ones_like(corners, tf.float32), corners)[:, None] > 0
    counts = is_named & tf.reduce_all(tf.math.is_finite(rows), 1, keepdims=True)
    high, low = (tf.reduce_max(tf.where(counts, x, -np.inf), 0) for x in (rows, -rows))
    centre = tf.where(tf.reduce_any(counts), (high - low) / 2, 0)
    radius = tf.reduce_max(tf.norm(tf.where(counts, rows - centre, 0), axis=1))
    return centre, tf.where(radius > 0, radius, 1)

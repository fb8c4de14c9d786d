"""Finds the surface that each fragment shows: its place, its normal and its material."""

import tensorflow as tf

from diffops._geometry import cross, dot, unit
from diffops.ops.fragments import Fragments
from diffops.ops.interpolate import interpolate
from diffops.render._materials import Materials, Paint
from diffops.render._precision import Precision, cast
from diffops.render._reflectance import Surface
from diffops.render.mesh import Mesh

_SMOOTHEST = 0.045  # A true mirror's highlight would be a point that no pixel finds.
_FLATTEST = 1e-4  # UVs that are narrower than this, for their length, are a line and its rounding.


class Surfaces:
    """What is the same for all the fragments of a mesh. `camera` takes it to clip space."""

    def __init__(self, mesh: Mesh, camera: tf.Tensor, dtype: tf.DType) -> None:
        self._faces, self._materials = mesh.faces, Materials(mesh, dtype)
        points = Precision().widen("mesh.points", mesh.points)
        finite = tf.reshape(tf.where(tf.math.is_finite(points), points, 0), [-1, 3])
        count = tf.cast(tf.maximum(tf.shape(finite)[0], 1), tf.float64)
        self._origin = tf.stop_gradient(tf.reduce_sum(finite, 0) / count)
        self._points = tf.cast(points - self._origin, dtype)
        eye = _eye(camera)[..., None, None, :]
        self._eye = (
            tf.cast(eye[..., :3] - self._origin * eye[..., 3:], dtype),
            tf.cast(eye[..., 3:], dtype),
        )
        normals, faces = mesh.attribute("normals")
        self._normals = cast(normals, dtype), faces

    def at(self, fragments: Fragments) -> tuple[Surface, Paint]:
        position, along = interpolate(self._points, self._faces, fragments, derivatives=True)
        to_eye = unit(self._eye[0] - position * self._eye[1])
        normal, turns = interpolate(*self._normals, fragments, derivatives=True)
        bend = tf.reduce_sum(tf.square(turns), [-2, -1])[..., None] / (dot(normal, normal) + 1e-12)
        flat = cross(*tf.unstack(unit(tf.stop_gradient(along)), 2, axis=-2))
        is_back, normal = dot(flat, to_eye) * dot(flat, normal) < 0, unit(normal)
        paint = self._materials.at(fragments)
        if paint.bump is not None:
            normal = _bent(normal, paint.bump, along, paint.slopes)
        # A face is lit on the side that is seen, however it is wound.
        normal = tf.where(is_back, -normal, normal)
        finish = paint.color, paint.metallic, tf.maximum(paint.roughness, _SMOOTHEST)
        return Surface(
            self._origin, position, normal, bend, to_eye, *finish, paint.occlusion
        ), paint


def _eye(matrix: tf.Tensor) -> tf.Tensor:
    """The homogeneous point that goes to x = y = w = 0. It is a direction without perspective."""
    x, y, z, w = tf.unstack(matrix, 4, axis=-1)
    sides = [cross(a[..., :3], b[..., :3]) for a, b in ((y, w), (w, x), (x, y))]
    place = -(x[..., 3:] * sides[0] + y[..., 3:] * sides[1] + w[..., 3:] * sides[2])
    eye = tf.concat([place, dot(x[..., :3], sides[0])], -1)
    # Its scale keeps float32 from overflowing in any unit.
    scale = tf.where(eye[..., 3:] == 0, tf.norm(place, axis=-1, keepdims=True), abs(eye[..., 3:]))
    return eye * tf.stop_gradient(-tf.sign(dot(eye, z)) / scale)


def _bent(normal: tf.Tensor, bump: tf.Tensor, along: tf.Tensor, slopes: tf.Tensor) -> tf.Tensor:
    """Applies a normal map, in the frame of the directions in which u and v grow."""
    across, down = tf.unstack(along, 2, axis=-2)
    (u_across, v_across), (u_down, v_down) = (
        tf.split(x, 2, -1) for x in tf.unstack(slopes, 2, axis=-2)
    )
    area, extent = u_across * v_down - u_down * v_across, tf.reduce_sum(slopes**2, [-2, -1])
    scale = tf.stop_gradient(tf.where(abs(area) > _FLATTEST * extent[..., None], 1 / area, 0))
    along_u, along_v = (
        scale * (across * v_down - down * v_across),
        scale * (down * u_across - across * u_down),
    )
    tangent = unit(along_u - dot(along_u, normal) * normal)
    bitangent = cross(normal, tangent)
    bitangent *= tf.sign(dot(bitangent, along_v))
    x, y, z = tf.split(bump, 3, -1)
    return unit(x * tangent + y * bitangent + z * normal)

"""Normals and reflected light, with the names and conventions of DIRT's.

Results are float32, unless the tensors among the arguments are float64. Batch axes broadcast.
Normals and light directions are used as given, so they should have length 1.
"""

import tensorflow as tf

from diffops import _geometry
from diffops._segments import segment_sum
from diffops.ops._arguments import TensorLike, to_faces

__all__ = [
    "diffuse_directional",
    "diffuse_point",
    "specular_directional",
    "split_vertices_by_face",
    "vertex_normals",
    "vertex_normals_pre_split",
]

_EPSILON = 1e-12


def vertex_normals(vertices: TensorLike, faces: TensorLike, name: str | None = None) -> tf.Tensor:
    """Averages the normals of the faces at each vertex, whatever their areas and angles.

    A normal points to the side from which its face runs anticlockwise. Faces of no area and
    padding faces count for nothing, and a vertex that has no other face gets zero.

    Args:
        vertices: `[..., V, 3 or 4]`. A fourth coordinate is ignored.
        faces: `[F, 3]` vertex indices, from 0. A face with a negative index is padding.
        name: A name for the ops.

    Returns:
        `[..., V, 3]` unit normals.

    Examples:
        >>> vertex_normals([[0, 0, 0], [2, 0, 0], [0, 2, 0]], [[0, 1, 2]])[0].numpy().tolist()
        [0.0, 0.0, 1.0]
    """
    with tf.name_scope(name or "vertex_normals"):
        return _geometry.unit(_sum_face_normals(*_mesh(vertices, faces)), _EPSILON)


def vertex_normals_pre_split(
    vertices: TensorLike, faces: TensorLike, name: str | None = None, static: bool = False
) -> tf.Tensor:
    """Gives each vertex the normal of its one face, as after `split_vertices_by_face`.

    A vertex that is in several faces gets the sum of their unit normals.

    Args:
        vertices: `[..., V, 3 or 4]`. A fourth coordinate is ignored.
        faces: `[F, 3]` vertex indices, from 0. A face with a negative index is padding.
        name: A name for the ops.
        static: Has no effect.

    Returns:
        `[..., V, 3]`.

    Examples:
        >>> mesh = split_vertices_by_face(tf.eye(4, 3), [[0, 1, 2], [1, 0, 3]])
        >>> vertex_normals_pre_split(*mesh).shape
        TensorShape([6, 3])
    """
    with tf.name_scope(name or "vertex_normals_pre_split"):
        return _sum_face_normals(*_mesh(vertices, faces))


def split_vertices_by_face(
    vertices: TensorLike, faces: TensorLike, name: str | None = None
) -> tuple[tf.Tensor, tf.Tensor]:
    """Gives every face three vertices of its own, as flat shading needs.

    Args:
        vertices: `[..., V, 3 or 4]`.
        faces: `[F, 3]` vertex indices, from 0. A face with a negative index is padding, and
            becomes three copies of vertex 0, which draw nothing.
        name: A name for the ops.

    Returns:
        `[..., 3 * F, 3 or 4]` vertices, and `[F, 3]` int32 faces that count up from 0.

    Examples:
        >>> vertices, faces = split_vertices_by_face(tf.eye(4, 3), [[0, 1, 2], [1, 0, 3]])
        >>> vertices.shape, faces.numpy().tolist()
        (TensorShape([6, 3]), [[0, 1, 2], [3, 4, 5]])
    """
    with tf.name_scope(name or "split_vertices_by_face"):
        vertices, faces = _mesh(vertices, faces)
        split = tf.gather(vertices, tf.reshape(faces, [-1]), axis=-2)
        return split, tf.reshape(tf.range(tf.size(faces)), tf.shape(faces))


def diffuse_directional(
    vertex_normals: TensorLike,
    vertex_colors: TensorLike,
    light_direction: TensorLike,
    light_color: TensorLike,
    double_sided: bool = True,
    name: str | None = None,
) -> tf.Tensor:
    """Computes Lambertian reflection of a distant light.

    Args:
        vertex_normals: `[..., V, 3]`.
        vertex_colors: `[..., V, C]`.
        light_direction: `[..., 3]`, the way the light travels.
        light_color: `[..., C]`.
        double_sided: Whether normals that face away from the light are lit too.
        name: A name for the ops.

    Returns:
        `[..., V, C]`.

    Examples:
        >>> diffuse_directional([[0, 0, 1]], [[1, 0.5]], [0, 0, -1], [2, 2]).numpy().tolist()
        [[2.0, 1.0]]
    """
    with tf.name_scope(name or "diffuse_directional"):
        normals, colors, direction, light = _geometry.shaped_floats(
            vertex_normals=(vertex_normals, "V", 3),
            vertex_colors=(vertex_colors, "V", "C"),
            light_direction=(light_direction, 3),
            light_color=(light_color, "C"),
        )
        cosines = -_geometry.dot(normals, direction[..., None, :])
        return light[..., None, :] * colors * _rectify(cosines, double_sided)


def specular_directional(
    vertex_positions: TensorLike,
    vertex_normals: TensorLike,
    vertex_reflectivities: TensorLike,
    light_direction: TensorLike,
    light_color: TensorLike,
    camera_position: TensorLike,
    shininess: TensorLike,
    double_sided: bool = True,
    name: str | None = None,
) -> tf.Tensor:
    """Computes Phong highlights of a distant light.

    Args:
        vertex_positions: `[..., V, 3]`.
        vertex_normals: `[..., V, 3]`. Their sign makes no difference.
        vertex_reflectivities: `[..., V, C]`.
        light_direction: `[..., 3]`, the way the light travels.
        light_color: `[..., C]`.
        camera_position: `[..., 3]`.
        shininess: `[...]`, the power of the cosine between the mirrored ray and the camera.
        double_sided: Whether a ray mirrored away from the camera makes a highlight too.
        name: A name for the ops.

    Returns:
        `[..., V, C]`.

    Examples:
        >>> origin, up, down = [0, 0, 0], [0, 0, 1], [0, 0, -1]
        >>> specular_directional([origin], [up], [[0.5]], down, [1], up, 8).numpy().tolist()
        [[0.5]]
    """
    with tf.name_scope(name or "specular_directional"):
        positions, normals, colors, direction, light, camera, power = _geometry.shaped_floats(
            vertex_positions=(vertex_positions, "V", 3),
            vertex_normals=(vertex_normals, "V", 3),
            vertex_reflectivities=(vertex_reflectivities, "V", "C"),
            light_direction=(light_direction, 3),
            light_color=(light_color, "C"),
            camera_position=(camera_position, 3),
            shininess=(shininess,),
        )
        direction, power = direction[..., None, :], power[..., None, None]
        mirrored = direction - 2 * _geometry.dot(normals, direction) * normals
        to_camera = _geometry.unit(camera[..., None, :] - positions) + _EPSILON
        cosines = _rectify(_geometry.dot(to_camera, mirrored), double_sided)
        # A power below 1 has an infinite slope at 0.
        dark = tf.equal(cosines, 0)
        lit = tf.pow(tf.where(dark, tf.ones_like(cosines), cosines), power)
        highlights = tf.where(dark, tf.cast(tf.equal(power, 0), power.dtype), lit)
        return light[..., None, :] * colors * highlights


def diffuse_point(
    vertex_positions: TensorLike,
    vertex_normals: TensorLike,
    vertex_colors: TensorLike,
    light_position: TensorLike,
    light_color: TensorLike,
    double_sided: bool = True,
    name: str | None = None,
) -> tf.Tensor:
    """Computes Lambertian reflection of a point light, which does not fade with distance.

    Args:
        vertex_positions: `[..., V, 3]`.
        vertex_normals: `[..., V, 3]`.
        vertex_colors: `[..., V, C]`.
        light_position: `[..., 3]`.
        light_color: `[..., C]`.
        double_sided: If False, only normals that face *away* from the light are lit, as in DIRT.
            That is the opposite of `diffuse_directional`.
        name: A name for the ops.

    Returns:
        `[..., V, C]`.

    Examples:
        >>> diffuse_point([[0, 0, 0]], [[0, 0, 1]], [[0.5]], [0, 0, 8], [1]).numpy().tolist()
        [[0.5]]
    """
    with tf.name_scope(name or "diffuse_point"):
        positions, normals, colors, source, light = _geometry.shaped_floats(
            vertex_positions=(vertex_positions, "V", 3),
            vertex_normals=(vertex_normals, "V", 3),
            vertex_colors=(vertex_colors, "V", "C"),
            light_position=(light_position, 3),
            light_color=(light_color, "C"),
        )
        cosines = _geometry.dot(normals, _geometry.unit(positions - source[..., None, :], _EPSILON))
        return light[..., None, :] * colors * _rectify(cosines, double_sided)


def _rectify(cosines: tf.Tensor, double_sided: bool) -> tf.Tensor:
    return tf.abs(cosines) if double_sided else tf.maximum(cosines, 0)


def _mesh(vertices: TensorLike, faces: TensorLike) -> tuple[tf.Tensor, tf.Tensor]:
    """Converts and checks. Padding faces become (0, 0, 0), which has no area."""
    (vertices,) = _geometry.shaped_floats(vertices=(vertices, "V", (3, 4)))
    indices = to_faces(faces, vertices)
    if not indices.shape.is_compatible_with([None, 3]):
        raise ValueError(f"`faces` must have shape [F, 3], got {indices.shape}.")
    indices = tf.ensure_shape(indices, [None, 3])
    padding = tf.reduce_any(indices < 0, -1, keepdims=True)
    return vertices, tf.where(padding, tf.zeros_like(indices), indices)


def _sum_face_normals(vertices: tf.Tensor, faces: tf.Tensor) -> tf.Tensor:
    positions = _geometry.homogeneous(vertices)[..., :3]
    first, second, third = [tf.gather(positions, x, axis=-2) for x in tf.unstack(faces, axis=1)]
    normals = _geometry.unit(_geometry.cross(second - first, third - first), _EPSILON)
    # Segments lie along the first axis: [..., F, 3] to [F, 3, ...], and [V, 3, ...] back.
    normals = _rotate_axes(normals, -2)
    sums = segment_sum(
        tf.concat([normals] * 3, 0), tf.reshape(tf.transpose(faces), [-1]), tf.shape(positions)[-2]
    )
    return tf.ensure_shape(_rotate_axes(sums, 2), positions.shape)


def _rotate_axes(tensor: tf.Tensor, first: int) -> tf.Tensor:
    axes = tf.range(tf.rank(tensor))
    return tf.transpose(tensor, tf.concat([axes[first:], axes[:first]], 0))

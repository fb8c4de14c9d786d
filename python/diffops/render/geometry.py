"""Normals, and losses that keep a mesh smooth and even while it is fitted.

Each takes `points` `[B, V, 3]` and `faces` `[B, F, 3]`, where a batch axis that is 1 or absent is
broadcast. A face with a negative index is padding, and so is a point that no face names.
"""

import tensorflow as tf

from diffops import _geometry
from diffops.ops._arguments import TensorLike
from diffops.render._faces import Faces


def vertex_normals(points: TensorLike, faces: TensorLike, name: str | None = None) -> tf.Tensor:
    """Averages the normals of the faces at each point, weighted by their areas.

    Args:
        points: `[B, V, 3]`. The batch axis may be 1 or absent, here and in `faces`.
        faces: `[B, F, 3]`. A face with a negative index is padding.
        name: A name for the ops.

    Returns:
        `[B, V, 3]` unit normals, towards the side from which the faces run anticlockwise. A point
        with no face gets zero.

    Examples:
        >>> vertex_normals([[0, 0, 0], [2, 0, 0], [0, 2, 0]], [[0, 1, 2]])[0].numpy().tolist()
        [0.0, 0.0, 1.0]
    """
    with tf.name_scope(name or "vertex_normals"):
        mesh = Faces(points, faces)
        return _geometry.unit(mesh.sum_at_corners(mesh.normals()))


def laplacian_loss(points: TensorLike, faces: TensorLike, name: str | None = None) -> tf.Tensor:
    """The mean distance from each point to the mean of its neighbours.

    Args:
        points: As for `vertex_normals`.
        faces: Likewise.
        name: A name for the ops.

    Returns:
        One number, to which every mesh of a batch counts equally.

    Examples:
        >>> float(laplacian_loss([[0, 0, 0], [2, 0, 0], [4, 0, 0]], [[0, 1, 2]]))
        2.0
    """
    with tf.name_scope(name or "laplacian_loss"):
        mesh = Faces(points, faces)
        edges = mesh.edges()
        once = tf.cast(edges.is_first & edges.is_real, mesh.dtype)[:, None]
        steps, ends = once * mesh.between(edges.start, edges.end), tf.concat(edges[:2], 0)
        neighbours = mesh.count_at_points(tf.concat([once, once], 0), ends)
        pulls = mesh.sum_at_points(tf.concat([steps, -steps], 0), ends) / tf.maximum(neighbours, 1)
        return mesh.mean(_length(pulls), neighbours[:, 0] > 0, mesh.mesh_of_point)


def edge_length_loss(
    points: TensorLike, faces: TensorLike, target_length: TensorLike = 0.0, name: str | None = None
) -> tf.Tensor:
    """The mean square of each edge's length less `target_length`.

    Args:
        points: As for `vertex_normals`.
        faces: Likewise.
        target_length: One number, or `[B]` with one for each mesh, in the points' units.
        name: A name for the ops.

    Returns:
        One number, to which every mesh of a batch counts equally.

    Examples:
        >>> round(float(edge_length_loss([[0, 0, 0], [3, 0, 0], [0, 4, 0]], [[0, 1, 2]], 4)), 3)
        0.667
    """
    with tf.name_scope(name or "edge_length_loss"):
        mesh = Faces(points, faces)
        edges = mesh.edges()
        target = tf.cast(tf.convert_to_tensor(target_length, dtype_hint=mesh.dtype), mesh.dtype)
        batch = mesh.static_shape[:-2]
        if not any(target.shape.is_compatible_with(x) for x in ([], [1], batch)):
            raise ValueError(
                f"`target_length` must be one number, or one for each mesh, got shape "
                f"{target.shape} for meshes of shape {mesh.static_shape}."
            )
        meshes = tf.gather(mesh.mesh_of_face, edges.face)
        targets = tf.gather(tf.broadcast_to(target, [mesh.count]), meshes)
        errors = tf.square(_length(mesh.between(edges.start, edges.end)) - targets)
        return mesh.mean(errors, edges.is_first & edges.is_real, meshes)


def normal_consistency_loss(
    points: TensorLike, faces: TensorLike, name: str | None = None
) -> tf.Tensor:
    """The mean of 1 - cos(angle) between the faces on the two sides of each edge.

    It is zero for a flat mesh, whichever way each face is wound. Faces of no area do not count.

    Args:
        points: As for `vertex_normals`.
        faces: Likewise.
        name: A name for the ops.

    Returns:
        One number, to which every mesh of a batch counts equally.

    Examples:
        >>> corner = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]]
        >>> float(normal_consistency_loss(corner, [[0, 1, 2], [1, 0, 3]]))
        1.0
    """
    with tf.name_scope(name or "normal_consistency_loss"):
        mesh = Faces(points, faces)
        edges = mesh.edges()
        normals = tf.gather(_geometry.unit(mesh.normals()), edges.face)
        has_area = tf.reduce_any(tf.not_equal(normals, 0), -1)
        cosines = _geometry.dot(normals[1:], normals[:-1])[:, 0]
        # Faces that are wound alike run along their edge in opposite directions.
        cosines = tf.where(tf.equal(edges.start[1:], edges.end[:-1]), cosines, -cosines)
        counts = ~edges.is_first[1:] & has_area[1:] & has_area[:-1]
        return mesh.mean(1 - cosines, counts, tf.gather(mesh.mesh_of_face, edges.face[1:]))


def _length(vectors: tf.Tensor) -> tf.Tensor:
    """Its gradient at zero is zero."""
    return _geometry.dot(vectors, _geometry.unit(vectors))[..., 0]

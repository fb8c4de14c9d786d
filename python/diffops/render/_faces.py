"""A batch of padded meshes as one list of points and one of faces."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from diffops import _geometry
from diffops._library import kernels
from diffops._portable import is_portable
from diffops._segments import segment_sum
from diffops.ops._arguments import TensorLike, to_faces
from diffops.ops._tensors import extents


class Edges(NamedTuple):
    """The three sides of every face, sorted so that those of one edge are neighbours."""

    start: tf.Tensor
    end: tf.Tensor
    face: tf.Tensor
    is_first: tf.Tensor  # Of its edge. Each side that is not repeats the one before it.
    is_real: tf.Tensor  # It is no padding, and joins two vertices.


class Faces:
    """No shape here depends on the indices, so XLA compiles it all."""

    def __init__(self, points: TensorLike, faces: TensorLike) -> None:
        # Map coordinates would not survive float32, but their differences do.
        is_exact = isinstance(points, np.ndarray) and points.dtype == np.float64
        (points,) = _geometry.shaped_floats(
            points=(tf.constant(points) if is_exact else points, "V", 3)
        )
        self.dtype = tf.float32 if is_exact else points.dtype
        indices = _geometry.require_shape("faces", to_faces(faces, points), ["F", 3])
        if {points.shape.rank, indices.shape.rank} - {2, 3}:
            raise ValueError(
                "`points` and `faces` must have shapes [V, 3] and [F, 3], with a batch axis or "
                f"without, got {points.shape} and {indices.shape}."
            )
        if not is_portable() and tf.get_static_value(indices) is None:
            # This culls nothing. On the CPU it refuses a bad index, which no stock op does in XLA.
            blank = tf.zeros([extents(points)[-2], 4])
            indices = kernels.diffops_cull(blank, indices, "back")
        shapes = {"points": points.shape[:-2], "faces": indices.shape[:-2]}
        _geometry.require_broadcast("a batch axis", shapes)
        batch = tf.broadcast_dynamic_shape(tf.shape(points)[:-2], tf.shape(indices)[:-2])
        self.shape = tf.concat([batch, tf.shape(points)[-2:]], 0)
        self.static_shape = tf.broadcast_static_shape(*shapes.values()) + points.shape[-2:]
        self.count = tf.reduce_prod(batch)
        each, sides = tf.cast(extents(points)[-2], tf.int64), extents(indices)[-2]
        indices = tf.reshape(
            tf.broadcast_to(tf.cast(indices, tf.int64), tf.concat([batch, [sides, 3]], 0)),
            [self.count, sides, 3],
        )
        meshes = tf.cast(tf.range(self.count), tf.int64)
        is_real = tf.reduce_all(indices >= 0, -1, keepdims=True)
        # Padding reads a spare point, and a bad index one of NaN.
        spare = each * tf.cast(self.count, tf.int64)
        rows = tf.where(indices < each, indices + each * meshes[:, None, None], spare + 1)
        self.corners = tf.reshape(tf.where(is_real, rows, spare), [-1, 3])
        flat = tf.reshape(tf.broadcast_to(points, self.shape), [-1])
        spares = tf.constant([0] * 3 + [np.nan] * 3, flat.dtype)
        # The reshape makes a gather's gradient dense. Concat would split a sparse one into parts
        # whose sizes depend on the indices.
        self.points = tf.reshape(tf.concat([flat, spares], 0), [-1, 3])
        self.mesh_of_face = tf.repeat(meshes, sides)
        self.mesh_of_point = tf.repeat(meshes, each)

    def between(self, start: tf.Tensor, end: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.gather(self.points, end) - tf.gather(self.points, start), self.dtype)

    def normals(self) -> tf.Tensor:
        """Of the faces. Each is twice as long as its face is large."""
        first, second, third = tf.unstack(self.corners, 3, axis=1)
        return _geometry.cross(self.between(first, second), self.between(first, third))

    def sum_at_points(self, values: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        return segment_sum(values, rows, tf.shape(self.points)[0])[:-2]

    def count_at_points(self, counts: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        """Sums zeros and ones, which are exact in any order."""
        return tf.math.unsorted_segment_sum(counts, rows, tf.shape(self.points)[0])[:-2]

    def sum_at_corners(self, of_faces: tf.Tensor) -> tf.Tensor:
        """Takes a vector for each face to the shape of the points."""
        sums = self.sum_at_points(tf.repeat(of_faces, 3, 0), tf.reshape(self.corners, [-1]))
        return tf.ensure_shape(tf.reshape(sums, self.shape), self.static_shape)

    def edges(self) -> Edges:
        start, end = (tf.reshape(x, [-1]) for x in (self.corners, tf.roll(self.corners, -1, 1)))
        keys = tf.minimum(start, end) * tf.shape(self.points, tf.int64)[0] + tf.maximum(start, end)
        order = tf.math.top_k(keys, tf.size(keys)).indices
        start, end, keys = (tf.gather(x, order) for x in (start, end, keys))
        is_first = tf.not_equal(keys, tf.pad(keys, [[1, 0]], constant_values=-1)[:-1])
        return Edges(start, end, order // 3, is_first, tf.not_equal(start, end))

    def mean(self, values: tf.Tensor, counts: tf.Tensor, meshes: tf.Tensor) -> tf.Tensor:
        """Over the meshes, of each one's mean over the values that count."""
        kept = tf.cast(tf.where(counts, values, tf.zeros_like(values)), tf.float64)
        sums = segment_sum(kept, meshes, self.count)
        numbers = tf.math.unsorted_segment_sum(tf.cast(counts, tf.float64), meshes, self.count)
        total = tf.reduce_sum(sums / tf.maximum(numbers, 1))
        return tf.cast(total / tf.cast(tf.maximum(self.count, 1), tf.float64), self.dtype)

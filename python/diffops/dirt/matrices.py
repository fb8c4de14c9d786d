"""Transforms for row vectors, `point @ matrix`, with the names and conventions of DIRT's.

Results are float32, unless the tensors among the arguments are float64.
"""

import functools
import itertools

import tensorflow as tf

from diffops import _geometry
from diffops.ops._arguments import TensorLike

__all__ = [
    "compose",
    "pad_3x3_to_4x4",
    "perspective_projection",
    "rodrigues",
    "scale",
    "translation",
]


def rodrigues(
    vectors: TensorLike, name: str | None = None, three_by_three: bool = False
) -> tf.Tensor:
    """Builds rotations from axis-angle vectors.

    The matrix turns columns by the right-hand rule, so it turns rows the other way.

    Args:
        vectors: `[..., 3]`, each along its axis and as long as its angle in radians.
        name: A name for the ops.
        three_by_three: Whether to leave out the homogeneous row and column.

    Returns:
        `[..., 4, 4]` or `[..., 3, 3]`.

    Examples:
        >>> quarter_turn = rodrigues([0, 0, 1.5708])
        >>> round(float(quarter_turn[0, 1]))  # +x goes to -y.
        -1
    """
    with tf.name_scope(name or "rodrigues"):
        (vectors,) = _geometry.shaped_floats(vectors=(vectors, 3))
        rotation = _geometry.rotation(vectors)
        return rotation if three_by_three else _geometry.affine(rotation)


def translation(x: TensorLike, name: str | None = None) -> tf.Tensor:
    """Builds translations.

    Args:
        x: `[..., 3]` displacements.
        name: A name for the ops.

    Returns:
        `[..., 4, 4]`, with `x` in the last row.

    Examples:
        >>> translation([4, 5, 6])[3].numpy().tolist()
        [4.0, 5.0, 6.0, 1.0]
    """
    with tf.name_scope(name or "translation"):
        (x,) = _geometry.shaped_floats(x=(x, 3))
        return _geometry.affine(tf.eye(3, dtype=x.dtype), x)


def scale(x: TensorLike, name: str | None = None) -> tf.Tensor:
    """Builds scalings about the origin.

    Args:
        x: `[..., 3]`, a factor for each axis.
        name: A name for the ops.

    Returns:
        `[..., 4, 4]`, diagonal.

    Examples:
        >>> tf.linalg.diag_part(scale([2, 3, 4])).numpy().tolist()
        [2.0, 3.0, 4.0, 1.0]
    """
    with tf.name_scope(name or "scale"):
        (x,) = _geometry.shaped_floats(x=(x, 3))
        return tf.linalg.diag(_geometry.homogeneous(x))


def perspective_projection(
    near: TensorLike,
    far: TensorLike,
    right: TensorLike,
    aspect: TensorLike,
    name: str | None = None,
) -> tf.Tensor:
    """Builds projections to clip space, for a camera that looks down -z.

    Args:
        near: `[...]`, the distance to the near plane. All four arguments broadcast.
        far: `[...]`, the distance to the far plane.
        right: `[...]`, half the width of the view at the near plane.
        aspect: `[...]`, the image's height over its width. `diffops.render.perspective` takes
            the reciprocal.
        name: A name for the ops.

    Returns:
        `[..., 4, 4]`.

    Examples:
        >>> perspective_projection(0.1, 20, right=[0.05, 0.1], aspect=480 / 640).shape
        TensorShape([2, 4, 4])
    """
    with tf.name_scope(name or "perspective_projection"):
        near, far, right, aspect = _geometry.shaped_floats(
            near=(near,), far=(far,), right=(right,), aspect=(aspect,)
        )
        return _geometry.matrix(
            [
                [near / right, 0, 0, 0],
                [0, near / right / aspect, 0, 0],
                [0, 0, (far + near) / (near - far), -1],
                [0, 0, 2 * far * near / (near - far), 0],
            ]
        )


def pad_3x3_to_4x4(matrix: TensorLike, name: str | None = None) -> tf.Tensor:
    """Makes linear maps homogeneous.

    Args:
        matrix: `[..., 3, 3]`.
        name: A name for the ops.

    Returns:
        `[..., 4, 4]`, whose last row and column are those of the identity.

    Examples:
        >>> pad_3x3_to_4x4(tf.ones([3, 3]))[3].numpy().tolist()
        [0.0, 0.0, 0.0, 1.0]
    """
    with tf.name_scope(name or "pad_3x3_to_4x4"):
        (matrix,) = _geometry.shaped_floats(matrix=(matrix, 3, 3))
        return _geometry.affine(matrix)


def compose(*matrices: TensorLike) -> tf.Tensor:
    """Multiplies transforms, without the TF32 rounding that `tf.matmul` has on a GPU.

    Args:
        *matrices: Each `[..., 4, 4]`, or other sizes that multiply. The first acts first, and
            batch axes broadcast.

    Returns:
        Their product, or the `[4, 4]` identity if there are none.

    Examples:
        >>> compose(translation([1, 1, 1]), scale([2, 3, 4]))[3].numpy().tolist()
        [2.0, 3.0, 4.0, 1.0]
    """
    with tf.name_scope("compose"):
        if not matrices:
            return tf.eye(4)
        tensors = _geometry.shaped_floats(
            **{f"matrices[{i}]": (x, f"M{i}", f"N{i}") for i, x in enumerate(matrices)}
        )
        factors = tensors[:1]
        for i, (left, right) in enumerate(itertools.pairwise(tensors), 1):
            rows = left.shape[-1] or "M"
            factors.append(_geometry.require_shape(f"matrices[{i}]", right, [rows, "N"]))
        return functools.reduce(_geometry.multiply, factors)

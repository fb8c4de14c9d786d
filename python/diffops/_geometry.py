"""Argument checks and small-matrix arithmetic for the cameras and for DIRT's helpers."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from diffops.ops._arguments import TensorLike, to_floats

# A size, a choice of sizes, or a letter for a size that must broadcast between arguments.
Axis = int | tuple[int, ...] | str


def holds_tensor(value: TensorLike) -> bool:
    return any(map(tf.is_tensor, tf.nest.flatten(value)))


def floats(**arguments: TensorLike) -> list[tf.Tensor]:
    """Converts to float32, or to float64 if the tensors among the arguments are.

    A NumPy array never decides, so that what is built from one multiplies with what is built from
    a list.
    """
    values = {name: _pack(x) if holds_tensor(x) else x for name, x in arguments.items()}
    any_tensor = any(map(tf.is_tensor, values.values()))
    return to_floats(values, (tf.float32, tf.float64) if any_tensor else (tf.float32,))


def _pack(value: TensorLike) -> tf.Tensor:
    # TensorFlow converts a list that holds tensors, but not one that holds Keras variables.
    read = tf.nest.map_structure(lambda x: tf.convert_to_tensor(x) if tf.is_tensor(x) else x, value)
    return tf.convert_to_tensor(read)


def shaped_floats(**arguments: tuple[Any, ...]) -> list[tf.Tensor]:
    """Converts each `name=(value, *last_axes)`, and checks that all of them broadcast."""
    tensors = floats(**{name: given[0] for name, given in arguments.items()})
    return require_shapes(arguments, tensors)


def require_shapes(
    arguments: Mapping[str, tuple[Any, ...]], tensors: Sequence[tf.Tensor]
) -> list[tf.Tensor]:
    """Checks the tensors that the arguments of `shaped_floats` became."""
    checked = []
    groups: dict[str, dict[str, tf.TensorShape]] = {"batch axes": {}}
    for (name, given), tensor in zip(arguments.items(), tensors, strict=True):
        axes = given[1:]
        checked.append(require_shape(name, tensor, axes))
        if tensor.shape.rank is not None:
            start = tensor.shape.rank - len(axes)
            groups["batch axes"][name] = tensor.shape[:start]
            for i, axis in enumerate(axes, start):
                if isinstance(axis, str):
                    groups.setdefault(f"an axis {axis}", {})[name] = tensor.shape[i : i + 1]
    for what, shapes in groups.items():
        require_broadcast(what, shapes)
    return checked


def require_shape(name: str, tensor: tf.Tensor, axes: Sequence[Axis]) -> tf.Tensor:
    """Checks the last axes. A fixed size that is not yet known is checked when the graph runs."""
    shape = tensor.shape
    if shape.rank is None:
        return tensor
    start = shape.rank - len(axes)
    if start < 0 or not all(map(_fits, shape[start:], axes)):
        need = [" or ".join(map(str, x)) if isinstance(x, tuple) else str(x) for x in axes]
        raise ValueError(f"`{name}` must have shape [..., {', '.join(need)}], got {shape}.")
    fixed = [None] * start + [axis if isinstance(axis, int) else None for axis in axes]
    return tensor if shape.merge_with(fixed) == shape else tf.ensure_shape(tensor, fixed)


def _fits(size: int | None, axis: Axis) -> bool:
    if size is None or isinstance(axis, str):
        return True
    return size in axis if isinstance(axis, tuple) else size == axis


def require_broadcast(what: str, shapes: Mapping[str, tf.TensorShape]) -> None:
    seen: dict[int, tuple[str, int]] = {}
    for name, shape in shapes.items():
        for axis, size in enumerate(shape.as_list()[::-1]):
            if size is not None and size != 1:
                other, other_size = seen.setdefault(axis, (name, size))
                if size != other_size:
                    raise ValueError(
                        f"`{name}` must have {what} to broadcast with `{other}`'s "
                        f"{shapes[other].as_list()}, got {shape.as_list()}."
                    )


def multiply(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    """The matrix product, in full precision.

    On a GPU, `tf.matmul` and `tf.einsum` round float32 to TF32, which moves vertices by pixels.
    """
    return tf.reduce_sum(left[..., None] * right[..., None, :, :], -2)


def dot(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    """`[..., N]` and `[..., N]` to `[..., 1]`."""
    return tf.reduce_sum(left * right, -1, keepdims=True)


def cross(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    """Broadcasts, unlike `tf.linalg.cross`. Parallel vectors give zero, with zero gradient."""
    plus = _cycle(left, 1) * _cycle(right, 2)
    minus = _cycle(left, 2) * _cycle(right, 1)
    # A fused multiply-add leaves a rounding error for equal products, which `unit` would enlarge.
    parallel = tf.reduce_all(tf.equal(plus, minus), -1, keepdims=True)
    return tf.where(parallel, tf.zeros_like(plus), plus - minus)


def _cycle(vectors: tf.Tensor, first: int) -> tf.Tensor:
    return tf.concat([vectors[..., first:], vectors[..., :first]], -1)


def unit(vectors: tf.Tensor, epsilon: float = 0.0) -> tf.Tensor:
    """Divides by the length plus `epsilon`. Zero stays zero, with zero gradient."""
    squared = dot(vectors, vectors)
    zero = tf.equal(squared, 0)
    length = tf.sqrt(tf.where(zero, tf.ones_like(squared), squared))
    return tf.where(zero, tf.zeros_like(vectors), vectors / (length + epsilon))


def homogeneous(points: tf.Tensor) -> tf.Tensor:
    """`[..., 3 or 4]` to `[..., 4]`, where a missing w is 1."""
    size = points.shape[-1]
    if size == 4:
        return points
    if size == 3:
        return tf.concat([points, tf.ones_like(points[..., :1])], -1)
    # With any other size than 3 or 4, either `tf.ones` or `require_shape` fails in the graph.
    shape = tf.shape(points)
    w = tf.ones(tf.concat([shape[:-1], tf.minimum(4 - shape[-1:], 1)], 0), points.dtype)
    return require_shape("points", tf.concat([points, w], -1), [4])


def matrix(rows: Sequence[Sequence[tf.Tensor | int]]) -> tf.Tensor:
    """Builds `[..., rows, columns]` from numbers and from tensors that broadcast to `[...]`."""
    zero = sum([tf.zeros_like(x) for row in rows for x in row if tf.is_tensor(x)])
    return tf.stack([tf.stack([zero + x for x in row], -1) for row in rows], -2)


def rotation(vectors: tf.Tensor) -> tf.Tensor:
    """The `[..., 3, 3]` matrix that turns columns about each vector, by its length in radians."""
    vectors = vectors + 1e-12  # Gives the zero vector an axis, and with it the true gradient.
    axis = unit(vectors)
    angle = dot(axis, vectors)[..., None]
    x, y, z = tf.unstack(axis, 3, axis=-1)
    return (
        tf.cos(angle) * tf.eye(3, dtype=vectors.dtype)
        # This is 1 - cos(angle), which would cancel for small angles.
        + 2 * tf.square(tf.sin(angle / 2)) * axis[..., None] * axis[..., None, :]
        + tf.sin(angle) * matrix([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    )


def affine(linear: tf.Tensor, offset: tf.Tensor | None = None) -> tf.Tensor:
    """The `[..., 4, 4]` matrix that takes a row `p` to `p @ linear + offset`."""
    if offset is None:
        offset = tf.zeros([3], linear.dtype)
    padded = tf.concat([linear, tf.zeros_like(linear[..., :1])], -1)
    padded = tf.concat([padded, tf.zeros_like(padded[..., :1, :])], -2)
    return tf.where([[True], [True], [True], [False]], padded, homogeneous(offset)[..., None, :])

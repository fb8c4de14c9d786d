"""The function `deformable_attention`."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from diffops._library import kernels
from diffops._portable import call_portable, is_portable
from diffops.ops._arguments import (
    FLOATS,
    TensorLike,
    inspect_visible,
    require_choice,
    to_coordinates,
    to_floats,
    to_indices,
    warn_if_coarse,
)
from diffops.ops._sampling import (
    MAX_LEVEL_SIDE,
)
from diffops.ops.deformable_attention import portable

SAMPLINGS = ("bilinear", "discrete")


def deformable_attention(
    value: TensorLike,
    level_shapes: TensorLike,
    locations: TensorLike,
    weights: TensorLike,
    *,
    softmax: bool = False,
    points_per_level: Sequence[int] | None = None,
    sampling: str = "bilinear",
    name: str | None = None,
) -> tf.Tensor:
    """Multi-scale deformable attention: for each query and head, a weighted sum of samples.

    docs/deformable-attention.md has the formula and the conventions.

    Args:
        value: `[B, S, M, D]` for `M` heads of `D` channels: the levels in turn, each row by row.
            float32, float64, float16 or bfloat16.
        level_shapes: `[L, 2]` integers, each level's `(height, width)`. Their areas add up to `S`.
        locations: `[B, Q, M, L, P, 2]` as `(x, y)`, with 0 and 1 at a level's outer edges. Beside
            half-precision values, keep them float32.
        weights: `[B, Q, M, L, P]`, of the value's type or, beside half precision, float32.
        softmax: Whether `weights` are logits, to be normalised over all of a head's points.
        points_per_level: Each level's number of points. With it, the `L` and `P` axes of
            `locations` and `weights` are one axis.
        sampling: `"bilinear"`, or `"discrete"` to read one pixel as RT-DETRv2 does.
        name: A name for the op.

    Returns:
        `[B, Q, M * D]`, of the value's type.

    Examples:
        >>> value = tf.ones([1, 6 * 8 + 3 * 4, 2, 16])
        >>> locations, logits = tf.fill([1, 5, 2, 2, 4, 2], 0.5), tf.zeros([1, 5, 2, 2, 4])
        >>> deformable_attention(value, [(6, 8), (3, 4)], locations, logits, softmax=True).shape
        TensorShape([1, 5, 32])
    """
    require_choice("sampling", sampling, SAMPLINGS)
    if points_per_level is not None and (
        np.ndim(points_per_level) != 1 or not len(points_per_level)
    ):
        raise ValueError(
            f"`points_per_level` must list a count for each level, got {points_per_level!r}."
        )
    [value] = to_floats({"value": value}, FLOATS)
    shapes = _to_level_shapes(level_shapes)
    pixels = value.shape[1] if value.shape.rank == 4 else None
    if pixels is not None:
        inspect_visible(level_shapes, shapes, _check_level_shapes, pixels)
    locations = to_coordinates("locations", locations, value.dtype)
    warn_if_coarse("diffops.deformable_attention", "locations", locations)
    inputs = [value, shapes, locations, to_coordinates("weights", weights, value.dtype)]
    options: dict[str, Any] = {
        "softmax": bool(softmax),
        "points_per_level": [] if points_per_level is None else list(points_per_level),
        "sampling": sampling,
    }
    op = kernels.diffops_deformable_attention
    if is_portable():
        return call_portable(
            op, portable.deformable_attention, inputs, name or "deformable_attention", **options
        )
    return op(*inputs, **options, name=name)


def _to_level_shapes(given: TensorLike) -> tf.Tensor:
    """Equal numbers give the same tensor, which TensorFlow then copies to a GPU only once."""
    if isinstance(given, (list, tuple, np.ndarray)) and tf.executing_eagerly():
        with contextlib.suppress(TypeError, ValueError):
            array = np.asarray(given)
            if array.dtype.kind == "i" and array.size <= 1024:
                return _cached_indices(array.astype(np.int64).tobytes(), array.shape)
    return to_indices("level_shapes", given)


@functools.lru_cache(256)
def _cached_indices(contents: bytes, shape: tuple[int, ...]) -> tf.Tensor:
    return tf.constant(np.frombuffer(contents, np.int64).reshape(shape).copy())


def _check_level_shapes(shapes: np.ndarray, pixels: int) -> None:
    if shapes.ndim != 2 or shapes.shape[1] != 2 or not shapes.size:
        return  # The op says so.
    sizes = shapes.tolist()
    for size in sizes:
        if min(size) < 0 or max(size) > MAX_LEVEL_SIDE:
            raise ValueError(
                f"`level_shapes` must hold sizes from 0 to {MAX_LEVEL_SIDE}, got {size}."
            )
    total = sum(height * width for height, width in sizes)  # AutoGraph warns of a `:=`.
    if total != pixels:
        raise ValueError(
            f"`level_shapes` must add up to the {pixels} pixels of `value`, got {total}."
        )

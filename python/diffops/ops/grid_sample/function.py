"""The functions `grid_sample` and `resample`."""

from typing import Any

import tensorflow as tf

from diffops._library import kernels
from diffops._portable import call_portable, is_portable
from diffops.ops._arguments import (
    FLOATS,
    TensorLike,
    require_choice,
    to_coordinates,
    to_floats,
    warn_if_coarse,
)
from diffops.ops._tensors import extents, product, widen
from diffops.ops.grid_sample import portable

MODES = "bilinear", "nearest", "bicubic"
PADDING_MODES = "zeros", "border", "reflection"


def grid_sample(
    images: TensorLike,
    grid: TensorLike,
    *,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
    name: str | None = None,
) -> tf.Tensor:
    """Samples images or volumes at a grid of points, as PyTorch's does, with channels last.

    See docs/grid-sample.md.

    Args:
        images: `[B, H, W, C]`, or volumes `[B, D, H, W, C]`. float32, float64, float16 or bfloat16.
        grid: `[B, ..., 2]` as `(x, y)`, or `[B, ..., 3]` as `(x, y, z)`, from -1 to 1 across the
            image. Of the images' type or, beside half precision, float32. Points in half
            precision miss by whole pixels on a wide image, and give a warning.
        mode: `"bilinear"`, `"nearest"` or, for images, `"bicubic"`.
        padding_mode: What lies outside: `"zeros"`, `"border"` or `"reflection"`.
        align_corners: Whether -1 and 1 are the centres of the outer pixels, not their outer edges.
        name: A name for the op.

    Returns:
        `[B, ..., C]`, of the images' type.

    Examples:
        >>> images = tf.reshape([1.0, 2, 3, 4], [1, 2, 2, 1])
        >>> grid_sample(images, [[[0, 0], [1, -1]]], align_corners=True).numpy().ravel()
        array([2.5, 2. ], dtype=float32)
    """
    units = "centres" if align_corners else "edges"
    return _sample(images, "grid", grid, mode, padding_mode, units, name or "grid_sample")


def resample(
    images: TensorLike,
    positions: TensorLike,
    *,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    name: str | None = None,
) -> tf.Tensor:
    """As `grid_sample`, in pixels, as TensorFlow Addons' `resampler` was.

    Args:
        images: `[B, H, W, C]`, or volumes `[B, D, H, W, C]`.
        positions: `[B, ..., 2]` as `(x, y)`, or `[B, ..., 3]` as `(x, y, z)`. Pixels' centres are
            at whole numbers.
        mode: As for `grid_sample`.
        padding_mode: Likewise. A reflection turns at the centres of the outer pixels.
        name: A name for the op.

    Returns:
        `[B, ..., C]`, of the images' type.

    Examples:
        >>> images = tf.reshape([1.0, 2, 3, 4], [1, 2, 2, 1])
        >>> resample(images, [[[0, 1], [0.5, 0]]]).numpy().ravel()
        array([3. , 1.5], dtype=float32)
    """
    return _sample(images, "positions", positions, mode, padding_mode, "pixels", name or "resample")


def _sample(
    images: TensorLike,
    label: str,
    points: TensorLike,
    mode: str,
    padding_mode: str,
    units: str,
    name: str,
) -> tf.Tensor:
    require_choice("mode", mode, MODES)
    require_choice("padding_mode", padding_mode, PADDING_MODES)
    [images] = to_floats({"images": images}, FLOATS)
    points = to_coordinates(label, points, images.dtype)
    function = "diffops.resample" if units == "pixels" else "diffops.grid_sample"
    warn_if_coarse(function, label, points)
    points = widen(points)
    volume = _count_axes(images.shape, label, points.shape) == 3
    options: dict[str, Any] = dict(volume=volume, mode=mode, padding_mode=padding_mode, units=units)

    def sample(grid: tf.Tensor) -> tf.Tensor:
        op = kernels.diffops_grid_sample
        if is_portable():
            return call_portable(op, portable.grid_sample, [images, grid], name, **options)
        return op(images, grid, **options, name=name)

    if points.shape.rank == 4:
        return sample(points)
    # The op takes rows of points. It is fastest if neighbours there are near in the image.
    if points.shape.rank is None:
        sizes = tf.shape(points)
        output = sample(tf.reshape(points, [sizes[0], 1, tf.reduce_prod(sizes[1:-1]), sizes[-1]]))
        return tf.reshape(output, tf.concat([sizes[:-1], tf.shape(output)[-1:]], 0))
    batch, *middle, last = extents(points)
    output = sample(tf.reshape(points, [batch, product(middle[:-1]), product(middle[-1:]), last]))
    return tf.reshape(output, [batch, *middle, extents(output, 4)[-1]])


def _count_axes(images: tf.TensorShape, label: str, points: tf.TensorShape) -> int:
    """2 for images and 3 for volumes. Where neither shape tells, they are images."""
    if images.rank not in (None, 4, 5):
        raise ValueError(f"`images` must have shape [B, H, W, C] or [B, D, H, W, C], got {images}.")
    last = points[-1] if points.rank else None
    axes = images.rank - 2 if images.rank else 2 + (last == 3)
    batches = {shape[0] for shape in (images, points) if shape.rank} - {None}
    if points.rank in (0, 1) or last not in (None, axes) or len(batches) > 1:
        raise ValueError(
            f"`{label}` must have shape [B, ..., {axes}] beside `images` of shape {images}, "
            f"got {points}."
        )
    return axes

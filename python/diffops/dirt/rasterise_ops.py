"""DIRT's four rasterisers, on diffops's kernels."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from diffops import _geometry, render
from diffops.ops._arguments import TensorLike
from diffops.ops.rasterise import rasterise as _rasterise

__all__ = ["rasterise", "rasterise_batch", "rasterise_batch_deferred", "rasterise_deferred"]


def rasterise(
    background: TensorLike,
    vertices: TensorLike,
    vertex_colors: TensorLike,
    faces: TensorLike,
    height: int | None = None,
    width: int | None = None,
    channels: int | None = None,
    name: str | None = None,
) -> tf.Tensor:
    """Draws one image, as `diffops.rasterise` does.

    Args:
        background: `[H, W, C]`, for any `C`.
        vertices: `[V, 4]`, in clip space.
        vertex_colors: `[V, C]`.
        faces: `[F, 3]`.
        height: If given, the background must have it. So for `width` and `channels`.
        width: See `height`.
        channels: See `height`.
        name: A name for the op.

    Returns:
        `[H, W, C]`.

    Examples:
        >>> vertices = [[-1, -1, 0, 1], [1, -1, 0, 1], [0, 1, 0, 1]]
        >>> rasterise(tf.zeros([48, 64, 3]), vertices, tf.eye(3), [[0, 1, 2]]).shape
        TensorShape([48, 64, 3])
    """
    return _draw([], background, vertices, vertex_colors, faces, [height, width, channels], name)


def rasterise_batch(
    background: TensorLike,
    vertices: TensorLike,
    vertex_colors: TensorLike,
    faces: TensorLike,
    height: int | None = None,
    width: int | None = None,
    channels: int | None = None,
    name: str | None = None,
) -> tf.Tensor:
    """As `rasterise`, with a batch axis before the result and all four tensors.

    Examples:
        >>> vertices = [[[-1, -1, 0, 1], [1, -1, 0, 1], [0, 1, 0, 1]]]
        >>> rasterise_batch(tf.zeros([1, 48, 64, 3]), vertices, [tf.eye(3)], [[[0, 1, 2]]]).shape
        TensorShape([1, 48, 64, 3])
    """
    sizes = [height, width, channels]
    return _draw([None], background, vertices, vertex_colors, faces, sizes, name)


def rasterise_deferred(
    background_attributes: TensorLike,
    vertices: TensorLike,
    vertex_attributes: TensorLike,
    faces: TensorLike,
    shader_fn: Callable[..., tf.Tensor],
    shader_additional_inputs: Sequence[Any] = (),
    name: str | None = None,
) -> tf.Tensor:
    """Draws one image of attributes, and shades it with `diffops.render.shade`.

    Gradients also reach the additional inputs, and any tensor or variable that the shader uses.

    Args:
        background_attributes: `[H, W, C]`.
        vertices: `[V, 4]`, in clip space.
        vertex_attributes: `[V, C]`.
        faces: `[F, 3]`.
        shader_fn: Called as `shader_fn(attributes, *shader_additional_inputs)` with the `[H, W, C]`
            image, and four more times for a gradient to `vertices`. It returns `[H, W, any]`.
        shader_additional_inputs: See `shader_fn`.
        name: A name for the ops.

    Returns:
        What the shader returned.

    Examples:
        >>> vertices = [[-1, -1, 0, 1], [1, -1, 0, 1], [0, 1, 0, 1]]
        >>> scene = tf.zeros([48, 64, 3]), vertices, tf.eye(3), [[0, 1, 2]]
        >>> rasterise_deferred(*scene, lambda image, gain: gain * image[..., :2], [2.0]).shape
        TensorShape([48, 64, 2])
    """
    scene = background_attributes, vertices, vertex_attributes, faces
    return _defer([], *scene, lambda image: shader_fn(image, *shader_additional_inputs), name)


def rasterise_batch_deferred(
    background_attributes: TensorLike,
    vertices: TensorLike,
    vertex_attributes: TensorLike,
    faces: TensorLike,
    shader_fn: Callable[..., tf.Tensor],
    shader_additional_inputs: Sequence[Any] = (),
    name: str | None = None,
) -> tf.Tensor:
    """As `rasterise_deferred`, with a batch axis. The shader is called on `[B, H, W, C]`.

    Examples:
        >>> vertices = [[[-1, -1, 0, 1], [1, -1, 0, 1], [0, 1, 0, 1]]]
        >>> scene = tf.zeros([1, 48, 64, 3]), vertices, [tf.eye(3)], [[[0, 1, 2]]]
        >>> rasterise_batch_deferred(*scene, tf.sqrt).shape
        TensorShape([1, 48, 64, 3])
    """
    scene = background_attributes, vertices, vertex_attributes, faces
    return _defer([None], *scene, lambda image: shader_fn(image, *shader_additional_inputs), name)


def _draw(
    batch: list[None],
    background: TensorLike,
    vertices: TensorLike,
    colors: TensorLike,
    faces: TensorLike,
    sizes: list[int | None],
    name: str | None,
) -> tf.Tensor:
    background, vertices, colors = _geometry.floats(
        background=background, vertices=vertices, vertex_colors=colors
    )
    background = _with_shape("background", background, [*batch, *sizes])
    vertices = _with_shape("vertices", vertices, [*batch, None, 4])
    return _rasterise(background, vertices, colors, faces, name=name)


def _defer(
    batch: list[None],
    background: TensorLike,
    vertices: TensorLike,
    attributes: TensorLike,
    faces: TensorLike,
    shader: Callable[[tf.Tensor], tf.Tensor],
    name: str | None,
) -> tf.Tensor:
    background, vertices, attributes = _geometry.floats(
        background_attributes=background, vertices=vertices, vertex_attributes=attributes
    )
    background = _with_shape("background_attributes", background, [*batch, None, None, None])
    vertices = _with_shape("vertices", vertices, [*batch, None, 4])
    if not attributes.shape[-2:-1].is_compatible_with(vertices.shape[-2:-1]):
        raise ValueError(
            f"`vertex_attributes` must have a row for each of the {vertices.shape[-2]} vertices, "
            f"got shape {attributes.shape}."
        )
    height, width = (background.shape[i] or tf.shape(background)[i] for i in (-3, -2))

    def shade(found: render.Fragments) -> tf.Tensor:
        return shader(render.interpolate(attributes, found.faces, found, background=background))

    return render.shade(shade, vertices, faces, height, width, name=name)


def _with_shape(name: str, tensor: tf.Tensor, sizes: list[Any]) -> tf.Tensor:
    shape = tf.TensorShape([tf.get_static_value(x) if tf.is_tensor(x) else x for x in sizes])
    if not tensor.shape.is_compatible_with(shape):
        raise ValueError(f"`{name}` must have shape {shape}, got {tensor.shape}.")
    return tensor if tensor.shape.is_subtype_of(shape) else tf.ensure_shape(tensor, shape)

"""The functions `texture` and `cube_texture`."""

import functools
import numbers
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from diffops._library import kernels
from diffops._portable import refuse_portable
from diffops.ops._arguments import (
    WIDE_FLOATS,
    TensorLike,
    require_choice,
    to_count,
    to_floats,
    to_indices,
)
from diffops.ops._tensors import extents


class _Default(int):
    """Without derivatives a given 0 is a level, and the default is a mistake."""


_NO_BIAS = _Default(0)


def texture(
    image: TensorLike,
    uv: TensorLike,
    *,
    uv_derivatives: TensorLike | None = None,
    filter: str = "linear",
    wrap: str = "repeat",
    level_bias: TensorLike = _NO_BIAS,
    max_anisotropy: int = 1,
    index: TensorLike | None = None,
    name: str | None = None,
) -> tf.Tensor:
    """Reads a texture at each point, as OpenGL does, with gradients to every float tensor.

    A batch axis that is 1 or absent is broadcast without a copy. A point that is NaN or infinite
    reads zeros, and has no gradient.

    Args:
        image: `[B, rows, columns, C]` of any size, with row 0 at the top. float32 or float64.
            With `index`, a list of such textures, which may differ in size.
        uv: `[B, H, W, 2]`. (0, 0) is the image's bottom left corner and (1, 1) its top right, as
            in OBJ files. A plain list of points, `[N, 2]`, serves too.
        uv_derivatives: `[B, H, W, 2, 2]`, from `interpolate(..., derivatives=True)`. Mipmaps need
            them to choose their level, and the other filters ignore them.
        filter: "nearest", "linear" or "mipmap", which is linear within and between levels.
        wrap: "repeat", "mirror", "clamp" to the edge, or "zero" beyond it.
        level_bias: A number or `[B, H, W]`, added to a mipmap's level. Without `uv_derivatives` it
            is the level itself. The other filters ignore it.
        max_anisotropy: Above 1, a mipmap takes up to about that many samples along a pixel's
            footprint, which keeps slanted surfaces sharp. At most 64.
        index: `[B, H, W]` integers, which choose a texture of the list for each point. A negative
            one reads zeros.
        name: A name for the op.

    Returns:
        `[B, H, W, C]`, or `[B, N, C]` for a list of points, which all images share. For a list
        with each image, pass `uv` as `[B, 1, N, 2]`.

    Examples:
        >>> image = [[[1.0], [2.0]], [[3.0], [4.0]]]
        >>> texture(image, [[0.25, 0.25], [0.5, 0.75]]).numpy().tolist()
        [[3.0], [1.5]]
    """
    refuse_portable("render.texture")
    require_choice("wrap", wrap, ("repeat", "clamp", "mirror", "zero"))
    options = {"wrap": wrap, "max_anisotropy": to_count("max_anisotropy", max_anisotropy)}
    if index is None:
        images = {"image": image}
    elif isinstance(image, list | tuple) and image:
        images = {f"image[{i}]": x for i, x in enumerate(image)}
    else:
        raise ValueError(f"With `index`, `image` must be a list of textures, got {image!r:.40}.")
    points = _Points(images, "uv", uv, "uv_derivatives", uv_derivatives, filter, level_bias)
    common = points.at, points.derivatives
    if index is None and not points.biases:
        output = kernels.diffops_texture(*points.images, *common, filter, **options, name=name)
        return points.shaped(output)
    texels = points.images[0]
    lists: list[list[tf.Tensor]] = [[], []]
    if index is not None:
        texels, entries = _end_to_end(points.images)
        lists = [[points.spread(_to_index(index, len(images)))], [entries]]
    return points.shaped(
        kernels.diffops_lookup(texels, *common, points.biases, *lists, filter, **options, name=name)
    )


def cube_texture(
    image: TensorLike,
    directions: TensorLike,
    *,
    direction_derivatives: TensorLike | None = None,
    filter: str = "linear",
    level_bias: TensorLike = _NO_BIAS,
    name: str | None = None,
) -> tf.Tensor:
    """Reads a cube map in each direction, without seams, as OpenGL does.

    A batch axis that is 1 or absent is broadcast without a copy. A direction that is zero, NaN or
    infinite reads zeros, and has no gradient.

    Args:
        image: `[B, 6, N, N, C]`: OpenGL's faces +x, -x, +y, -y, +z and -z, with t = 0 in row 0.
        directions: `[B, H, W, 3]` of any length, or a plain list `[N, 3]`.
        direction_derivatives: `[B, H, W, 2, 3]`, their change along the columns and the rows.
        filter: As for `texture`.
        level_bias: Likewise. Without derivatives it is a mipmap's level, as for a blur.
        name: A name for the op.

    Returns:
        `[B, H, W, C]`, or `[B, N, C]` for a list of directions.

    Examples:
        >>> faces = tf.reshape(tf.range(6.0), [6, 1, 1, 1])
        >>> cube_texture(faces, [[0, 0, -2], [1, 1, 0]]).numpy().tolist()
        [[5.0], [1.0]]
    """
    refuse_portable("render.cube_texture")
    derivatives = "direction_derivatives", direction_derivatives
    points = _Points({"image": image}, "directions", directions, *derivatives, filter, level_bias)
    tensors = points.images[0], points.at, points.derivatives, points.biases
    return points.shaped(kernels.diffops_cube_texture(*tensors, filter, name=name))


class _Points:
    """A lookup's float tensors, as its op takes them."""

    def __init__(
        self,
        images: dict[str, TensorLike],
        at_name: str,
        at: TensorLike,
        derivatives_name: str,
        derivatives: TensorLike | None,
        filter: str,
        bias: TensorLike,
    ) -> None:
        require_choice("filter", filter, ("nearest", "linear", "mipmap"))
        given = {**images, at_name: at}
        if filter == "mipmap":
            if derivatives is not None:
                given[derivatives_name] = derivatives
            unbiased = _Default if derivatives is None else numbers.Real
            if not (isinstance(bias, unbiased) and bias == 0):
                given["level_bias"] = bias
            elif derivatives is None:
                raise ValueError(
                    f"`{derivatives_name}` must be given for filter='mipmap', got None and no "
                    "`level_bias`. interpolate(..., derivatives=True) returns them."
                )
        tensors = dict(zip(given, to_floats(given, WIDE_FLOATS), strict=True))
        self._is_list = tensors[at_name].shape.rank == 2
        self.images = [tensors[name] for name in images]
        self.at, *self.derivatives = (
            tensors[name][None] if self._is_list else tensors[name]
            for name in (at_name, derivatives_name)
            if name in tensors
        )
        self.biases = [self.spread(tensors["level_bias"])] if "level_bias" in tensors else []

    def spread(self, value: tf.Tensor) -> tf.Tensor:
        """Takes one number, or one for each point."""
        if value.shape.rank == 0:
            return tf.broadcast_to(value, tf.shape(self.at)[-3:-1])
        return value[None] if self._is_list else value

    def shaped(self, output: tf.Tensor) -> tf.Tensor:
        return tf.squeeze(output, -3) if self._is_list else output


def _to_index(index: TensorLike, count: int) -> tf.Tensor:
    tensor = to_indices("index", index)
    # A tensor is new for each picture, and reading it would wait for the GPU.
    if isinstance(index, np.ndarray) and index.size and index.max() >= count:
        raise ValueError(
            f"`index` must be below the number of textures, {count}, got {index.max()}."
        )
    return tf.cast(tensor, tf.int64)


def _end_to_end(images: Sequence[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns all the texels, and each texture's start, rows and columns."""
    batch, channels, sizes = tf.TensorShape([]), tf.TensorShape([None]), []
    for i, image in enumerate(images):
        if image.shape.rank not in (3, 4) or not channels.is_compatible_with(image.shape[-1:]):
            raise ValueError(
                f"`image[{i}]` must have shape [B, rows, columns, C] or [rows, columns, C], with "
                f"the C of the others, got {image.shape}."
            )
        if 0 in image.shape[-3:-1]:
            raise ValueError(f"`image[{i}]` must have a texel, got shape {image.shape}.")
        batch = tf.broadcast_static_shape(batch, image.shape[:-3])
        channels = channels.merge_with(image.shape[-1:])
        sizes.append(extents(image))
    flat = [
        tf.reshape(x, [*s[:-3], s[-3] * s[-2], s[-1]]) for x, s in zip(images, sizes, strict=True)
    ]
    if batch.rank:
        each = functools.reduce(tf.broadcast_dynamic_shape, [tf.shape(x)[:-2] for x in flat])
        flat = [tf.broadcast_to(x, tf.concat([each, tf.shape(x)[-2:]], 0)) for x in flat]
    sides = tf.cast(tf.convert_to_tensor([s[-3:-1] for s in sizes]), tf.int64)
    starts = tf.cumsum(sides[:, :1] * sides[:, 1:], exclusive=True)
    return tf.concat(flat, -2), tf.concat([starts, sides], 1)

"""The function `texture`."""

import tensorflow as tf

from diffops._library import kernels
from diffops._portable import refuse_portable
from diffops.ops._arguments import (
    WIDE_FLOATS,
    TensorLike,
    require_choice,
    to_floats,
)


def texture(
    image: TensorLike,
    uv: TensorLike,
    *,
    uv_derivatives: TensorLike | None = None,
    filter: str = "linear",
    wrap: str = "repeat",
    name: str | None = None,
) -> tf.Tensor:
    """Reads a texture at each point, as OpenGL does, with gradients to all three tensors.

    A batch axis that is 1 or absent is broadcast without a copy. A point that is NaN or infinite
    reads zeros, and has no gradient.

    Args:
        image: `[B, rows, columns, C]` of any size, with row 0 at the top. float32 or float64.
        uv: `[B, H, W, 2]`. (0, 0) is the image's bottom left corner and (1, 1) its top right, as
            in OBJ files. A plain list of points, `[N, 2]`, serves too.
        uv_derivatives: `[B, H, W, 2, 2]`, from `interpolate(..., derivatives=True)`. Mipmaps need
            them to choose their level, and the other filters ignore them.
        filter: "nearest", "linear" or "mipmap", which is linear within and between levels.
        wrap: "repeat", or "clamp" to the edge.
        name: A name for the op.

    Returns:
        `[B, H, W, C]`, or `[B, N, C]` for a list of points.

    Examples:
        >>> image = [[[1.0], [2.0]], [[3.0], [4.0]]]
        >>> texture(image, [[0.25, 0.25], [0.5, 0.75]]).numpy().tolist()
        [[3.0], [1.5]]
    """
    refuse_portable("render.texture")
    require_choice("filter", filter, ("nearest", "linear", "mipmap"))
    require_choice("wrap", wrap, ("repeat", "clamp"))
    arguments = {"image": image, "uv": uv}
    if filter == "mipmap":
        if uv_derivatives is None:
            raise ValueError(
                "`uv_derivatives` must be given for filter='mipmap', got None. "
                "interpolate(..., derivatives=True) returns them."
            )
        arguments["uv_derivatives"] = uv_derivatives
    image, *points = to_floats(arguments, WIDE_FLOATS)
    is_list = points[0].shape.rank == 2
    if is_list:
        points = [x[None] for x in points]
    output = kernels.diffops_texture(image, points[0], points[1:], filter, wrap, name=name)
    return tf.squeeze(output, -3) if is_list else output

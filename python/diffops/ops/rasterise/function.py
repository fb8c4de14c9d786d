"""The function `rasterise`."""

import tensorflow as tf

from diffops._library import kernels
from diffops._portable import refuse_portable
from diffops.ops._arguments import (
    WIDE_FLOATS,
    TensorLike,
    to_floats,
)
from diffops.ops.fragments.function import faces_to_draw


def rasterise(
    background: TensorLike,
    vertices: TensorLike,
    vertex_colors: TensorLike,
    faces: TensorLike,
    *,
    antialias: bool = False,
    cull: str | None = None,
    name: str | None = None,
) -> tf.Tensor:
    """Draws triangles over a background, differentiably.

    Each pixel shows the nearest face at its centre, with colours interpolated in perspective, as
    in OpenGL but with row 0 at the top. The gradient to `vertices` includes the motion of
    silhouettes, occlusions, creases and intersections. docs/render.md has the conventions.

    A batch axis that is 1 or absent is broadcast without a copy.

    Args:
        background: `[B, H, W, C]`, float32 or float64, for any `C`.
        vertices: `[B, V, 4]`, as `(x, y, z, w)` in clip space.
        vertex_colors: `[B, V, C]`.
        faces: `[B, F, 3]` vertex indices, from 0. A face with a negative index is padding.
        antialias: Whether a pixel is instead the mean over its square, from exact areas. The
            gradient is then the true derivative of the image. Very crowded pixels are estimated:
            see docs/antialias.md.
        cull: "back" or "front" drops the faces that show that side. The front is anticlockwise.
        name: A name for the op.

    Returns:
        `[B, H, W, C]` pixels, or `[H, W, C]` if no input has a batch axis.

    Examples:
        >>> vertices = [[-1, -1, 0, 1], [1, -1, 0, 1], [0, 1, 0, 1]]
        >>> rasterise(tf.zeros([64, 64, 3]), vertices, tf.eye(3), [[0, 1, 2]]).shape
        TensorShape([64, 64, 3])
    """
    refuse_portable("rasterise")
    vertices, vertex_colors, background = to_floats(
        {"vertices": vertices, "vertex_colors": vertex_colors, "background": background},
        WIDE_FLOATS,
    )
    draw = kernels.diffops_antialias if antialias else kernels.diffops_rasterise
    faces = faces_to_draw(faces, vertices, cull)
    return draw(background, vertices, vertex_colors, faces, name=name).pixels

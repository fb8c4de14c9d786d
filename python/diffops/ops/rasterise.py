"""The rasteriser and its gradients."""

import tensorflow as tf

from diffops._library import kernels
from diffops.ops._arguments import WIDE_FLOATS, TensorLike, to_faces, to_floats
from diffops.ops._gradients import is_wanted, refuse_gradients


def rasterise(
    background: TensorLike,
    vertices: TensorLike,
    vertex_colors: TensorLike,
    faces: TensorLike,
    *,
    antialias: bool = False,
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
        name: A name for the op.

    Returns:
        `[B, H, W, C]` pixels, or `[H, W, C]` if no input has a batch axis.

    Examples:
        >>> vertices = [[-1, -1, 0, 1], [1, -1, 0, 1], [0, 1, 0, 1]]
        >>> rasterise(tf.zeros([64, 64, 3]), vertices, tf.eye(3), [[0, 1, 2]]).shape
        TensorShape([64, 64, 3])
    """
    vertices, vertex_colors, background = to_floats(
        {"vertices": vertices, "vertex_colors": vertex_colors, "background": background},
        WIDE_FLOATS,
        read=False,
    )
    draw = kernels.diffops_antialias if antialias else kernels.diffops_rasterise
    return draw(background, vertices, vertex_colors, to_faces(faces, vertices), name=name).pixels


def _gradients(op: tf.Operation, face_ids: tf.Tensor, grad: tf.Tensor) -> list[tf.Tensor | None]:
    gradients: list[tf.Tensor | None] = [None] * 4
    if is_wanted(op, 0):
        gradients[0] = kernels.diffops_rasterise_background_grad(op.inputs[0], face_ids, grad)
    if is_wanted(op, 1, 2):
        gradients[1:3] = kernels.diffops_rasterise_mesh_grad(*op.inputs, face_ids, grad)
    return gradients


@tf.RegisterGradient("Diffops>Rasterise")
def _rasterise_gradient(op: tf.Operation, grad: tf.Tensor, _: tf.Tensor) -> list[tf.Tensor | None]:
    return _gradients(op, op.outputs[1], grad)


@tf.RegisterGradient("Rasterise")
def _dirt_gradient(op: tf.Operation, grad: tf.Tensor) -> list[tf.Tensor | None]:
    # This op has no output for the face ids, so they are found again.
    return _gradients(op, kernels.diffops_rasterise(*op.inputs).face_ids, grad)


@tf.RegisterGradient("Diffops>Antialias")
def _antialias_gradient(op: tf.Operation, grad: tf.Tensor, _: tf.Tensor) -> list[tf.Tensor | None]:
    gradients: list[tf.Tensor | None] = [None] * 4
    if is_wanted(op, 0):
        gradients[0] = kernels.diffops_antialias_background_grad(op.inputs[0], op.outputs[1], grad)
    if is_wanted(op, 1, 2):
        gradients[1:3] = kernels.diffops_antialias_grad(*op.inputs, grad)
    return gradients


refuse_gradients("rasterise", "RasteriseBackgroundGrad", "RasteriseMeshGrad")
refuse_gradients("rasterise", "AntialiasBackgroundGrad", "AntialiasGrad")
refuse_gradients("rasterise", "RasteriseGrad", prefix="")

"""The rasteriser and its gradients."""

import numpy as np
import tensorflow as tf

from diffops._library import kernels
from diffops.ops._arguments import TensorLike, check_visible, to_floats, to_indices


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
    silhouettes, occlusions, creases and intersections. docs/rasterise.md has the conventions.

    A batch axis that is 1 or absent is broadcast without a copy.

    Args:
        background: `[B, H, W, C]`, float32 or float64, for any `C`.
        vertices: `[B, V, 4]`, as `(x, y, z, w)` in clip space.
        vertex_colors: `[B, V, C]`.
        faces: `[B, F, 3]` vertex indices, from 0. A face with a negative index is padding.
        antialias: Must be False; exact antialiasing is not implemented.
        name: A name for the op.

    Returns:
        `[B, H, W, C]` pixels, or `[H, W, C]` if no input has a batch axis.

    Example:
        >>> vertices = [[-1, -1, 0, 1], [1, -1, 0, 1], [0, 1, 0, 1]]
        >>> rasterise(tf.zeros([64, 64, 3]), vertices, tf.eye(3), [[0, 1, 2]]).shape
        TensorShape([64, 64, 3])
    """
    if antialias:
        raise NotImplementedError("`antialias` must be False: antialiasing is not implemented.")
    vertices, vertex_colors, background = to_floats(
        {"vertices": vertices, "vertex_colors": vertex_colors, "background": background},
        (tf.float32, tf.float64),
    )
    indices = to_indices("faces", faces)
    if indices.shape.rank == 1 and indices.shape[0] == 0:  # An empty list.
        indices = tf.reshape(indices, [0, 3])
    vertex_count = vertices.shape[-2] if vertices.shape.rank in (2, 3) else None
    check_visible(faces, indices, vertex_count, _check_indices)
    return kernels.diffops_rasterise(background, vertices, vertex_colors, indices, name=name).pixels


def _check_indices(faces: np.ndarray, count: int) -> None:
    if faces.shape[-1:] != (3,) or faces.size == 0 or faces.max() < count:
        return
    drawn = faces[(faces >= 0).all(-1)]
    if drawn.size and drawn.max() >= count:
        raise ValueError(
            f"`faces` must hold indices below the number of vertices, {count}, got {drawn.max()}. "
            "Indices count from 0."
        )


def _gradients(op: tf.Operation, face_ids: tf.Tensor, grad: tf.Tensor) -> list[tf.Tensor | None]:
    background, vertices, colors, faces = op.inputs
    # An eager tape names the inputs whose gradients it will not use. A graph prunes them itself.
    unused = getattr(op, "skip_input_indices", None) or ()
    gradients: list[tf.Tensor | None] = [None] * 4
    if 0 not in unused:
        gradients[0] = kernels.diffops_rasterise_background_grad(background, face_ids, grad)
    if 1 not in unused or 2 not in unused:
        gradients[1:3] = kernels.diffops_rasterise_mesh_grad(
            background, vertices, colors, faces, face_ids, grad
        )
    return gradients


@tf.RegisterGradient("Diffops>Rasterise")
def _rasterise_gradient(op: tf.Operation, grad: tf.Tensor, _: tf.Tensor) -> list[tf.Tensor | None]:
    return _gradients(op, op.outputs[1], grad)


@tf.RegisterGradient("Rasterise")
def _dirt_gradient(op: tf.Operation, grad: tf.Tensor) -> list[tf.Tensor | None]:
    # This op has no output for the face ids, so they are found again.
    return _gradients(op, kernels.diffops_rasterise(*op.inputs).face_ids, grad)


@tf.RegisterGradient("Diffops>RasteriseBackgroundGrad")
@tf.RegisterGradient("Diffops>RasteriseMeshGrad")
def _refuse_second_order(op: tf.Operation, *grads: tf.Tensor) -> None:
    raise LookupError("diffops.rasterise has no second-order or forward-mode derivative.")

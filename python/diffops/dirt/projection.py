"""Rays through pixels, with the names and conventions of DIRT's."""

import tensorflow as tf

from diffops import _geometry
from diffops.ops._arguments import TensorLike

__all__ = ["unproject_pixels_to_rays"]


def unproject_pixels_to_rays(
    pixel_locations: TensorLike,
    clip_to_world_matrix: TensorLike,
    image_size: TensorLike,
    name: str | None = None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Finds the line in the world that each image location shows.

    `A...` are the cameras' batch axes, which broadcast, and `B...` arrange each camera's pixels.
    Results are float32, unless the tensors among the first two arguments are float64.

    Args:
        pixel_locations: `[A..., B..., 2]`, as `(x, y)` from the image's top left corner. The first
            pixel's centre is at `(0.5, 0.5)`.
        clip_to_world_matrix: `[A..., 4, 4]`, the inverse of `view @ projection`.
        image_size: `[A..., 2]`, as `(width, height)`.
        name: A name for the ops.

    Returns:
        Starts on the near plane, and steps from there to where clip space has z = 0. Each is
        `[A..., B..., 3]`. The steps are not normalised. For a camera with no far plane, whose
        z = 0 lies at infinity, they end where z / w is -0.5.

    Examples:
        >>> starts, deltas = unproject_pixels_to_rays([[0, 0]], tf.eye(4), [640, 480])
        >>> starts.numpy().tolist(), deltas.numpy().tolist()
        ([[-1.0, 1.0, -1.0]], [[0.0, 0.0, 1.0]])
    """
    with tf.name_scope(name or "unproject_pixels_to_rays"):
        pixels, matrix = _geometry.floats(
            pixel_locations=pixel_locations, clip_to_world_matrix=clip_to_world_matrix
        )
        size = tf.cast(tf.convert_to_tensor(image_size), pixels.dtype)
        pixels = _geometry.require_shape("pixel_locations", pixels, [2])
        matrix = _geometry.require_shape("clip_to_world_matrix", matrix, [4, 4])
        size = _geometry.require_shape("image_size", size, [2])
        matrix, size = _add_pixel_axes(pixels, matrix, size)

        x, y = tf.unstack(2 * pixels / size - 1, 2, axis=-1)
        world = _geometry.multiply(_geometry.matrix([[x, -y, -1, 1], [x, -y, 0, 1]]), matrix)
        near, middle = tf.unstack(world, 2, axis=-2)
        # With a far plane, z = 0 is at most twice as deep as the near plane.
        endless = 4 * tf.abs(middle[..., 3:]) < tf.abs(near[..., 3:])
        middle = tf.where(endless, near + middle, middle)
        starts, ends = (point[..., :3] / point[..., 3:] for point in (near, middle))
        return starts, ends - starts


def _add_pixel_axes(
    pixels: tf.Tensor, matrix: tf.Tensor, size: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Gives `matrix` and `size` an axis of 1 for each of `B...`."""
    if None in (pixels.shape.rank, matrix.shape.rank, size.shape.rank):
        count = tf.rank(pixels) - tf.maximum(tf.rank(matrix) - 1, tf.rank(size))
        ones = tf.ones([count], tf.int32)
        return (
            tf.reshape(matrix, tf.concat([tf.shape(matrix)[:-2], ones, [4, 4]], 0)),
            tf.reshape(size, tf.concat([tf.shape(size)[:-1], ones, [2]], 0)),
        )
    batches = {"clip_to_world_matrix": matrix.shape[:-2], "image_size": size.shape[:-1]}
    cameras = max([shape.rank for shape in batches.values()])
    if pixels.shape.rank <= cameras:
        raise ValueError(
            f"`pixel_locations` must have shape [A..., B..., 2], where A... is the cameras' batch "
            f"of rank {cameras}, got {pixels.shape}."
        )
    batches["pixel_locations"] = pixels.shape[:cameras]
    _geometry.require_broadcast("batch axes", batches)
    for _ in range(pixels.shape.rank - 1 - cameras):
        matrix, size = matrix[..., None, :, :], size[..., None, :]
    return matrix, size

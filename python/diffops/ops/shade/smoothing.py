"""The parts of `shade(antialias=True)` that are stock TensorFlow ops."""

from collections.abc import Sequence

import tensorflow as tf

from diffops.ops._arguments import TensorLike
from diffops.ops.fragments.function import NEIGHBOURS, Fragments, moved, roll

# Where a peeled layer is sampled, in pixels from the centre: a rotated grid.
SAMPLES = (-0.125, -0.375), (0.375, -0.125), (0.125, 0.375), (-0.375, 0.125)
# As Shares in tf_ops/render/smooth/smooth.h.
_WHOLE, _APART, _SAMPLES = 120, 128, 32


def shifted(
    vertices: tf.Tensor, pixels: tuple[float, float], height: TensorLike, width: TensorLike
) -> tf.Tensor:
    """Moves clip-space vertices on the screen."""
    size = tf.cast(tf.maximum([width, height], 1), vertices.dtype)
    step = 2 * tf.constant(pixels, vertices.dtype) / size
    return vertices + vertices[..., 3:] * tf.pad(step, [[0, 2]])


def neighbours_of(found: Fragments, centre_ids: tf.Tensor) -> list[Fragments]:
    """The fragments at each pixel's neighbours' centres.

    A bare centre's pixel must see the background in one of them, so a pinhole sees it on its left.
    """
    centres = _only(found, centre_ids >= 0)
    left, *others = (moved(centres, offset) for offset in NEIGHBOURS)
    return [_only(left, ~_is_pinhole(centres.face_ids)), *others]


def _only(found: Fragments, kept: tf.Tensor) -> Fragments:
    return found._replace(
        face_ids=tf.where(kept, found.face_ids, -1),
        barycentrics=tf.where(kept[..., None], found.barycentrics, 0),
        depth=tf.where(kept, found.depth, 1),
    )


def _covered_beside(face_ids: tf.Tensor) -> list[tf.Tensor]:
    return [roll(face_ids, (-rows, -columns), 0) >= 0 for rows, columns in NEIGHBOURS]


def _is_pinhole(face_ids: tf.Tensor) -> tf.Tensor:
    return (face_ids < 0) & tf.reduce_all(_covered_beside(face_ids), 0)


def sort_out(
    image: tf.Tensor, neighbours: Sequence[tf.Tensor], centre_ids: tf.Tensor
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """Takes the images of `neighbours_of`. Returns the background, and them without pinholes."""
    bare, (left, *others) = neighbours[0], neighbours
    for covered, other in zip(_covered_beside(centre_ids)[1:], others, strict=True):
        bare = tf.where(covered[..., None], bare, other)
    return bare, [
        tf.where(_is_pinhole(centre_ids)[..., None], roll(image, (0, 1), 1), left),
        *others,
    ]


def blend_by_pixel(
    image: tf.Tensor, neighbours: Sequence[tf.Tensor], bare: tf.Tensor, shares: tf.Tensor
) -> tf.Tensor:
    """As the op Blend, with each neighbour's colour as the shader made it at this pixel's place."""
    dtype, shares = image.dtype, shares[..., None]
    steps = [tf.bitwise.right_shift(shares, 8 * d) & 255 for d in range(4)]
    changes = [
        tf.where(x < _APART, other - image, 0) for x, other in zip(steps, neighbours, strict=True)
    ]
    blended = image
    for d, (rows, columns) in enumerate(NEIGHBOURS):
        before, after = -changes[d ^ 1], roll(changes[d], (-rows, -columns), 1)
        before, after = (tf.where(steps[d] < _APART, x, 0) for x in (before, after))
        low, high = -tf.nn.relu(-tf.minimum(before, after)), tf.nn.relu(tf.maximum(before, after))
        parts = steps[d] % _APART
        change = tf.where(parts > 0, neighbours[d] - image, 0)
        jump = change - tf.where(change < high, tf.where(change > low, change, low), high)
        blended += tf.where(parts > 0, tf.cast(parts, dtype) / _WHOLE * jump, 0)
    samples = tf.raw_ops.PopulationCount(x=tf.cast(tf.bitwise.right_shift(shares, 32), tf.int32))
    cover = tf.cast(samples, dtype) / _SAMPLES
    return tf.where(cover > 0, cover * blended, 0) + tf.where(cover < 1, (1 - cover) * bare, 0)

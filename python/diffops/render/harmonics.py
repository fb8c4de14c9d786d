"""Spherical harmonics, for smooth lighting."""

import math

import tensorflow as tf

from diffops import _geometry
from diffops.ops._arguments import TensorLike


def spherical_harmonics(
    normals: TensorLike, coefficients: TensorLike, name: str | None = None
) -> tf.Tensor:
    """Sums the real spherical harmonics in each direction, each times its coefficient.

    They are orthonormal, have no alternating sign, and come band by band with m from -l to l. So
    the first four are 0.282, 0.489 y, 0.489 z and 0.489 x.

    Args:
        normals: `[..., 3]`, of any length. Zero, as where no face is, is taken as it is.
        coefficients: `[K, C]`, where K is 1, 4, 9 or another square. Or `[B, K, C]`, for normals
            `[B, ..., 3]`.
        name: A name for the ops.

    Returns:
        `[..., C]`.

    Examples:
        >>> spherical_harmonics([[0, 0, 2]], [[0], [0], [1], [0]]).numpy().round(3)
        array([[0.489]], dtype=float32)
    """
    with tf.name_scope(name or "spherical_harmonics"):
        normals, weights = _geometry.floats(normals=normals, coefficients=coefficients)
        normals = _geometry.require_shape("normals", normals, [3])
        bands = math.isqrt(weights.shape[-2] or 0) if weights.shape.rank in (2, 3) else 0
        if not bands or bands**2 != weights.shape[-2]:
            raise ValueError(
                "`coefficients` must have shape [K, C] or [B, K, C], where K is a known square, "
                f"got {weights.shape}."
            )
        if weights.shape.rank == 3:
            if (normals.shape.rank or 0) < 2:
                raise ValueError(f"`normals` must have a batch axis too, got {normals.shape}.")
            batches = {"normals": normals.shape[:1], "coefficients": weights.shape[:1]}
            _geometry.require_broadcast("a batch axis", batches)
            weights = weights[(slice(None), *[None] * (normals.shape.rank - 2))]
        basis = _basis(_geometry.unit(normals), bands)
        # Not a matrix product, which a GPU would round to TF32.
        return sum(
            y * weight for y, weight in zip(basis, tf.unstack(weights, axis=-2), strict=True)
        )


def _basis(directions: tf.Tensor, bands: int) -> list[tf.Tensor]:
    """Each is `[..., 1]`. They are polynomials, so their gradients hold at the poles too."""
    x, y, z = tf.split(directions, 3, -1)
    basis: dict[int, tf.Tensor] = {}
    cosine, sine, diagonal = tf.ones_like(x), tf.zeros_like(x), math.sqrt(1 / (4 * math.pi))
    for m in range(bands):
        # The normalised Legendre functions of order m, over sin(theta)^m, band after band.
        before, legendre = 0.0, diagonal * (math.sqrt(2) if m else 1)
        for band in range(m, bands):
            middle = band * (band + 1)
            basis[middle - m], basis[middle + m] = legendre * sine, legendre * cosine
            gain = math.sqrt((4 * (band + 1) ** 2 - 1) / ((band + 1) ** 2 - m**2))
            decay = math.sqrt((band**2 - m**2) / abs(4 * band**2 - 1))
            before, legendre = legendre, gain * (z * legendre - decay * before)
        cosine, sine = cosine * x - sine * y, cosine * y + sine * x
        diagonal *= math.sqrt((2 * m + 3) / (2 * m + 2))
    return [basis[index] for index in range(bands**2)]

"""Reads spherical harmonics through the blurs of a `BlurredCube`, each of which scales a band."""

import math

import numpy as np
import tensorflow as tf

from diffops.render._lobes import wide_kernels
from diffops.render.harmonics import spherical_harmonics


class BlurredHarmonics:
    def __init__(self, radiance: tf.Tensor) -> None:
        self._bands, dtype = _count_bands(radiance), radiance.dtype.as_numpy_dtype
        band = np.sqrt(np.arange(self._bands**2)).astype(int)
        kept = _kept_by_wide_kernels(self._bands)[band].astype(dtype)
        self._wide = tf.concat([radiance * x[:, None] for x in kept.T], -1)
        masks = np.eye(self._bands, dtype=dtype)[:, band, None]
        self._by_band = tf.concat([radiance * x for x in masks], -1)

    def wide(self, normals: tf.Tensor) -> list[tf.Tensor]:
        return tf.split(_in_directions(normals, self._wide), 2, -1)

    def blurred(self, directions: tf.Tensor, spreads: tf.Tensor) -> tf.Tensor:
        bands = tf.split(_in_directions(directions, self._by_band), self._bands, -1)
        return sum(tf.exp(-n * (n + 1) / 2 * spreads) * x for n, x in enumerate(bands))


def _count_bands(radiance: tf.Tensor) -> int:
    shape = radiance.shape
    count = (shape[-2] or 0) if shape.rank in (2, 3) else 0
    is_panorama = shape.rank == 3 and count > 36 and shape[0] == count // 2
    if is_panorama or not count or math.isqrt(count) ** 2 != count:
        raise ValueError(
            "`radiance` must be a cube map [6, N, N, 3] or harmonics [K, 3] with K a square, and "
            f"not a panorama, got {shape}."
        )
    return math.isqrt(count)


def _in_directions(directions: tf.Tensor, coefficients: tf.Tensor) -> tf.Tensor:
    lacks_batch = coefficients.shape.rank == 3 and directions.shape.rank == 3
    return spherical_harmonics(directions[None] if lacks_batch else directions, coefficients)


def _kept_by_wide_kernels(bands: int) -> np.ndarray:
    """A kernel's integral against each band's Legendre polynomial (Funk and Hecke)."""
    nodes, weights = np.polynomial.legendre.leggauss(bands + 16)
    cosines = (nodes + 1) / 2
    polynomials = np.polynomial.legendre.legvander(cosines, bands - 1)
    return np.pi * (weights * polynomials.T) @ wide_kernels(cosines)

"""How glTF's metallic-roughness material reflects light: Lambert's law, under GGX microfacets."""

import functools
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from diffops._geometry import dot, unit
from diffops.ops.texture import texture

_DIELECTRIC = 0.04  # What a surface that is no metal reflects head on.


class Surface(NamedTuple):
    """What lies at each pixel. Colours are linear, and the scalars have a last axis of 1."""

    origin: tf.Tensor  # In float64. Positions are measured from it.
    position: tf.Tensor
    normal: tf.Tensor
    bend: tf.Tensor  # The squared angle through which the normal turns across the pixel.
    to_eye: tf.Tensor
    color: tf.Tensor
    metallic: tf.Tensor
    roughness: tf.Tensor
    occlusion: tf.Tensor

    def facing(self) -> tf.Tensor:
        return tf.maximum(dot(self.normal, self.to_eye), 1e-4)

    def reflected(self, to_light: tf.Tensor) -> tf.Tensor:
        """Of a light under which matte white, facing it, would show 1."""
        half, facing = unit(to_light + self.to_eye), self.facing()
        lit = tf.maximum(dot(self.normal, to_light), 0)
        square = tf.square(tf.square(self.roughness))
        # As 1 - cos^2, the sine would cancel in a sharp highlight.
        cosine = dot(self.normal, half)
        aside = half - cosine * self.normal
        facets = square / tf.square(dot(aside, aside) + square * tf.square(cosine) + 1e-12)
        seen = 0.5 / (lit * _slant(facing, square) + facing * _slant(lit, square))
        grazing = tf.maximum(1 - dot(self.to_eye, half), 0) ** 5
        matte = (1 - self.metallic) * (1 - _DIELECTRIC) * (1 - grazing) * self.color
        return lit * (matte + (self._head_on() * (1 - grazing) + grazing) * facets * seen)

    def shares(self) -> tuple[tf.Tensor, tf.Tensor]:
        """What it reflects of an even light from all around: the matte part, and the glossy."""
        at = tf.concat([self.facing(), self.roughness + tf.zeros_like(self.bend)], -1)
        scale, offset = tf.split(texture(_glossy_table(), at, wrap="clamp"), 2, -1)
        matte = (1 - self.metallic) * (1 - _DIELECTRIC * scale - offset) * self.color
        return matte, self._head_on() * scale + offset

    def _head_on(self) -> tf.Tensor:
        return _DIELECTRIC + self.metallic * (self.color - _DIELECTRIC)


def _slant(cosine: tf.Tensor, square: tf.Tensor) -> tf.Tensor:
    return (square + (1 - square) * cosine**2) ** 0.5


@functools.cache
def _glossy_table(side: int = 32, samples: int = 1024) -> np.ndarray:
    """The glossy lobe's integral, as a scale and an offset of what is reflected head on (Karis).

    u is the cosine to the eye, and v the roughness.
    """
    grid, i = (np.arange(side) + 0.5) / side, np.arange(samples) + 0.5
    facing, square = grid[:, None], grid[::-1, None, None] ** 4
    up = np.sqrt((samples - i) / (samples + (square - 1) * i))
    across = np.sqrt(1 - up**2) * np.cos(np.pi * (np.sqrt(5) - 1) * i)
    cosine = (np.sqrt(1 - facing**2) * across + facing * up).clip(0)
    lit = (2 * cosine * up - facing).clip(0)
    weights = 2 * lit * cosine / up / (lit * _slant(facing, square) + facing * _slant(lit, square))
    grazing = (1 - cosine) ** 5
    return np.stack([(weights * x).mean(-1) for x in (1 - grazing, grazing)], -1)

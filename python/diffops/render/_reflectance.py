"""How glTF's metallic-roughness material reflects light: Lambert's law, under GGX microfacets."""

import functools
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from diffops._geometry import dot, unit
from diffops.ops._arguments import TensorLike
from diffops.ops.texture import texture

DIELECTRIC = 0.04  # What a surface that is no metal reflects head on.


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
        matte = (1 - self.metallic) * (1 - DIELECTRIC) * (1 - grazing) * self.color
        return lit * (matte + (self._head_on() * (1 - grazing) + grazing) * facets * seen)

    def shares(self) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """What it reflects of an even light: the matte part, and the two glossy ones of Schlick."""
        roughness = self.roughness + tf.zeros_like(self.facing())
        scale, offset, rest = tf.split(read_table(_integrals(), self.facing(), roughness), 3, -1)
        matte = (1 - self.metallic) * (1 - DIELECTRIC) * rest * self.color
        return matte, self._head_on() * scale, offset

    def _head_on(self) -> tf.Tensor:
        return DIELECTRIC + self.metallic * (self.color - DIELECTRIC)


def read_table(table: TensorLike, facing: tf.Tensor, roughness: tf.Tensor) -> tf.Tensor:
    """A square table, whose columns run from a cosine of 0 to 1, and its rows from rough down."""
    side = table.shape[0]
    at = (tf.concat([facing, roughness], -1) * (side - 1) + 0.5) / side
    return texture(table, at, wrap="clamp")


def _slant(cosine: tf.Tensor, square: tf.Tensor) -> tf.Tensor:
    return (square + (1 - square) * cosine**2) ** 0.5


def sample_lobe(
    facing: np.ndarray, square: np.ndarray, count: int, shift: float = 0.5
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Spreads directions to the light as the microfacets do, for a normal along z.

    Also returns how many there are in a steradian, and each one's part of the glossy `_integrals`.
    """
    i = np.arange(count) + shift
    up, turn = np.sqrt((count - i) / (count + (square - 1) * i)), np.pi * (np.sqrt(5) - 1) * i
    half = np.stack([np.sqrt(1 - up**2) * np.cos(turn), np.sqrt(1 - up**2) * np.sin(turn), up], -1)
    eye = np.stack([np.sqrt(1 - facing**2), 0 * facing, facing], -1)
    cosine = (half * eye).sum(-1).clip(1e-9, 1)
    lights = 2 * cosine[..., None] * half - eye
    density = count * square * up / (4 * np.pi * cosine * (1 + (square - 1) * up**2) ** 2)
    lit, grazing = lights[..., 2].clip(0), (1 - cosine) ** 5
    weights = 2 * lit * cosine / up / (lit * _slant(facing, square) + facing * _slant(lit, square))
    return lights, density, np.stack([weights * x / count for x in (1 - grazing, grazing)], -1)


@functools.cache
def _integrals(side: int = 32, samples: int = 1024) -> np.ndarray:
    """The glossy lobe's as a scale and an offset of `_head_on` (Karis), then the matte lobe's."""
    grid = np.linspace(0, 1, side).clip(0.005)
    facing, square = grid[:, None], grid[::-1, None, None] ** 4
    glossy = sample_lobe(facing, square, samples)[2].sum(-2)
    lights, density, _ = sample_lobe(facing, square[0], samples)
    cosines = np.sqrt(1 - facing**2) * lights[..., 0] + facing * lights[..., 2]
    grazing = (1 - np.sqrt((1 + cosines.clip(-1)) / 2)) ** 5
    matte = np.average(1 - grazing, -1, lights[..., 2].clip(0) / density)
    return np.dstack([glossy, np.broadcast_to(matte, (side, side))])

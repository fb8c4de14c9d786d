"""Writes the glossy lobe of `_reflectance.py` as a sum of round blurs, for environment lights.

Seen at a slant, the lobe is long and narrow. So some taps lie along it, and pairs of them beside
it. The widest are a sun's halo. Two kernels around the normal add what ends at the horizon. The
places, widths and weights are a table by angle and roughness, which scripts/fit_lobes.py writes.
"""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from diffops._geometry import cross, dot, unit
from diffops.render._reflectance import read_table

TABLE = Path(__file__).with_name("_lobes.npy")
SIDE, SINGLES, PAIRS = 8, 12, 2
TAPS = SINGLES + 2 * PAIRS
WIDEST = 0.5  # Of any tap's spread.


class Lobe(NamedTuple):
    """The first two fields have a row for each tap, and the weights two more for `wide_kernels`.

    A blur's spread is the variance of a Gaussian on the sphere, in square radians.
    """

    directions: tf.Tensor
    spreads: tf.Tensor
    weights: tf.Tensor  # A column for each of `Surface.shares`' glossy parts. Each sums to 1.


def wide_kernels(cosines: np.ndarray) -> np.ndarray:
    """Adds a last axis: a matte surface's kernel, and a flatter one. Each integrates to 1."""
    lit = cosines.clip(0)
    return np.stack([lit, lit / (lit + 0.25) / (2 - np.log(5) / 2)], -1) / np.pi


@functools.cache
def stored_table() -> np.ndarray:
    return np.load(TABLE)


def find_lobe(table: tf.Tensor, normal: tf.Tensor, to_eye: tf.Tensor, roughness: tf.Tensor) -> Lobe:
    """Takes `[..., H, W, 3]` unit vectors, and a roughness `[..., H, W, 1]`."""
    facing, roughness = tf.maximum(dot(normal, to_eye), 1e-4), tf.minimum(roughness, 1)
    *columns, wide_head_on, wide_grazing = tf.split(
        read_table(table, facing, roughness), [SINGLES, PAIRS] * 5 + [2, 2], -1
    )
    along, aside, width, head_on, grazing = (
        tf.concat([singles, pairs, -pairs if i == 1 else pairs], -1)[..., None]
        for i, (singles, pairs) in enumerate(zip(columns[::2], columns[1::2], strict=True))
    )
    # Both axes are as long as the angle's sine, so head on, where the lobe is round, they vanish.
    mirrored, size = 2 * facing * normal - to_eye, tf.square(roughness)
    lengthwise, sideways = size * (normal - facing * mirrored), size * cross(normal, to_eye)
    offsets = along * lengthwise[..., None, :] + aside * sideways[..., None, :]
    spreads = tf.square(size[..., None] * tf.exp(width))
    weights = [
        tf.nn.softmax(tf.concat([taps[..., 0], wide], -1))
        for taps, wide in ((head_on, wide_head_on), (grazing, wide_grazing))
    ]
    directions = unit(mirrored[..., None, :] + offsets)
    return Lobe(directions, spreads / (1 + spreads / WIDEST), tf.stack(weights, -1))

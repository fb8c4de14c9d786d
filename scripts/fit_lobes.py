"""Fits the table of python/diffops/render/_lobes.py to the glossy lobe, in about ten minutes.

It prints the share of the lobe's light that the taps misplace.
"""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from diffops.render import _lobes
from diffops.render._lobes import PAIRS, SIDE, SINGLES
from diffops.render._reflectance import DIELECTRIC, Surface, sample_lobe

STEPS, BATCH, SAMPLES = 16_000, 64, 384
# Plastic and a white metal, from the part that is reflected head on and the grazing part.
MATERIALS = np.array([[DIELECTRIC, 1], [1, 1]], np.float32)
DIM = 0.01  # Of a sun's light, less than this in a steradian is hard to see.


def first_guess() -> np.ndarray:
    rough, facing = (np.mgrid[1 : 0 : SIDE * 1j, 0.1 : 1 : SIDE * 1j])[..., None]
    halo, places = np.array([[2.6, 2.6, 3.5, 4.7], [1, -1, 0, 0]])[:, None, None] * (1 - rough) ** 2
    line, pairs = np.linspace(-1, 1, SINGLES - halo.shape[-1]), np.ones(PAIRS)

    def joined(*parts: np.ndarray) -> np.ndarray:
        return np.concatenate([x + 0 * rough for x in parts], -1)

    along = joined(1.5 * np.sinh(2 * line), places * np.exp(halo), np.linspace(-2, 2, PAIRS))
    along *= 1 - 0.8 * rough**2
    aside = joined(np.zeros(SINGLES), 1.5 * pairs) * (1 - 0.6 * rough**2)
    width = joined(1.2 * abs(line) - 0.1, halo, 0.7 * pairs) + 0.7 * np.log(facing) - 1.6 * rough**2
    weights = joined(-1.5 * abs(line), 1 - 2 * halo - 3 * rough, -1.5 * pairs)
    wide = np.tile(6 * rough - 6, 4)
    return np.concatenate([along, aside, width, weights, weights, wide], -1, dtype=np.float32)


def examples(
    facing: np.ndarray, roughness: np.ndarray, count: int, shift: float
) -> list[tf.Tensor]:
    """The arguments of `errors`, for a normal along z."""
    lights, density, shares = sample_lobe(facing, roughness**4, count, shift)
    to_eye = np.concatenate([np.sqrt(1 - facing**2), 0 * facing, facing], -1)
    # Rougher lobes place more lights, in the halo.
    rougher = roughness ** (4 * ((np.arange(count // 2) * 0.7549 + shift) % 1))
    lights = np.concatenate([lights, sample_lobe(facing, rougher, count // 2, shift)[0]], 1)
    arrays = to_eye, roughness, lights, density, shares, _lobes.wide_kernels(lights[..., 2])
    return [tf.constant(x, tf.float32) for x in arrays]


def errors(table: tf.Tensor, example: Sequence[tf.Tensor]) -> tuple[tf.Tensor, ...]:
    """For each material: the misplaced share, the greatest errors over the peak, and the halo's."""
    to_eye, roughness, lights, density, shares, wide = example
    lobe = _lobes.find_lobe(table, tf.zeros_like(to_eye) + np.eye(3)[2], to_eye, roughness)
    chords = tf.reduce_sum((lights[:, :, None] - lobe.directions[:, None]) ** 2, -1)
    spreads = lobe.spreads[:, None, :, 0]
    # The Gaussian on the sphere, as a series in the squared chord.
    angles = chords * (1 + chords / 12 + chords**2 / 90 + chords**3 / 300)
    blurs = tf.exp(angles / 12 + spreads / 6 - angles / (2 * spreads)) / (2 * np.pi * spreads)
    totals = tf.reduce_sum(shares, 1, keepdims=True)
    found = (tf.concat([blurs, wide], -1) @ lobe.weights * totals) @ MATERIALS
    (found, halo), (_, far) = (tf.split(x, [density.shape[1], -1], 1) for x in (found, lights))
    found, shares = (x / (totals @ MATERIALS) for x in (found, shares @ MATERIALS))
    exact = shares * density[..., None]
    misplaced = tf.reduce_sum(tf.nn.relu(exact - found) / density[..., None], 1)
    peaks = ((exact - found) / tf.reduce_max(exact, 1, keepdims=True)) ** 4
    return misplaced, tf.reduce_sum(shares * peaks, 1) ** 0.25, halo_error(halo, far, example)


def halo_error(found: tf.Tensor, lights: tf.Tensor, example: Sequence[tf.Tensor]) -> tf.Tensor:
    """A sun is so bright that a millionth of the peak still shows, so here ratios count."""
    to_eye, roughness = (x[:, None] for x in example[:2])
    metallic, up = tf.constant([0.0, 1]), tf.constant([0.0, 0, 1])
    surface = Surface(0, 0, up, 0, to_eye, metallic, metallic, roughness, 1)
    ratios = tf.math.log((found + DIM) / (surface.reflected(lights) / np.pi + DIM))
    return 0.4 * tf.reduce_mean(tf.where(lights[..., 2:] > 0, ratios**2, 0), 1) ** 0.5


def main() -> None:
    rng, table = np.random.default_rng(0), tf.Variable(first_guess())
    rate = keras.optimizers.schedules.PolynomialDecay(0.02, STEPS, 0.0)
    optimizer = keras.optimizers.Adam(rate, epsilon=1e-9)

    @tf.function(jit_compile=True)
    def step(example: Sequence[tf.Tensor]) -> None:
        with tf.GradientTape() as tape:
            # A surface that faces the eye covers more pixels.
            loss = tf.reduce_mean(sum(errors(table, example)) * (0.3 + example[0][:, 2:]))
            for x in table, tf.transpose(table, [1, 0, 2]):
                loss += 1e-3 * tf.reduce_mean((x[2:] - 2 * x[1:-1] + x[:-2]) ** 2)
        optimizer.apply([tape.gradient(loss, table)], [table])

    for _ in range(STEPS):
        facing, roughness = rng.uniform(0.04, 1, (2, BATCH, 1))
        step(examples(facing, roughness, SAMPLES, rng.uniform(0.01, 0.99)))
    np.save(_lobes.TABLE, table.numpy())
    for degrees in 0, 30, 45, 60, 70, 80:
        roughness = np.linspace(0.05, 1, 20)[:, None]
        facing = np.cos(np.radians(degrees)) + 0 * roughness
        misplaced, *_ = errors(table, examples(facing, roughness, 4000, 0.5))
        print(f"At {degrees} degrees: at most {np.max(misplaced):.1%}")


if __name__ == "__main__":
    main()

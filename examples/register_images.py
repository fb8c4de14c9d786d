"""Registers one photograph to another by a dense warp, which it learns from coarse to fine.

The two are a stereo pair from the Middlebury 2014 data set (Scharstein et al.), which scikit-image
ships with its measured disparities.
"""

import argparse
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from PIL import Image
from skimage import data

import diffops

SHRINKS = 32, 16, 8, 4, 2  # How many times smaller than the photographs each level is.


def warp(image: tf.Tensor, flow: tf.Tensor) -> tf.Tensor:
    """`flow` is how far away each pixel reads, in pixels."""
    pixels = np.indices(flow.shape[1:3], np.float32)[::-1].transpose(1, 2, 0)
    return diffops.resample(image, pixels + flow, padding_mode="border")


def resize_flow(flow: tf.Tensor, size: np.ndarray) -> tf.Tensor:
    return tf.image.resize(flow, size) * (size / flow.shape[1:3])[::-1].astype(np.float32)


def gentle(x: tf.Tensor, knee: float) -> tf.Tensor:
    """The mean length, rounded off below `knee`."""
    return tf.reduce_mean(tf.sqrt(tf.reduce_sum(x * x, -1) + knee**2))


def refine(fixed: tf.Tensor, moving: tf.Tensor, start: tf.Tensor, steps: int) -> tf.Tensor:
    flow = tf.Variable(start)
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.2, steps))

    @tf.function
    def step() -> None:
        with tf.GradientTape() as tape:
            tears = flow[:, 1:] - flow[:, :-1], flow[:, :, 1:] - flow[:, :, :-1]
            loss = gentle(warp(moving, flow) - fixed, 0.01) + 0.06 * sum(
                gentle(x, 0.03) for x in tears
            )
            loss *= np.prod(flow.shape[1:3])
        optimizer.apply(tape.gradient(loss, [flow]), [flow])

    for _ in range(steps):
        step()
    return flow.value()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=150, help="on each level")
    parser.add_argument("--output", type=Path, default=Path("out"), help="a folder (default: out)")
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be at least 1")
    left, right, disparities = data.stereo_motorcycle()
    fixed, moving = (tf.constant(x[None] / 255, tf.float32) for x in (left, right))
    flow, whole = tf.zeros([1, 1, 1, 2]), np.array(left.shape[:2])
    for shrink in SHRINKS:
        size = whole // shrink
        pair = (tf.image.resize(x, size, antialias=True) for x in (fixed, moving))
        flow = refine(*pair, resize_flow(flow, size), args.steps)  # type: ignore[call-arg]
    flow = resize_flow(flow, whole)

    known, overlays = np.isfinite(disparities), []
    for name, each in ("before", 0 * flow), ("after", flow):
        across, down = each.numpy()[0][known].T
        error = np.median(np.hypot(across + disparities[known], down))
        print(f"Median error in pixels, {name}: {error:.2f}")
        # Where the two differ, the grey splits into magenta and green.
        one, other = (np.mean(x[0], -1) for x in (fixed, warp(moving, each)))
        overlays.append(np.stack([one, other, one], -1))
    args.output.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.uint8(255 * np.hstack(overlays))).save(args.output / "register_images.png")
    print(f"Wrote {args.output}/register_images.png")


if __name__ == "__main__":
    main()

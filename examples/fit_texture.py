"""Recovers a toy fox's texture from pictures of it, through mipmapped lookups."""

import argparse
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from fox import make_fox
from fox.drawing import BACKDROP, PORTRAIT, albedo, look_from, save_row
from tqdm import trange

from diffops import render

TRAINING_VIEWS, HELD_OUT_VIEWS, VIEWS_PER_STEP = 64, 16, 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--size", type=int, default=320, help="of the views, in pixels")
    parser.add_argument("--texels", type=int, default=512, help="along the texture's side")
    parser.add_argument("--output", type=Path, default=Path("out"), help="a folder (default: out)")
    args = parser.parse_args()
    if min(args.steps, args.size, args.texels) < 1:
        parser.error("--steps, --size and --texels must be at least 1")
    fox, rng = make_fox(texture_side=1024), np.random.default_rng(0)
    truth = tf.constant(fox.texture)

    def draw(texture: tf.Tensor, vertices: tf.Tensor) -> tf.Tensor:
        # The mesh stays where it is, so no edge needs a gradient, and `fragments` is enough.
        fragments = render.fragments(vertices, fox.faces, args.size, args.size)
        return tf.where(fragments.covered, albedo(fox, texture, fragments), BACKDROP)

    views = look_from(rng.standard_normal((TRAINING_VIEWS, 3)), fox.points)
    pictures = draw(truth, views)
    texture = tf.Variable(tf.fill([args.texels, args.texels, 3], 0.5))
    optimizer = keras.optimizers.Adam(
        keras.optimizers.schedules.CosineDecay(0.05, args.steps), beta_2=0.99
    )

    @tf.function
    def step(chosen: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            error = draw(texture, tf.gather(views, chosen)) - tf.gather(pictures, chosen)
            loss = tf.reduce_sum(error**2)
        optimizer.apply([tape.gradient(loss, texture)], [texture])
        texture.assign(tf.clip_by_value(texture, 0, 1))

    for _ in trange(args.steps, unit="step"):
        step(rng.choice(TRAINING_VIEWS, VIEWS_PER_STEP, replace=False))

    held_out = look_from(rng.standard_normal((HELD_OUT_VIEWS, 3)), fox.points)
    on_fox = render.fragments(held_out, fox.faces, args.size, args.size).face_ids >= 0
    error = (draw(texture, held_out) - draw(truth, held_out))[on_fox]
    psnr = -10 * np.log10(np.mean(error**2))
    print(f"PSNR in dB, of the fox's pixels in {HELD_OUT_VIEWS} held-out views: {psnr:.1f}")
    portrait = look_from(PORTRAIT, fox.points)
    flat = tf.image.resize(texture, [args.size] * 2, "area")
    save_row(args.output / "fit_texture.png", draw(truth, portrait), draw(texture, portrait), flat)


if __name__ == "__main__":
    main()

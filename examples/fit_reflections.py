"""Recovers the light all around, and a ring's glossy material, from their reflections.

A rough ring in a sharp world would look like a smooth ring in a blurred one. So, as on a film set,
a chrome ball stands beside it.
"""

import argparse
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import trimesh
from fitting import side_by_side
from tqdm import trange

from diffops import render

SIDE, VIEWS, VIEWS_PER_STEP = 32, 48, 4
GOLD, GOLD_ROUGHNESS = np.array([1.0, 0.78, 0.34], np.float32), 0.3


def courtyard() -> np.ndarray:
    """A cube map: a sky with a sun, over striped walls and a tiled floor."""
    t, s = (np.mgrid[:SIDE, :SIDE] + 0.5) / SIDE * 2 - 1
    one = np.ones_like(s)
    faces = [(one, -t, -s), (-one, -t, s), (s, one, t), (s, -one, -t), (s, -t, one), (-s, -t, -one)]
    x, y, z = np.split(trimesh.unitize(np.moveaxis(np.array(faces), 1, -1).reshape(-1, 3)), 3, 1)
    sky = [0.35, 0.55, 0.9] - y * [0.25, 0.3, 0.3] + 0.6 * (x + 2 * y + z > 2.35)
    walls = np.where(np.sin(7 * np.arctan2(x, z)) > 0, [0.7, 0.2, 0.1], [0.85, 0.8, 0.7])
    floor = np.where(np.sin(4 * x / y) * np.sin(4 * z / y) > 0, 0.05, 0.4)
    return np.float32(np.where(y > 0.3, sky, np.where(y > -0.35, walls, floor))).reshape(
        6, SIDE, SIDE, 3
    )


def scene(material: render.Material) -> render.Mesh:
    ball, ring = trimesh.creation.icosphere(4, 0.5), trimesh.creation.torus(0.85, 0.22, 96, 48)
    both, chrome = ball + ring, render.Material(metallic=1.0, roughness=0.0)
    numbers = np.repeat([0, 1], [len(ball.faces), len(ring.faces)])
    arrays = np.float32(both.vertices), np.array(both.faces), np.float32(both.vertex_normals)
    return render.Mesh(*arrays, materials=[chrome, material], face_materials=numbers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--size", type=int, default=128, help="of the views, in pixels")
    parser.add_argument("--output", type=Path, default=Path("out"), help="a folder (default: out)")
    args = parser.parse_args()
    if min(args.steps, args.size) < 1:
        parser.error("--steps and --size must be at least 1")
    rng, world = np.random.default_rng(0), courtyard()
    truth = scene(render.Material(GOLD, metallic=1.0, roughness=GOLD_ROUGHNESS))
    color, roughness = tf.Variable([0.5] * 3), tf.Variable(0.6)
    radiance = tf.Variable(tf.fill(world.shape, 0.4))
    guess = scene(render.Material(color, metallic=1.0, roughness=roughness))
    views, projection = truth.camera(rng.standard_normal((VIEWS, 3)))

    def draw(mesh: render.Mesh, light: tf.Tensor, view: tf.Tensor, size: int) -> tf.Tensor:
        return render.draw(
            mesh, view, projection, size, size, lights=render.EnvironmentLight(light)
        )

    pictures, variables = draw(truth, world, views, args.size), [radiance, color, roughness]
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.03, args.steps))

    @tf.function(jit_compile=True)
    def step(chosen: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            drawn = draw(guess, radiance, tf.gather(views, chosen), args.size)
            loss = tf.reduce_sum((drawn - tf.gather(pictures, chosen)) ** 2)
        optimizer.apply(tape.gradient(loss, variables), variables)
        radiance.assign(tf.maximum(radiance, 0))

    for _ in trange(args.steps, unit="step"):
        step(rng.choice(VIEWS, VIEWS_PER_STEP, replace=False))

    print(f"PSNR in dB, of the environment: {-10 * np.log10(np.mean((radiance - world) ** 2)):.1f}")
    print(f"Roughness, truly {GOLD_ROUGHNESS}: {roughness.numpy():.3f}")
    print(f"Greatest error of the colour: {abs(color.numpy() - GOLD).max():.3f}")
    view, _ = truth.camera([[0.5, 0.4, 1]])
    args.output.mkdir(parents=True, exist_ok=True)
    row = side_by_side(draw(truth, world, view, 320), draw(guess, radiance, view, 320))
    row.save(args.output / "fit_reflections.png")
    print(f"Wrote {args.output}/fit_reflections.png")


if __name__ == "__main__":
    main()

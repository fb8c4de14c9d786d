"""Recovers a toy fox's pose and the light's direction from one picture, by deferred shading."""

import argparse
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from fox import Fox, make_fox
from fox.drawing import BACKDROP, PORTRAIT, albedo, look_from, save_row
from scipy.spatial.transform import Rotation
from tqdm import trange

from diffops import dirt, render


def draw(fox: Fox, size: int, turn: tf.Tensor, shift: tf.Tensor, light: tf.Tensor) -> tf.Tensor:
    rotation = dirt.matrices.rodrigues(turn)
    normals = render.project(fox.normals, rotation)[:, :3]
    vertices = look_from(PORTRAIT, render.project(fox.points, rotation)[:, :3] + shift)

    def shader(fragments: render.Fragments) -> tf.Tensor:
        normal = tf.math.l2_normalize(render.interpolate(normals, fox.faces, fragments), -1)
        facing = tf.reduce_sum(normal * tf.math.l2_normalize(light), -1, keepdims=True)
        return albedo(fox, fox.texture, fragments) * (0.25 + 0.75 * tf.nn.relu(facing))

    return render.shade(shader, vertices, fox.faces, size, size, background=BACKDROP)


def blurred_error(error: tf.Tensor) -> tf.Tensor:
    """Coarse scales pull from afar, and fine ones finish the fit."""
    scales = (tf.nn.avg_pool2d(error[None], side, side, "VALID") for side in (1, 4, 16))
    return tf.add_n([tf.reduce_mean(scale**2) for scale in scales])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--size", type=int, default=320, help="of the picture, in pixels")
    parser.add_argument("--seed", type=int, default=0, help="chooses the pose and the light")
    parser.add_argument("--output", type=Path, default=Path("out"), help="a folder (default: out)")
    args = parser.parse_args()
    if args.steps < 1 or args.size < 16:
        parser.error("--steps must be at least 1, and --size at least 16")
    scene = make_fox(), args.size

    # A turn of 29 degrees, a small shift, and a light 36 degrees to some side of the camera.
    directions = np.random.default_rng(args.seed).standard_normal((3, 3))
    directions[2] = np.cross(PORTRAIT, directions[2])
    axis, offset, side = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    truth = [tf.constant(x, tf.float32) for x in (0.5 * axis, 0.15 * offset, PORTRAIT + 0.8 * side)]
    picture = draw(*scene, *truth)
    guess = [tf.Variable(x, dtype=tf.float32) for x in (np.zeros(3), np.zeros(3), PORTRAIT)]
    start = draw(*scene, *guess)
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.02, args.steps))

    @tf.function
    def step() -> None:
        with tf.GradientTape() as tape:
            loss = blurred_error(draw(*scene, *guess) - picture)
        optimizer.apply(tape.gradient(loss, guess), guess)

    def report(when: str) -> None:
        turn, true_turn = (Rotation.from_rotvec(x[0].numpy()) for x in (guess, truth))
        lights = guess[2].numpy(), truth[2].numpy()
        between = np.arctan2(np.linalg.norm(np.cross(*lights)), np.dot(*lights))
        pose = (turn * true_turn.inv()).magnitude()
        print(f"Pose error {when}, in degrees: {np.degrees(pose):.3f}")
        print(f"Light error {when}, in degrees: {np.degrees(between):.3f}")

    report("at the start")
    for _ in trange(args.steps, unit="step"):
        step()
    report("at the end")
    save_row(args.output / "fit_pose.png", start, draw(*scene, *guess), picture)


if __name__ == "__main__":
    main()

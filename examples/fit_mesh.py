"""Fits a sphere's shape and colours to pictures of a mesh, by gradient descent."""

import argparse
import time
from pathlib import Path

import numpy as np
import tensorflow as tf
import trimesh
from fitting import UniformAdam, side_by_side, silhouette_iou
from fox import make_fox
from PIL import Image
from tqdm import trange

from diffops import render

TRAINING_VIEWS, HELD_OUT_VIEWS, VIEWS_PER_STEP = 96, 24, 6


@tf.function(jit_compile=True)
def draw(mesh: render.Mesh, directions: tf.Tensor, size: int) -> tf.Tensor:
    """Looks at the unit ball from each direction."""
    view = render.look_at(3.5 * tf.math.l2_normalize(tf.cast(directions, tf.float32), -1))
    return render.draw(mesh, view, render.perspective(0.606), size, size)


def load(path: Path) -> render.Mesh:
    mesh, picture = render.load(path), path.with_suffix(".png")
    is_bare = all(x.base_color_texture is None for x in mesh.materials)
    if is_bare and mesh.uv is not None and picture.exists():
        texels = np.asarray(Image.open(picture).convert("RGB"), np.float32) / 255
        return mesh.replace(materials=[render.Material(base_color_texture=texels)])
    return mesh


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "mesh",
        nargs="?",
        type=Path,
        help="an OBJ, glTF, GLB, PLY or STL file. If it has UVs and no texture, a .png of "
        "its name is that (default: a toy fox)",
    )
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--size", type=int, default=128, help="of the training views, in pixels")
    parser.add_argument("--output", type=Path, default=Path("out"), help="a folder (default: out)")
    args = parser.parse_args()
    if args.steps < 1 or args.size < 1:
        parser.error("--steps and --size must be at least 1")
    try:
        target = load(args.mesh) if args.mesh else make_fox(texture_side=256).mesh()
    except (OSError, ValueError) as error:
        parser.error(str(error))
    args.output.mkdir(parents=True, exist_ok=True)
    start, rng = time.perf_counter(), np.random.default_rng(0)
    centre, radius = target.bounding_ball()
    target.points = np.float32((target.points - centre) / radius)
    directions = rng.standard_normal((TRAINING_VIEWS, 3))
    batches = np.split(directions, TRAINING_VIEWS // VIEWS_PER_STEP)
    pictures = tf.concat([draw(target, x, args.size) for x in batches], 0)

    sphere = trimesh.creation.icosphere(subdivisions=5, radius=0.6)
    shape = render.LargeSteps(sphere.vertices, sphere.faces)
    colors = tf.Variable(tf.fill(sphere.vertices.shape, 0.6))
    optimizers = UniformAdam(0.12, args.steps), UniformAdam(0.1, args.steps)

    def fitted() -> render.Mesh:
        return render.Mesh(shape.points(), sphere.faces, colors=colors.value())

    @tf.function
    def step(chosen: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            drawn = draw(fitted(), tf.gather(directions, chosen), args.size)
            loss = tf.reduce_mean(tf.abs(drawn - tf.gather(pictures, chosen)))
        variables = shape.variable, colors
        for optimizer, gradient, variable in zip(
            optimizers, tape.gradient(loss, variables), variables, strict=True
        ):
            optimizer.apply([gradient], [variable])
        colors.assign(tf.clip_by_value(colors, 0, 1))
        return loss

    device = tf.DeviceSpec.from_string(pictures.device).device_type
    print(f"Fitting {args.mesh.name if args.mesh else 'the fox'} on the {device}")
    frames: list[Image.Image] = []
    moments = set((np.linspace(0, 1, 48) ** 2.5 * (args.steps - 1)).astype(int))
    for i in (bar := trange(args.steps, unit="step")):
        if i in moments:
            angle = -1.45 + 0.02 * len(frames)
            turning = np.array([[np.sin(angle), 0.3, np.cos(angle)]])
            frames.append(side_by_side(*(draw(x, turning, 400) for x in (target, fitted()))))
        loss = step(rng.choice(TRAINING_VIEWS, VIEWS_PER_STEP, replace=False))
        if i % 20 == 0:
            bar.set_postfix(loss=f"{loss:.4f}")

    result, portrait = fitted(), np.array([[-0.8, 0.3, 0.7]])
    side_by_side(*(draw(x, portrait, 400) for x in (target, result))).save(
        args.output / "fit_mesh.png"
    )
    durations = [80] * (len(frames) - 1) + [1500]
    frames[0].save(
        args.output / "fit_mesh.gif",
        save_all=True,
        append_images=frames[1:],
        duration=durations,
        loop=0,
    )
    held_out = rng.standard_normal((HELD_OUT_VIEWS // VIEWS_PER_STEP, VIEWS_PER_STEP, 3))
    iou = silhouette_iou(*([draw(x, y, args.size) for y in held_out] for x in (target, result)))
    result.replace(points=centre + radius * np.float64(result.points)).save(
        args.output / "fit_mesh.ply"
    )
    print(f"Silhouette IoU on {HELD_OUT_VIEWS} held-out views: {iou:.3f}")
    print(f"Took {time.perf_counter() - start:.0f} s. Wrote {args.output}/fit_mesh.{{png,gif,ply}}")


if __name__ == "__main__":
    main()

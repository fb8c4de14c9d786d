"""Fits a sphere's shape and colours to pictures of a mesh, by gradient descent."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf
import trimesh
from fox import make_fox
from PIL import Image
from tqdm import trange

import diffops

TRAINING_VIEWS, HELD_OUT_VIEWS, VIEWS_PER_STEP = 96, 24, 6
CAMERA_DISTANCE, FIELD_OF_VIEW, NEAR, FAR = 3.5, 0.606, 1.0, 6.0


def fox_mesh() -> trimesh.Trimesh:
    """With its texture as vertex colours, and subdivided so that they keep its detail."""
    fox = make_fox(texture_side=256)
    points, faces = trimesh.remesh.subdivide(fox.points, fox.faces)
    uv, uv_faces = trimesh.remesh.subdivide(fox.uv, fox.uv_faces)
    vertex_uv = np.empty((len(points), 2), np.float32)
    vertex_uv[faces] = uv[uv_faces]
    colors = diffops.render.texture(fox.texture, vertex_uv[None])[0].numpy()
    return trimesh.Trimesh(points, faces, vertex_colors=colors.clip(0, 1))


def load_target(path: Path | None) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Returns points in the unit ball, colours, faces, and the matrix that moves points back."""
    mesh = trimesh.load_mesh(path) if path else fox_mesh()
    if len(mesh.faces) == 0 or mesh.area == 0:
        raise ValueError("it has no faces")
    visual = mesh.visual
    if visual.kind == "texture":
        if path and visual.uv is not None and path.with_suffix(".png").exists():
            visual = trimesh.visual.TextureVisuals(
                visual.uv, image=Image.open(path.with_suffix(".png"))
            )
        visual = visual.to_color()
    colors = np.broadcast_to(visual.vertex_colors[..., :3] / 255, mesh.vertices.shape)

    centre = mesh.bounds.mean(0)
    radius = np.linalg.norm(mesh.vertices - centre, axis=1).max()
    points = (mesh.vertices - centre) / radius
    restore = trimesh.transformations.scale_and_translate(radius, centre)
    return points.astype(np.float32), colors.astype(np.float32), np.asarray(mesh.faces), restore


def cameras(directions: np.ndarray) -> tf.Tensor:
    """Matrices from the world to clip space, looking in from each direction."""
    eyes = CAMERA_DISTANCE * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    return diffops.render.look_at(eyes) @ diffops.render.perspective(FIELD_OF_VIEW, 1, NEAR, FAR)


def render(
    points: tf.Tensor, colors: tf.Tensor, faces: np.ndarray, views: tf.Tensor, size: int
) -> tf.Tensor:
    """Returns [views, size, size, 4]: colour lit from the camera, and the mask."""
    facing = tf.matmul(diffops.render.vertex_normals(points, faces), views[:, :3, 3:])
    lit = colors * (0.3 + 0.7 * tf.abs(facing))
    vertices = diffops.render.project(points, views)
    channels = tf.concat([lit, tf.ones_like(facing)], -1)
    return diffops.rasterise(tf.zeros([size, size, 4]), vertices, channels, faces)


class Sphere:
    """The mesh being fitted."""

    def __init__(self) -> None:
        mesh = trimesh.creation.icosphere(subdivisions=5, radius=0.6)
        self.faces = np.asarray(mesh.faces)
        self.shape = diffops.render.LargeSteps(mesh.vertices, self.faces)
        self.colors = tf.Variable(tf.fill(mesh.vertices.shape, 0.6))

    def render(self, views: tf.Tensor, size: int) -> tf.Tensor:
        return render(self.shape.points(), self.colors, self.faces, views, size)


def make_step(sphere: Sphere, views: tf.Tensor, pictures: tf.Tensor) -> Callable[..., tf.Tensor]:
    """Returns a function that takes one step of Adam, with one step size for all of a variable."""
    variables, rates = [sphere.shape.variable, sphere.colors], [0.12, 0.1]
    means = [tf.Variable(tf.zeros_like(variable)) for variable in variables]
    squares = [tf.Variable(tf.zeros_like(variable)) for variable in variables]

    @tf.function
    def step(chosen: tf.Tensor, count: tf.Tensor, progress: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            drawn = sphere.render(tf.gather(views, chosen), pictures.shape[1])
            loss = tf.reduce_mean(tf.abs(drawn - tf.gather(pictures, chosen)))
        gradients = map(tf.convert_to_tensor, tape.gradient(loss, variables))
        for variable, rate, gradient, mean, square in zip(
            variables, rates, gradients, means, squares, strict=True
        ):
            mean.assign(0.9 * mean + 0.1 * gradient)
            square.assign(0.99 * square + 0.01 * gradient**2)
            scale = tf.sqrt(tf.reduce_max(square) / (1 - 0.99**count)) + 1e-12
            variable.assign_sub(rate * (1 - progress) * mean / (1 - 0.9**count) / scale)
        sphere.colors.assign(tf.clip_by_value(sphere.colors, 0, 1))
        return loss

    return step


def side_by_side(*meshes: tf.Tensor) -> Image.Image:
    """One row a view and one column a mesh, on grey-blue, halved in size to smooth the edges."""
    rgba = np.concatenate([np.concatenate(views) for views in meshes], axis=1)
    rgb = rgba[..., :3] + (1 - rgba[..., 3:]) * np.array([0.36, 0.45, 0.56])
    return Image.fromarray((255 * rgb.clip(0, 1)).round().astype(np.uint8)).reduce(2)


def silhouette_iou(a: tf.Tensor, b: tf.Tensor) -> float:
    inside_a, inside_b = a.numpy()[..., 3] > 0.5, b.numpy()[..., 3] > 0.5
    return (inside_a & inside_b).sum() / max((inside_a | inside_b).sum(), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "mesh",
        nargs="?",
        type=Path,
        help="a file that trimesh reads; a .png of that name is its texture (default: a toy fox)",
    )
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--size", type=int, default=160, help="of the training views, in pixels")
    parser.add_argument("--output", type=Path, default=Path("out"), help="a folder (default: out)")
    args = parser.parse_args()
    if args.steps < 1 or args.size < 1:
        parser.error("--steps and --size must be at least 1")
    try:
        points, colors, faces, restore = load_target(args.mesh)
    except (OSError, ValueError, NotImplementedError) as error:
        parser.error(f"cannot read {args.mesh}: {error}")
    args.output.mkdir(parents=True, exist_ok=True)
    start = time.perf_counter()
    tf.config.experimental.enable_tensor_float_32_execution(False)  # Too coarse for positions.

    def target(views: tf.Tensor, size: int) -> tf.Tensor:
        return render(tf.constant(points), tf.constant(colors), faces, views, size)

    rng = np.random.default_rng(0)
    views = cameras(rng.standard_normal((TRAINING_VIEWS, 3)))
    pictures = target(views, args.size)
    sphere = Sphere()
    step = make_step(sphere, views, pictures)
    device = tf.DeviceSpec.from_string(pictures.device).device_type
    print(f"Fitting {args.mesh.name if args.mesh else 'the fox'} on the {device}")

    frames: list[Image.Image] = []
    moments = set((np.linspace(0, 1, 48) ** 2.5 * (args.steps - 1)).astype(int))
    bar = trange(args.steps, unit="step")
    for i in bar:
        if i in moments:
            angle = -1.45 + 0.02 * len(frames)
            turning = cameras(np.array([[np.sin(angle), 0.3, np.cos(angle)]]))
            frames.append(side_by_side(target(turning, 512), sphere.render(turning, 512)))
        chosen = rng.choice(TRAINING_VIEWS, VIEWS_PER_STEP, replace=False)
        loss = step(chosen, tf.constant(i + 1.0), tf.constant(i / args.steps))
        if i % 20 == 0:
            bar.set_postfix(loss=f"{loss:.4f}")

    portrait = cameras(np.array([[-0.8, 0.3, 0.7]]))
    side_by_side(target(portrait, 800), sphere.render(portrait, 800)).save(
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
    fitted = trimesh.Trimesh(
        sphere.shape.points().numpy(), sphere.faces, vertex_colors=sphere.colors.numpy()
    )
    fitted.apply_transform(restore).export(args.output / "fit_mesh.ply")

    held_out = cameras(rng.standard_normal((HELD_OUT_VIEWS, 3)))
    iou = silhouette_iou(target(held_out, 256), sphere.render(held_out, 256))
    print(f"Silhouette IoU on {HELD_OUT_VIEWS} held-out views: {iou:.3f}")
    print(f"Took {time.perf_counter() - start:.0f} s. Wrote {args.output}/fit_mesh.{{png,gif,ply}}")


if __name__ == "__main__":
    main()

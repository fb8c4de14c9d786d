"""Fits a textured mesh to photographs of an object, with masks and cameras."""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import xatlas
from fitting import UniformAdam, side_by_side, silhouette_iou
from fitting.hull import visual_hull
from fitting.photos import Photo, load_photos
from tqdm import trange

from diffops import render

VIEWS_PER_STEP = 4
HOLD_OUT = slice(3, None, 8)
UNLIT = render.AmbientLight(1.0)  # The photographs' own light goes into the texture.


class Model:
    """A mesh that starts as the visual hull. It is fitted within the unit ball."""

    def __init__(self, photos: Sequence[Photo], texels: int) -> None:
        hull = visual_hull(photos)
        self.centre, self.radius = hull.bounds.mean(0), hull.scale / 2
        self.hull, self.faces = hull.vertices, np.asarray(hull.faces)
        points = np.float32((hull.vertices - self.centre) / self.radius)
        self.shape = render.LargeSteps(points, self.faces, smoothing=20)
        atlas, packing = xatlas.Atlas(), xatlas.PackOptions()
        packing.resolution, packing.padding = texels, 4
        atlas.add_mesh(points, self.faces)
        atlas.generate(pack_options=packing)
        _, uv_faces, self.uv = atlas[0]
        self.uv_faces = np.int64(uv_faces)
        # The coarse levels learn first, and fill in what no photograph shows.
        self.levels = [tf.Variable(tf.zeros([max(texels >> n, 1)] * 2 + [3])) for n in (8, 4, 2, 0)]

    def mesh(self) -> render.Mesh:
        texture = 0.5 + self.levels[0]
        for level in self.levels[1:]:
            texture = level + tf.image.resize(texture, level.shape[:2])
        paint = render.Material(base_color_texture=texture, roughness=1.0, wrap=("clamp", "clamp"))
        return render.Mesh(
            self.shape.points(), self.faces, uv=self.uv, uv_faces=self.uv_faces, materials=[paint]
        )

    def shots(self, photos: Sequence[Photo], side: int) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Each photograph's view, projection and picture, cut to the object."""
        intrinsics, pictures = zip(*(x.window(self.hull, side) for x in photos), strict=True)
        rotations = np.array([x.view[:3, :3].T for x in photos])
        shifts = (rotations @ self.centre + [x.view[3, :3] for x in photos]) / self.radius
        projections = render.opencv_projection(np.array(intrinsics), side, side, 0.01)
        return render.opencv_view(rotations, shifts), projections, tf.constant(np.array(pictures))


def draw(
    mesh: render.Mesh, views: tf.Tensor, projections: tf.Tensor, pictures: tf.Tensor
) -> tf.Tensor:
    """As far as the photographs reach."""
    return pictures[..., 4:] * render.draw(
        mesh, views, projections, *pictures.shape[1:3], lights=UNLIT
    )


def fit(model: Model, shots: Sequence[tf.Tensor], steps: int) -> None:
    shaping = UniformAdam(0.03, steps)
    painting = keras.optimizers.Adam(
        keras.optimizers.schedules.CosineDecay(0.004, steps), epsilon=1e-7
    )

    @tf.function
    def step(views: tf.Tensor, projections: tf.Tensor, pictures: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            mesh = model.mesh()
            drawn = draw(mesh, views, projections, pictures)
            # Colours count where both show the object, so a hole in a mask paints nothing black.
            colors = drawn[..., :3] * pictures[..., 3:4] - pictures[..., :3] * drawn[..., 3:]
            loss = 0.5 * tf.reduce_mean(abs(colors))
            loss += tf.reduce_mean((drawn[..., 3] - pictures[..., 3]) ** 2)
            loss += 0.04 * render.normal_consistency_loss(mesh.points, mesh.faces)
        to_shape, to_levels = tape.gradient(loss, [model.shape.variable, model.levels])
        shaping.apply([to_shape], [model.shape.variable])
        painting.apply(to_levels, model.levels)
        return loss

    rng, count, bar = np.random.default_rng(0), len(shots[0]), trange(steps, unit="step")
    for i in bar:
        chosen = rng.choice(count, min(VIEWS_PER_STEP, count), replace=False)
        loss = step(*(tf.gather(x, chosen) for x in shots))
        if i % 20 == 0:
            bar.set_postfix(loss=f"{loss:.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder",
        type=Path,
        help="with a transforms.json or a COLMAP model. A photograph's mask is its alpha, or the "
        "picture of its name in masks/",
    )
    parser.add_argument(
        "--upright",
        choices=["cameras", "masks", "both", "neither"],
        help="which were made for photographs turned by their EXIF orientation. It is asked for "
        "where proportions cannot tell",
    )
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--size", type=int, default=256, help="of the training views, in pixels")
    parser.add_argument("--output", type=Path, default=Path("out"), help="a folder (default: out)")
    args = parser.parse_args()
    if args.steps < 1 or args.size < 16:
        parser.error("--steps must be at least 1, and --size at least 16")
    start = time.perf_counter()
    try:
        photos = load_photos(args.folder, args.upright)
        held_out = photos[HOLD_OUT]
        if not held_out:
            raise ValueError(f"it has {len(photos)} photographs, and 4 are needed")
        del photos[HOLD_OUT]
        print(f"Carving a first shape from {len(photos)} photographs", flush=True)
        model = Model(photos, texels=2 * args.size)
    except (OSError, ValueError) as error:
        parser.error(f"cannot use {args.folder}: {error}")
    args.output.mkdir(parents=True, exist_ok=True)
    fit(model, model.shots(photos, args.size), args.steps)

    mesh, shots = model.mesh(), model.shots(held_out, 3 * args.size // 2)
    paint = mesh.materials[0]
    paint.base_color_texture = tf.clip_by_value(paint.base_color_texture, 0, 1)
    drawn, truth = draw(mesh, *shots).numpy(), shots[2].numpy()[..., :4]
    either = np.maximum(drawn[..., 3], truth[..., 3]) > 0.5
    psnr = -10 * np.log10(np.mean((drawn - truth)[either, :3] ** 2))
    iou = silhouette_iou(drawn, truth)
    print(f"Silhouette IoU on {len(held_out)} held-out photographs: {iou:.3f}")
    print(f"PSNR in dB, of the object's pixels in those: {psnr:.1f}")
    side_by_side(truth[:4], drawn[:4]).save(args.output / "fit_photos.png")
    mesh.points = model.centre + model.radius * np.float64(mesh.points)
    mesh.save(args.output / "fit_photos.glb")
    print(f"Took {time.perf_counter() - start:.0f} s. Wrote {args.output}/fit_photos.{{glb,png}}")


if __name__ == "__main__":
    main()

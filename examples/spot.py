"""Spot the cow, and what the rendering examples do alike."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import trimesh
from PIL import Image

from diffops import render

FOLDER = Path(__file__).parent / "data"
DISTANCE, FIELD_OF_VIEW, NEAR, FAR = 3.6, 0.6, 1.0, 7.0
BACKDROP = 0.36, 0.45, 0.56


class Spot(NamedTuple):
    points: tf.Tensor  # [V, 3], within the unit ball.
    normals: tf.Tensor
    faces: np.ndarray
    uv: tf.Tensor
    uv_faces: np.ndarray  # The texture has seams where the surface has none.


def load_spot() -> Spot:
    split = trimesh.load_mesh(FOLDER / "spot.obj")
    welded = trimesh.Trimesh(split.vertices, split.faces)
    points = welded.vertices - welded.bounds.mean(0)
    points /= np.linalg.norm(points, axis=1).max()
    return Spot(
        tf.constant(points, tf.float32),
        tf.constant(welded.vertex_normals, tf.float32),
        np.asarray(welded.faces),
        tf.constant(split.visual.uv, tf.float32),
        np.asarray(split.faces),
    )


def load_texture(side: int) -> tf.Tensor:
    image = (
        Image.open(FOLDER / "spot.png").convert("RGB").resize((side, side), Image.Resampling.BOX)
    )
    return tf.constant(np.asarray(image) / 255, tf.float32)


def look_from(directions: np.ndarray, points: tf.Tensor) -> tf.Tensor:
    """The points in clip space, as cameras in those directions see them."""
    eyes = DISTANCE * directions / np.linalg.norm(directions, axis=-1, keepdims=True)
    return render.project(
        points, render.look_at(eyes), render.perspective(FIELD_OF_VIEW, 1, NEAR, FAR)
    )


def albedo(spot: Spot, texture: tf.Tensor, fragments: render.Fragments) -> tf.Tensor:
    uv, slopes = render.interpolate(spot.uv, spot.uv_faces, fragments, derivatives=True)
    return render.texture(texture, uv, uv_derivatives=slopes, filter="mipmap", wrap="clamp")


def save_row(path: Path, *images: tf.Tensor) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    row = np.concatenate(images, axis=1).clip(0, 1)
    Image.fromarray((255 * row).round().astype(np.uint8)).save(path)
    print(f"Wrote {path}")

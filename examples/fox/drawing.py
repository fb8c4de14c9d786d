"""How the examples draw the textured fox."""

from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image

from diffops import render

from . import Fox

DISTANCE, FIELD_OF_VIEW, NEAR, FAR = 3.6, 0.6, 1.0, 7.0
BACKDROP = 0.36, 0.45, 0.56
PORTRAIT = np.array([-0.8, 0.3, 0.7])  # The direction of a camera that sees its face and its side.


def look_from(directions: np.ndarray, points: tf.Tensor) -> tf.Tensor:
    """The points in clip space, as cameras in those directions see them."""
    eyes = DISTANCE * directions / np.linalg.norm(directions, axis=-1, keepdims=True)
    return render.project(
        points, render.look_at(eyes), render.perspective(FIELD_OF_VIEW, 1, NEAR, FAR)
    )


def albedo(fox: Fox, texture: tf.Tensor, fragments: render.Fragments) -> tf.Tensor:
    uv, slopes = render.interpolate(fox.uv, fox.uv_faces, fragments, derivatives=True)
    return render.texture(texture, uv, uv_derivatives=slopes, filter="mipmap", wrap="clamp")


def save_row(path: Path, *images: tf.Tensor) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    row = np.concatenate(images, axis=1).clip(0, 1)
    Image.fromarray((255 * row).round().astype(np.uint8)).save(path)
    print(f"Wrote {path}")

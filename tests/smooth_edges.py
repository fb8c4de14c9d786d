"""The error that `shade(antialias=True)` leaves of the plain one: python -m tests.smooth_edges"""

from functools import partial

import numpy as np
import skimage.data
import tensorflow as tf

from diffops import render
from tests import real_meshes

SHADERS = "mask", "lit", "materials", "before a wall", "textured"


def scene(name, points, faces):
    """Returns a shader, and the vertices and faces of two views.

    At `zoom` times the size, the shader still filters its texture as it did.
    """
    vertices = render.project(points, render.look_at(real_meshes.EYES[:2]), render.perspective(0.8))
    colors = real_meshes.lit(points, faces)
    if name == "before a wall":
        wall = np.float32([[[-1, -1, -0.001, 1], [3, -1, -0.001, 1], [-1, 3, -0.001, 1]]] * 2)
        vertices, faces = (
            np.concatenate([vertices, wall], 1),
            np.r_[faces, [len(points) + np.arange(3)]],
        )
        colors = np.pad(colors, [(0, 3), (0, 0)])

    def shader(found, zoom=1):
        if name == "textured":
            uv = 0.5 + 0.4 * points[:, :2] + 0.2 * points[:, 2:]
            at, slopes = render.interpolate(uv, faces, found, derivatives=True)
            photo = np.float32(skimage.data.astronaut() / 255)
            return render.texture(photo, at, uv_derivatives=zoom * slopes, filter="mipmap")
        if name == "materials":
            side = np.r_[0, 1 + (points[faces].mean(1) > 0) @ [1, 2, 4]]
            return tf.gather(
                np.random.default_rng(0).random((9, 3), np.float32)[side], found.face_ids + 1
            )
        return render.interpolate(colors**0 if name == "mask" else colors, faces, found)

    return shader, vertices, faces


def error_left(shader, vertices, faces, side):
    """Against 16 by 16 samples a pixel, in mean absolute error."""
    fine = render.shade(
        partial(shader, zoom=16), vertices, faces, 16 * side, 16 * side, background=0
    )
    truth = tf.nn.avg_pool2d(fine, 16, 16, "VALID")
    images = (
        render.shade(shader, vertices, faces, side, side, background=0, antialias=x)
        for x in (True, False)
    )
    return np.divide(*(np.mean(abs(x - truth)) for x in images))


if __name__ == "__main__":
    for mesh in real_meshes.FILES:
        for name in SHADERS:
            drawn = scene(name, *real_meshes.load(mesh))
            print(mesh, name, *(f"{error_left(*drawn, side):.2f}" for side in (64, 128, 256)))

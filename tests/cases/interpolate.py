"""Fragments, and interpolation over them."""

import tensorflow as tf

from diffops import render
from tests.cases._common import (
    RenderCase,
    draw_scene,
)


def _interpolate(draw):
    scene = draw_scene(draw)

    def function(background, vertices, colors, faces):
        found = render.fragments(vertices, faces, *scene[0].shape[1:3])
        values, slopes = render.interpolate(
            colors, faces, found, derivatives=True, background=background
        )
        return values + slopes[..., 0, :] * found.depth[..., None]

    return function, [scene[0], scene[1], scene[2][0], scene[3]]


CASES = {"interpolate": RenderCase(_interpolate)}
TOO_LARGE = {"fragments": lambda: render.fragments(tf.zeros([2**20, 0, 4]), [], 16384, 16384)}

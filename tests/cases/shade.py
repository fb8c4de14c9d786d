"""Deferred shading, in layers and over a background."""

from functools import partial

import numpy as np
import tensorflow as tf

from diffops import render
from diffops._library import kernels
from tests.cases._common import (
    RenderCase,
    draw_scene,
    huge_scene,
)


def _shade(draw):
    scene = draw_scene(draw)

    def function(background, vertices, colors, faces):
        mesh = vertices, faces, *scene[0].shape[1:3]
        shader = partial(render.interpolate, colors, faces, background=background)
        behind = render.shade(shader, *mesh, behind=render.fragments(*mesh))
        share = kernels.diffops_lockstep(tf.constant(0.3, behind.dtype))
        return render.shade(lambda found: tf.sin(shader(found)), *mesh) + share * behind

    return function, scene


def _shade_over(draw):
    background, vertices, colors, faces = draw_scene(draw)
    if draw(True, False):
        colors = np.concatenate([colors, draw.rng.random(colors[..., :1].shape)], -1)

    def function(behind, vertices, colors, faces):
        shader = partial(render.interpolate, colors, faces)
        image = render.shade(shader, vertices, faces, *background.shape[1:3], background=behind)
        # The graphs of release 0.1.0 have this op in place of ShadeByPixel.
        ids = render.fragments(vertices, faces, *background.shape[1:3]).face_ids
        return kernels.diffops_shade(image, vertices, faces, ids, [])

    return function, [background, vertices, colors, faces]


def _shade_smoothly(draw):
    scene, cull = list(draw_scene(draw)), draw("back", None, "front")
    if draw(True, False):
        scene[2] = np.concatenate([scene[2], draw.rng.random(scene[2][..., :1].shape)], -1)

    def function(behind, vertices, colors, faces):
        shader, size = partial(render.interpolate, colors, faces), scene[0].shape[1:3]
        return render.shade(
            shader, vertices, faces, *size, background=behind, antialias=True, cull=cull
        )

    return function, scene


def _staged(background, vertices, colors, faces):
    shader = partial(render.interpolate, colors, faces)
    return render.shade(shader, vertices, faces, *background.shape[:2], background=background)


CASES = {
    "shade": RenderCase(_shade, estimated=(1,)),
    "shade over": RenderCase(_shade_over, estimated=(1,)),
    "shade smoothly": RenderCase(_shade_smoothly, estimated=(1,)),
}
HUGE = {"stages": partial(huge_scene, function=_staged)}

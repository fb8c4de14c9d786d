"""Texture lookups."""

import tensorflow as tf

from diffops import render
from tests.cases._common import (
    RenderCase,
    normal,
    shaped,
)


def _texture(draw):
    points = draw(2, 1), draw(1, 7), draw(3, 40)
    options = {
        "filter": draw("mipmap", "linear", "nearest"),
        "wrap": draw("repeat", "clamp", "mirror", "zero"),
    }

    def function(image, uv, derivatives):
        return render.texture(image, uv, uv_derivatives=derivatives, **options)

    image = draw.normal(*draw((), points[:1]), draw(4, 1, 37), draw(3, 1, 64), draw(2, 1, 3, 21))
    return function, [image, draw.normal(*points, 2), draw.normal(*points, 2, 2, scale=0.4)]


def _texture_list(draw):
    _, (image, uv, derivatives) = _texture(draw)
    other = draw.normal(draw(2, 9), draw(5, 1), image.shape[-1])
    options = {"filter": "mipmap", "max_anisotropy": draw(3, 1, 16)}

    def function(*tensors):
        uv, derivatives, bias, *images, index = tensors
        images = shaped(images, [image, other])
        return render.texture(
            images, uv, uv_derivatives=derivatives, level_bias=bias, index=index, **options
        )

    index = draw.rng.integers(-1, 2, uv.shape[:-1])
    return function, [uv, derivatives, draw.normal(*index.shape), image, other, index]


def _cube(draw):
    points, side = (draw(2, 1), draw(1, 7), draw(3, 40)), draw(3, 1, 20)
    filter = draw("mipmap", "linear", "nearest")

    def function(image, directions, derivatives, bias):
        options = {"direction_derivatives": derivatives, "filter": filter, "level_bias": bias}
        return render.cube_texture(image, directions, **options)

    image = draw.normal(*draw((), points[:1]), 6, side, side, draw(2, 1, 3, 21))
    return function, [image, *(draw.normal(*points, *x) for x in [(3,), (2, 3), ()])]


def _huge(rng):
    image = normal(rng, 30, 20, 64, dtype=tf.float32)
    arrays = [normal(rng, 2, 128, 128, *x, dtype=tf.float32) / 9 for x in [(2,), (2, 2)]]
    return lambda uv, d: render.texture(image, uv, uv_derivatives=d, filter="mipmap"), arrays


CASES = {
    "texture": RenderCase(_texture, state=1),
    "texture list": RenderCase(_texture_list),
    "cube_texture": RenderCase(_cube, state=1),
}
TOO_LARGE = {"texture": lambda: render.texture(tf.zeros([1, 1, 2**20]), tf.zeros([1024, 1024, 2]))}
HUGE = {"texture": _huge}

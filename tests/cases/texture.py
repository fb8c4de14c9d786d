"""Texture lookups."""

import tensorflow as tf

from diffops import render
from tests.cases._common import (
    RenderCase,
    normal,
)


def _texture(draw):
    points = draw(2, 1), draw(1, 7), draw(3, 40)
    options = {"filter": draw("mipmap", "linear", "nearest"), "wrap": draw("repeat", "clamp")}

    def function(image, uv, derivatives):
        return render.texture(image, uv, uv_derivatives=derivatives, **options)

    image = draw.normal(*draw((), points[:1]), draw(4, 1, 37), draw(3, 1, 64), draw(2, 1, 3, 21))
    return function, [image, draw.normal(*points, 2), draw.normal(*points, 2, 2, scale=0.4)]


def _huge(rng):
    image = normal(rng, 30, 20, 64, dtype=tf.float32)
    arrays = [normal(rng, 2, 128, 128, *x, dtype=tf.float32) / 9 for x in [(2,), (2, 2)]]
    return lambda uv, d: render.texture(image, uv, uv_derivatives=d, filter="mipmap"), arrays


CASES = {"texture": RenderCase(_texture, state=1)}
TOO_LARGE = {"texture": lambda: render.texture(tf.zeros([1, 1, 2**20]), tf.zeros([1024, 1024, 2]))}
HUGE = {"texture": _huge}

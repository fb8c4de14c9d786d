"""Each family on a tensor of over 2^31 elements. These run only with --huge."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf

import diffops
from diffops import render
from tests import scenes
from tests.support import assert_all_close


def drawing(rng, function):
    *floats, faces = scenes.dress(rng, *scenes.blob(6), 128, 128, 64, np.float32)
    return lambda *mesh: function(floats[0][0], *mesh, faces), floats[1:]


def staged(background, vertices, colors, faces):
    shader = partial(render.interpolate, colors, faces)
    return render.shade(shader, vertices, faces, *background.shape[:2], background=background)


def normal(rng, *shape, dtype=tf.bfloat16):
    return rng.standard_normal(shape).astype(dtype.as_numpy_dtype)


def texture(rng):
    image = normal(rng, 30, 20, 64, dtype=tf.float32)
    arrays = [normal(rng, 2, 128, 128, *x, dtype=tf.float32) / 9 for x in [(2,), (2, 2)]]
    return lambda uv, d: render.texture(image, uv, uv_derivatives=d, filter="mipmap"), arrays


def attention(rng):
    locations = rng.random((2, 4096, 8, 1, 1, 2), np.float32)
    arrays = [normal(rng, 2, 4096, 8, 32), locations, normal(rng, 2, 4096, 8, 1, 1)]
    return lambda value, *rest: diffops.deformable_attention(value, [(64, 64)], *rest), arrays


def dcnv4(rng):
    arrays = [normal(rng, 2, 64, 64, *x) for x in [(256,), (4, 1, 2), (4, 1)]]
    return partial(diffops.deformable_conv2d, kernel_size=1), arrays


def conv1d(rng):
    kernel = normal(rng, 3, 16, 16)
    function = partial(diffops.conv1d, kernel=kernel, padding="same", algorithm="direct")
    return function, [normal(rng, 2, 2**16, 16)]


def inner_product(rng):
    function = partial(diffops.inner_product, kernel=normal(rng, 16, 16), activation="tanh")
    return function, [normal(rng, 2, 2**16, 16)]


def quantized(rng):
    inputs, kernel = (rng.integers(-128, 128, x, np.int8) for x in [(2, 2**15, 32), (32, 32)])
    options = {"input_scale": 0.1, "kernel_scale": 0.01, "output_dtype": "int8"}
    return partial(diffops.quantized_inner_product, kernel=kernel, **options), [inputs]


FAMILIES = {
    "rasterise": partial(drawing, function=diffops.rasterise),
    "antialias": partial(drawing, function=partial(diffops.rasterise, antialias=True)),
    "stages": partial(drawing, function=staged),
    **{f.__name__: f for f in (texture, attention, dcnv4, conv1d, inner_product, quantized)},
}


@pytest.mark.parametrize("family", FAMILIES)
def test_the_last_examples_match_a_small_call(request, device, rng, family):
    if not request.config.getoption("huge"):
        pytest.skip("needs --huge")
    function, arrays = FAMILIES[family](rng)

    def last_results(copies):
        """Each example has 2^20 outputs. Only the last is the second of `arrays`."""
        tensors = [
            tf.concat([tf.broadcast_to(x[:1], [copies, *x.shape[1:]]), x[1:]], 0) for x in arrays
        ]
        floats = [x for x in tensors if x.dtype.is_floating]
        with tf.GradientTape() as tape:
            tape.watch(floats)
            output = function(*tensors)
        assert output.shape.num_elements() == (copies + 1) * 2**20
        gradients = tape.gradient(output, floats, output) if floats else []
        return [np.float64(x[-2:]) for x in (output, *gradients)]

    assert_all_close(
        last_results(2050), last_results(1), 2**-7 if arrays[0].itemsize == 2 else 1e-4
    )

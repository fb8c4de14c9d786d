"""Sizes that depend on data, under XLA and under auto-clustering."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf

import diffops
from diffops import render
from tests import scenes
from tests.support import assert_all_close, run_python

KEEP = np.array([True, False, True, True, False])


def normal(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape).astype(np.float32)


def scene(function):
    rng = np.random.default_rng(0)
    background, vertices, colors, faces = scenes.dress(
        rng, *scenes.soup(rng, 4, 0.8, 5), 6, 7, dtype=np.float32
    )
    return lambda *x: function(background[0], *x, faces), [vertices], [colors[0]]


def shade(background, vertices, colors, faces):
    shader = partial(render.interpolate, colors, faces)
    return render.shade(shader, vertices, faces, 6, 7, background=background)


def attend(value, locations, weights):
    return diffops.deformable_attention(value, [(2, 3)], locations, weights)


def quantized(inputs, scales):
    values, kernel = tf.cast(10 * inputs, tf.int8), np.ones((4, 3), np.int8)
    return diffops.quantized_inner_product(values, kernel, input_scale=scales**2, kernel_scale=1.0)


# A function, its arrays that hold a batch, and the rest.
CALLS = {
    "conv1d": lambda: (
        partial(diffops.conv1d, activation="gelu"),
        [normal(5, 9, 2)],
        [normal(3, 2, 4), normal(4)],
    ),
    "inner_product": lambda: (
        partial(diffops.inner_product, activation="tanh"),
        [normal(5, 2, 6)],
        [normal(6, 4), normal(4)],
    ),
    "quantized": lambda: (quantized, [normal(5, 4), normal(5)], []),
    "attention": lambda: (
        attend,
        [normal(5, 6, 2, 3), normal(5, 4, 2, 1, 2, 2) % 1, normal(5, 4, 2, 1, 2)],
        [],
    ),
    "dcnv4": lambda: (
        partial(diffops.deformable_conv2d, kernel_size=3),
        [normal(5, 3, 3, 2), normal(5, 3, 3, 1, 9, 2), normal(5, 3, 3, 1, 9)],
        [],
    ),
    "grid_sample": lambda: (diffops.grid_sample, [normal(5, 3, 3, 2), normal(5, 4, 2)], []),
    "dcnv2": lambda: (
        diffops.modulated_deformable_conv2d,
        [normal(5, 3, 3, 2), normal(5, 3, 3, 18)],
        [normal(3, 3, 2, 4), normal(4)],
    ),
    "rasterise": lambda: scene(diffops.rasterise),
    "antialias": lambda: scene(partial(diffops.rasterise, antialias=True)),
    "shade": lambda: scene(shade),
    "texture": lambda: (
        lambda uv, x: render.texture(x, uv),
        [normal(5, 2, 3, 2)],
        [normal(4, 4, 2)],
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_xla_serves_a_batch_size_that_depends_on_data(device, name):
    function, batched, shared = CALLS[name]()
    for array in batched:
        array[~KEEP] = np.nan

    def step(keep, batched, shared):
        with tf.GradientTape() as tape:
            chosen = [tf.boolean_mask(x, keep) for x in batched]
            tape.watch([chosen, shared])
            output = function(*chosen, *shared)
            loss = tf.reduce_mean(tf.sin(output))
        return [output, *([] if name == "quantized" else tape.gradient(loss, chosen + shared))]

    arguments = tf.nest.map_structure(tf.constant, (KEEP, batched, shared))
    found, expected = tf.function(step, jit_compile=True)(*arguments), step(*arguments)
    assert_all_close([x.numpy() for x in found], [x.numpy() for x in expected], 1e-4)


def test_xla_names_another_size_that_depends_on_data(device):
    def convolve(keep):
        return diffops.conv1d(tf.boolean_mask(normal(2, 5, 3), keep, axis=1), normal(2, 3, 4))

    with pytest.raises(tf.errors.OpError, match="axis 1 of `inputs` of Diffops>Conv1D must not"):
        tf.function(convolve, jit_compile=True)(KEEP)


@pytest.mark.slow
def test_auto_clustering_serves_any_size_that_depends_on_data(device):
    code = f"""
import diffops, numpy as np, tensorflow as tf
def convolve(x, axis):
    chosen = tf.boolean_mask(tf.sin(x), tf.reduce_sum(x, [1 - axis, 2]) > 0, axis=axis)
    return tf.cos(2 * diffops.conv1d(chosen, tf.ones([2, 3, 4])) + 1)
with tf.device("{device}"):
    x, compiled = tf.random.normal([9, 20, 3], seed=0), tf.function(convolve)
    for axis in [0, 1] * 4:
        np.testing.assert_allclose(compiled(x, axis), convolve(x, axis), atol=0.05)
"""
    run_python("-c", code, TF_XLA_FLAGS="--tf_xla_auto_jit=2 --tf_xla_cpu_global_jit")

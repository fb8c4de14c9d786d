"""A call of each op with next to no work, on tensors that are already on the device."""

from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

import diffops


def _ones(*shape: int, dtype: tf.DType = tf.float32) -> tf.Tensor:
    return tf.identity(tf.ones(shape, dtype))


def matmul(jit_compile: bool | None = None) -> Callable[[], Any]:
    """It runs eagerly if `jit_compile` is None."""
    compiled = tf.function(lambda a, b: a @ b, jit_compile=jit_compile, autograph=False)
    return partial(tf.matmul if jit_compile is None else compiled, _ones(8, 8), _ones(8, 8))


def calls() -> dict[str, Callable[[], Any]]:
    vertices = tf.identity([[-1.0, -1, 0, 1], [1, -1, 0, 1], [0, 1, 0, 1]])
    scene = _ones(8, 8, 3), vertices, _ones(3, 3), tf.constant([[0, 1, 2]])
    points = _ones(1, 2, 2, 1, 2, 2) / 2, _ones(1, 2, 2, 1, 2)
    taps = _ones(1, 4, 4, 1, 9, 2), _ones(1, 4, 4, 1, 9)
    eight = tf.cast(_ones(8, 8), tf.int8)
    return {
        "rasterise": partial(diffops.rasterise, *scene),
        "antialias": partial(diffops.rasterise, *scene, antialias=True),
        "texture": partial(diffops.render.texture, _ones(4, 4, 3), _ones(4, 4, 2) / 2),
        "attention": partial(
            diffops.deformable_attention, _ones(1, 16, 2, 8), [(4, 4)], *points, softmax=True
        ),
        "dcnv4": partial(diffops.deformable_conv2d, _ones(1, 4, 4, 8), *taps, 3),
        "conv1d": partial(diffops.conv1d, _ones(1, 8, 8), _ones(3, 8, 8), _ones(8)),
        "inner_product": partial(
            diffops.inner_product, _ones(8, 8), _ones(8, 8), _ones(8), activation="relu"
        ),
        "int8": partial(
            diffops.quantized_inner_product, eight, eight, input_scale=0.5, kernel_scale=0.5
        ),
    }

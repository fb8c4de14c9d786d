"""What the ops' cases are made of."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import keras
import numpy as np
import tensorflow as tf

from tests import scenes


@dataclass
class Draw:
    """Chooses sizes and options: the first of each, or with `varies` any, or only any size."""

    rng: np.random.Generator
    varies: bool | Literal["sizes"] = False

    def __call__(self, *choices):
        is_option = isinstance(choices[0], str | bool)
        fixed = not self.varies or (self.varies == "sizes" and is_option)
        return choices[0 if fixed else self.rng.integers(len(choices))]

    def normal(self, *shape, scale=1.0):
        return scale * self.rng.standard_normal(shape)


@dataclass
class Case:
    make: Callable  # Takes a Draw, and returns a function of tensors and its arrays.
    order: int = 2  # Of the derivatives that it has. 2 stands for any.
    state: int = 0  # The array into which a loop feeds the output.
    estimated: tuple = ()  # Arrays whose gradients are not those of finite differences.
    dtypes: tuple = ("float64", "float32", "float16", "bfloat16")
    is_layer: bool = False

    def build(self, rng, dtype=None, varies=False):
        function, arrays = self.make(Draw(rng, varies))
        dtype = tf.as_dtype(dtype or self.dtypes[0]).as_numpy_dtype
        return function, [x.astype(dtype) if x.dtype == np.float64 else x for x in arrays]


RenderCase = partial(Case, order=1, dtypes=("float64", "float32"))
LayerCase = partial(Case, dtypes=("float64",), is_layer=True)


def shaped(tensors, arrays):
    """Gives tensors of unknown sizes those of the arrays."""
    pairs = zip(tensors, arrays, strict=True)
    return [x if x.shape == like.shape else tf.ensure_shape(x, like.shape) for x, like in pairs]


def layer_case(layer, draw, arrays, call=lambda layer, *inputs: layer(*inputs)):
    """The layer's trainable weights follow its inputs."""
    call(layer, *arrays)
    weights = layer.trainable_weights
    every = [*arrays, *(draw.normal(*weight.shape, scale=0.3) for weight in weights)]

    def function(*tensors):
        tensors = shaped(tensors, every)
        with keras.StatelessScope(list(zip(weights, tensors[len(arrays) :], strict=True))):
            return call(layer, *tensors[: len(arrays)])

    return function, every


def draw_scene(draw):
    count, size = draw((3, 0.8), (40, 0.3), (300, 0.05), (1500, 0.01))
    mesh = scenes.soup(draw.rng, count, size, draw(2, 1, 3), clipped=draw(False, True))
    mesh = draw(mesh, mesh, scenes.blob(draw(5, 14), len(mesh[0])))
    return scenes.dress(draw.rng, *mesh, draw(3, 1, 19, 70), draw(4, 1, 33, 90), draw(1, 3, 4, 11))


def huge_scene(rng, function):
    *floats, faces = scenes.dress(rng, *scenes.blob(6), 128, 128, 64, np.float32)
    return lambda *mesh: function(floats[0][0], *mesh, faces), floats[1:]


def normal(rng, *shape, dtype=tf.bfloat16):
    return rng.standard_normal(shape).astype(dtype.as_numpy_dtype)

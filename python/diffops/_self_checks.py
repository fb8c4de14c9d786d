"""Each public op on tiny inputs, whose outputs and gradients are known in closed form."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

import diffops
from diffops import render


class Check(NamedTuple):
    """`gradients` are those of the output's sum, to each input. Results are compared flattened."""

    function: Callable[..., tf.Tensor]
    inputs: Sequence[Any]
    output: Sequence[float]
    gradients: Sequence[Sequence[float]]

    def run(self, device: str) -> None:
        """Raises if the op fails on `device`, such as "GPU:0", or gives a wrong result."""
        with tf.device(device):
            inputs = [tf.constant(x, tf.float32) for x in self.inputs]
            with tf.GradientTape() as tape:
                tape.watch(inputs)
                output = self.function(*inputs)
            if not output.device.endswith(device):
                raise RuntimeError(f"the output must be on {device}, got {output.device}")
            _compare("the output", output, self.output)
            gradients = tape.gradient(output, inputs) if inputs else []
            for index, (found, expected) in enumerate(zip(gradients, self.gradients, strict=True)):
                _compare(f"the gradient to input {index}", found, expected)


def _compare(what: str, found: tf.Tensor | None, expected: Sequence[float]) -> None:
    flat = np.ravel([] if found is None else found)
    if len(flat) != len(expected) or not np.allclose(flat, expected, rtol=0, atol=1e-4):
        raise ArithmeticError(f"{what} must be {list(expected)}, got {flat.tolist()}")


_FACE = [[0, 1, 2]]
# Over a whole image of 1 x 2, the second corner's weight is (x + 1) / 4, and the third's is 1 / 4.
_COVERING = [[-1, -1], [3, -1], [-1, 3]]
_LEFT_HALF = [[0, -4], [0, 4], [-8, 0]]
_HALF_SQUARE = [[-0.5, -0.5], [0.5, -0.5], [-0.5, 0.5]]
_COLORS = [[0], [8], [0]]
# The samplers read its middle, where it is 2.5 and rises by 1 a column and by 2 a row.
_SQUARE = np.reshape([1, 2, 3, 4], (1, 2, 2, 1))


def _vertices(corners: Any, shift: Any = 0.0) -> tf.Tensor:
    """Clip-space vertices from `(x, y)`, moved `shift` to the right."""
    moved = tf.cast(corners, tf.float32) + shift * tf.constant([1.0, 0.0])
    return tf.concat([moved, [[0.0, 1.0]] * 3], axis=1)


def _rasterise(background: tf.Tensor, shift: tf.Tensor, colors: tf.Tensor) -> tf.Tensor:
    return diffops.rasterise(background, _vertices(_COVERING, shift), colors, _FACE)


def _antialias(corners: tf.Tensor) -> tf.Tensor:
    scene = tf.zeros([4, 4, 1]), _vertices(corners), tf.ones([3, 1]), _FACE
    return diffops.rasterise(*scene, antialias=True)


def _fragments(shift: Any = 0.0) -> render.Fragments:
    return render.fragments(_vertices(_COVERING, shift), _FACE, 1, 2)


def _silhouette(shift: tf.Tensor) -> tf.Tensor:
    vertices = _vertices(_LEFT_HALF, shift)
    return render.shade(lambda found: tf.cast(found.covered, tf.float32), vertices, _FACE, 2, 2)


CHECKS = {
    "rasterise": Check(
        _rasterise, [[[[5], [5]]], 0, _COLORS], [1, 3], [[0, 0], [-4], [1, 0.5, 0.5]]
    ),
    # The sum is the triangle's area in pixels.
    "rasterise, antialias": Check(
        _antialias,
        [_HALF_SQUARE],
        [0, 0, 0, 0, 0, 0.5, 0, 0, 0, 1, 0.5, 0, 0, 0, 0, 0],
        [[-2, -2, 2, 0, 0, 2]],
    ),
    "render.fragments": Check(
        lambda shift: _fragments(shift).barycentrics[..., 1], [0], [1 / 8, 3 / 8], [[-0.5]]
    ),
    "render.interpolate": Check(
        lambda colors: render.interpolate(colors, _FACE, _fragments()),
        [_COLORS],
        [1, 3],
        [[1, 0.5, 0.5]],
    ),
    "render.shade": Check(_silhouette, [0], [1, 0, 1, 0], [[2]]),
    "render.texture": Check(render.texture, [_SQUARE, [[0.5, 0.5]]], [2.5], [[0.25] * 4, [2, -4]]),
    "deformable_attention": Check(
        lambda value, *points: diffops.deformable_attention(value, [(2, 2)], *points),
        [_SQUARE.reshape(1, 4, 1, 1), np.full([1] * 5 + [2], 0.5), np.full([1] * 5, 2)],
        [5],
        [[0.5] * 4, [4, 8], [2.5]],
    ),
    "deformable_conv2d": Check(
        functools.partial(diffops.deformable_conv2d, kernel_size=1, strides=2),
        [_SQUARE, np.full([1] * 5 + [2], 0.5), np.full([1] * 5, 2)],
        [5],
        [[0.5] * 4, [2, 4], [2.5]],
    ),
    "conv1d, direct": Check(
        functools.partial(diffops.conv1d, algorithm="direct"),
        [[[[1], [2], [3]]], [[[10]], [[1]]], [100]],
        [112, 123],
        [[10, 11, 1], [3, 5], [2]],
    ),
    "inner_product": Check(
        diffops.inner_product,
        [[[1, 2]], [[3, 4], [5, 6]], [100, 200]],
        [113, 216],
        [[7, 11], [1, 1, 2, 2], [1, 1]],
    ),
    "quantized_inner_product (forward only)": Check(
        lambda: diffops.quantized_inner_product(
            [[1, -2]], [[30, 127], [40, -128]], input_scale=0.5, kernel_scale=[1, 2]
        ),
        [],
        [-25, 383],
        [],
    ),
}

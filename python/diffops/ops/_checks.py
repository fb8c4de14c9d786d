"""What the ops' self-checks share: tiny inputs, whose results are known in closed form."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf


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


FACE = [[0, 1, 2]]
# Over a whole image of 1 x 2, the second corner's weight is (x + 1) / 4, and the third's is 1 / 4.
COVERING = [[-1, -1], [3, -1], [-1, 3]]
COLORS = [[0], [8], [0]]
# The samplers read its middle, where it is 2.5 and rises by 1 a column and by 2 a row.
SQUARE = np.reshape([1, 2, 3, 4], (1, 2, 2, 1))


def clip_vertices(corners: Any, shift: Any = 0.0) -> tf.Tensor:
    """Clip-space vertices from `(x, y)`, moved `shift` to the right."""
    moved = tf.cast(corners, tf.float32) + shift * tf.constant([1.0, 0.0])
    return tf.concat([moved, [[0.0, 1.0]] * 3], axis=1)

"""What the examples that fit a shape share."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from PIL import Image


class UniformAdam(keras.optimizers.Optimizer):
    """Adam with one step size for all of a variable, which keeps the steps of LargeSteps smooth.

    That size falls to zero over `steps`.
    """

    def __init__(self, rate: float, steps: int) -> None:
        super().__init__(keras.optimizers.schedules.PolynomialDecay(rate, steps, 0), name=None)

    def build(self, variables: list[Any]) -> None:
        super().build(variables)
        (variable,) = variables
        self.mean, self.square = (self.add_variable_from_reference(variable) for _ in range(2))

    def update_step(self, gradient: Any, variable: Any, learning_rate: tf.Tensor) -> None:
        gradient, count = tf.convert_to_tensor(gradient), tf.cast(self.iterations + 1, tf.float32)
        self.mean.assign(0.9 * self.mean + 0.1 * gradient)
        self.square.assign(0.99 * self.square + 0.01 * gradient**2)
        scale = tf.sqrt(tf.reduce_max(self.square) / (1 - 0.99**count)) + 1e-12
        variable.assign_sub(learning_rate * self.mean / (1 - 0.9**count) / scale)


def silhouette_iou(a: Any, b: Any) -> float:
    """Of two batches of pictures, whose fourth channels are their masks."""
    inside_a, inside_b = (np.asarray(x)[..., 3] > 0.5 for x in (a, b))
    return (inside_a & inside_b).sum() / max((inside_a | inside_b).sum(), 1)


def side_by_side(*batches: Any) -> Image.Image:
    """A column for each batch of pictures, on grey-blue."""
    rgba = np.concatenate([np.concatenate(list(pictures)) for pictures in batches], axis=1)
    rgb = rgba[..., :3] + (1 - rgba[..., 3:]) * np.array([0.36, 0.45, 0.56])
    return Image.fromarray((255 * rgb.clip(0, 1)).round().astype(np.uint8))

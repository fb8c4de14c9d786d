"""The rasteriser as a layer."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from diffops.layers._coordinates import CoordinateLayer
from diffops.ops.rasterise import rasterise


@keras.saving.register_keras_serializable(package="diffops")
class Rasterise(CoordinateLayer):
    """Draws triangles over a background, as `diffops.rasterise` does. It has no weights.

    It computes in float32, under mixed precision too, or in float64 if the vertices or the layer
    are float64.

    Args:
        antialias: As for `diffops.rasterise`.

    Call arguments:
        - `inputs`: `[background, vertices, vertex_colors, faces]`, of shapes `[B, H, W, C]`,
            `[B, V, 4]`, `[B, V, C]` and `[B, F, 3]`. A batch axis may be 1 or absent.

    Output shape:
        `[B, H, W, C]`.

    Examples:
        >>> shapes = [(64, 64, 3), (None, 4), (None, 3)]
        >>> inputs = [*map(keras.Input, shapes), keras.Input((None, 3), dtype="int32")]
        >>> Rasterise()(inputs).shape
        (None, 64, 64, 3)
    """

    def __init__(self, antialias: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.antialias = antialias

    def call(self, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        background, vertices, colors, faces = _unpack(inputs)
        vertices = self._coordinates("vertices", vertices)
        background, colors = (tf.cast(x, vertices.dtype) for x in (background, colors))
        return rasterise(background, vertices, colors, faces, antialias=self.antialias)

    def compute_output_spec(self, inputs: Sequence[Any]) -> keras.KerasTensor:
        shape = self.compute_output_shape([tuple(x.shape) for x in _unpack(inputs)])
        return keras.KerasTensor(shape, self._coordinate_dtype(inputs[1].dtype))

    def compute_output_shape(self, input_shape: Sequence[Any]) -> tuple[int | None, ...]:
        # The op's shape function holds the rule, and its error messages.
        with tf.Graph().as_default():
            dtypes = [tf.float32] * 3 + [tf.int32]
            inputs = map(tf.compat.v1.placeholder, dtypes, _unpack(input_shape))
            return tuple(rasterise(*inputs, antialias=self.antialias).shape)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "antialias": self.antialias}


def _unpack(inputs: Sequence[Any]) -> Sequence[Any]:
    if not isinstance(inputs, Sequence) or len(inputs) != 4:
        got = f"{len(inputs)} items" if isinstance(inputs, Sequence) else type(inputs).__name__
        raise ValueError(
            f"`inputs` must be a list [background, vertices, vertex_colors, faces], got {got}."
        )
    return inputs

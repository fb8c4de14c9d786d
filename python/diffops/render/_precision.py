"""Lets cameras work in float64 and still hand out float32.

Programs multiply a camera's matrix with float32 tensors, so it is float32 unless they made a
float64 tensor themselves. What the rounding lost is remembered, and `project` adds it back.
"""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from diffops import _geometry
from diffops._tensor_map import TensorMap
from diffops.ops._arguments import WIDE_FLOATS, TensorLike, to_floats

# From here on float32 is off by several thousandths of a unit.
_MAP_COORDINATE = 1e5
# For each matrix, a function that returns what its rounding lost.
_remainders = TensorMap[Callable[[], tf.Tensor]]()


def is_on_a_map(place: TensorLike) -> bool:
    """Whether it is a float64 array that float32 would spoil."""
    is_array = isinstance(place, np.ndarray) and place.dtype == np.float64
    return is_array and (abs(place) >= _MAP_COORDINATE).any()


def is_far_off(points: np.ndarray) -> bool:
    """Whether float32 would visibly move them: they lie over 100 of their sizes from the origin."""
    rows = points.reshape(-1, 3)
    finite = rows[np.isfinite(rows).all(1)]
    return bool(finite.size and abs(finite).max() > 100 * np.ptp(finite, axis=0).max())


def cast(value: TensorLike, dtype: tf.DType) -> tf.Tensor:
    """Converts numbers, arrays and tensors of any type, with no rounding on the way."""
    if _geometry.holds_tensor(value):
        return tf.cast(tf.convert_to_tensor(value), dtype)
    return tf.convert_to_tensor(np.asarray(value, dtype.as_numpy_dtype))


class Precision:
    """Takes one call's arguments to float64, and its result back to the type that they ask for."""

    def __init__(self) -> None:
        self.dtype = tf.float32

    def widen(self, name: str, value: TensorLike) -> tf.Tensor:
        def convert(leaf: Any) -> Any:
            if not tf.is_tensor(leaf):
                return leaf
            (tensor,) = to_floats({name: leaf}, WIDE_FLOATS)
            remainder = _remainders.get(leaf)
            if remainder is not None:
                return tf.cast(tensor, tf.float64) + remainder()
            if tensor.dtype == tf.float64:
                self.dtype = tf.float64
            return tf.cast(tensor, tf.float64)

        if _geometry.holds_tensor(value):
            return tf.convert_to_tensor(tf.nest.map_structure(convert, value), tf.float64)
        return tf.convert_to_tensor(np.asarray(value, np.float64))

    def widen_shaped(self, **arguments: tuple[Any, ...]) -> list[tf.Tensor]:
        """As `_geometry.shaped_floats`."""
        tensors = [self.widen(name, given[0]) for name, given in arguments.items()]
        return _geometry.require_shapes(arguments, tensors)

    def narrow(self, matrix: tf.Tensor, place: TensorLike = None) -> tf.Tensor:
        """Rounds a camera's matrix, unless `place` is a float64 array of map coordinates.

        The remainder does not survive slicing or any other op, and there its loss would show.
        """
        if self.dtype == tf.float64:
            return matrix
        result = matrix if is_on_a_map(place) else tf.cast(matrix, tf.float32)
        lost = tf.stop_gradient(matrix - tf.cast(result, tf.float64))
        # A graph keeps its own tensors alive, and holding one here would keep the graph for ever.
        _remainders.set(result, weakref.ref(lost) if tf.is_symbolic_tensor(lost) else lambda: lost)
        return result

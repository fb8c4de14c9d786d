"""Remembers something about a tensor without writing into it."""

import weakref
from typing import Generic, TypeVar

import tensorflow as tf

_Value = TypeVar("_Value")


class TensorMap(Generic[_Value]):
    """As `weakref.WeakKeyDictionary`, which cannot hold tensors since they are not hashable.

    A value must not keep its key alive. A tensor of the same graph would, through that graph.
    """

    def __init__(self) -> None:
        self._values: dict[int, _Value] = {}

    def get(self, tensor: tf.Tensor) -> _Value | None:
        return self._values.get(id(tensor))

    def set(self, tensor: tf.Tensor, value: _Value) -> None:
        if id(tensor) not in self._values:
            weakref.finalize(tensor, self._values.pop, id(tensor), None)
        self._values[id(tensor)] = value

"""Turns what users pass into tensors of the types that the kernels take."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

TensorLike = Any  # A tensor, a variable, a NumPy array or nested lists.


def _has_own_type(value: TensorLike) -> bool:
    return hasattr(value, "dtype") and not isinstance(value, np.ndarray | np.generic)


def _refuse_type(name: str, allowed: Sequence[tf.DType], got: tf.DType, why: str = "") -> ValueError:
    names = " or ".join(dtype.name for dtype in allowed)
    return ValueError(f"`{name}` must be {names}{why}, got {got.name}.")


def to_floats(arguments: Mapping[str, TensorLike], allowed: Sequence[tf.DType]) -> list[tf.Tensor]:
    """Converts the arguments to one of the `allowed` types.

    Tensors and variables must agree, and arrays and lists follow them. If there are none, the
    first argument decides where its type is allowed, and otherwise the first allowed type does.
    """
    tensors = {
        name: tf.convert_to_tensor(value)
        for name, value in arguments.items()
        if _has_own_type(value)
    }
    if tensors:
        leader, first = next(iter(tensors.items()))
        dtype = first.dtype
        if dtype not in allowed:
            raise _refuse_type(leader, allowed, dtype)
        for name, tensor in tensors.items():
            if tensor.dtype != dtype:
                raise _refuse_type(name, [dtype], tensor.dtype, f", as `{leader}` is")
    else:
        own = getattr(next(iter(arguments.values())), "dtype", None)
        dtype = next((d for d in allowed if own == d.as_numpy_dtype), allowed[0])
    return [
        tensors[name] if name in tensors else _follow(value, dtype)
        for name, value in arguments.items()
    ]


def _follow(value: TensorLike, dtype: tf.DType) -> tf.Tensor:
    if isinstance(value, np.ndarray):
        value = value.astype(dtype.as_numpy_dtype, copy=False)
    return tf.convert_to_tensor(value, dtype)


def to_indices(name: str, value: TensorLike) -> tf.Tensor:
    """Converts to int32 or int64.

    Arrays and lists become int64, which TensorFlow keeps on the GPU. It keeps int32 on the host,
    and copies it over for every call.
    """
    if isinstance(value, np.ndarray) and value.dtype.kind in "iu":
        value = value.astype(np.int64, copy=False)
    tensor = tf.convert_to_tensor(value, dtype_hint=None if hasattr(value, "dtype") else tf.int64)
    if tensor.dtype not in (tf.int32, tf.int64):
        raise _refuse_type(name, (tf.int32, tf.int64), tensor.dtype)
    return tensor


def visible_value(value: TensorLike) -> np.ndarray | None:
    """Returns the contents, unless they are known only when a graph runs."""
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, tf.Tensor):
        return tf.get_static_value(value) if tf.is_symbolic_tensor(value) else value.numpy()
    return None

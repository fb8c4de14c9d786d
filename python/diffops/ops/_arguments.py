"""Turns what users pass into tensors of the types that the kernels take."""

import contextlib
import numbers
import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from diffops._tensor_map import TensorMap

TensorLike = Any  # A tensor, a variable, a NumPy array or nested lists.
WIDE_FLOATS = (tf.float32, tf.float64)
FLOATS = (*WIDE_FLOATS, tf.float16, tf.bfloat16)
_NUMPY = (np.ndarray, np.generic)
# A tensor never changes, so one that has passed a check is not read back from the GPU again.
_passed = TensorMap[dict[tuple[Any, ...], Any]]()


def has_own_type(value: TensorLike) -> bool:
    return hasattr(value, "dtype") and not isinstance(value, _NUMPY)


def to_tensor(value: TensorLike) -> tf.Tensor:
    """As `tf.convert_to_tensor`, whose search for a conversion takes half as long as a small op."""
    if tf.executing_eagerly():
        if isinstance(value, tf.Tensor):
            return value
        if type(value) is np.ndarray:
            return tf.constant(value)
        if isinstance(value, keras.Variable):
            return to_tensor(value.value)
    return tf.convert_to_tensor(value)


def wrong_type(name: str, allowed: Sequence[tf.DType], got: tf.DType, why: str = "") -> ValueError:
    names = " or ".join(dtype.name for dtype in allowed)
    return ValueError(f"`{name}` must be {names}{why}, got {got.name}.")


def to_floats(arguments: Mapping[str, TensorLike], allowed: Sequence[tf.DType]) -> list[tf.Tensor]:
    """Converts the arguments to one of the `allowed` types.

    Tensors and variables must agree, and arrays and lists follow them. If there are none, the
    first argument decides where its type is allowed, and otherwise the first allowed type does.
    """
    tensors = {name: to_tensor(value) for name, value in arguments.items() if has_own_type(value)}
    if tensors:
        leader, first = next(iter(tensors.items()))
        dtype = first.dtype
        if dtype not in allowed:
            raise wrong_type(leader, allowed, dtype)
        for name, tensor in tensors.items():
            if tensor.dtype is not dtype and tensor.dtype != dtype:
                raise wrong_type(name, [dtype], tensor.dtype, f", as `{leader}` is")
    else:
        own = getattr(next(iter(arguments.values())), "dtype", None)
        dtype = next((d for d in allowed if own == d.as_numpy_dtype), allowed[0])
    return [
        tensors[name] if name in tensors else _follow(value, dtype)
        for name, value in arguments.items()
    ]


def to_coordinates(name: str, value: TensorLike, beside: tf.DType) -> tf.Tensor:
    """Converts to the type `beside`, or to float32 if that is half precision.

    Tensors, variables and arrays that already have the type `beside` keep it.
    """
    if isinstance(value, tf.Tensor) and value.dtype is beside:
        return to_tensor(value)
    allowed = [tf.float32, beside] if beside.size == 2 else [beside]
    return to_floats({name: value}, allowed)[0]


def warn_if_coarse(user: str, name: str, positions: tf.Tensor) -> bool:
    """Returns whether it warned. Offsets from a window's taps are small, and need no warning."""
    is_coarse = positions.dtype.is_floating and positions.dtype.size == 2
    if is_coarse:
        warnings.warn(
            f"{user} was given `{name}` in {positions.dtype.name}, which is too coarse for "
            "positions. If mixed precision did that, pass autocast=False to the layers and models "
            "around it, and dtype='float32' to those that compute them.",
            stacklevel=2,
        )
    return is_coarse


def to_count(name: str, value: int) -> int:
    if not isinstance(value, (int, numbers.Integral)) or value < 1:
        raise ValueError(f"`{name}` must be an integer of at least 1, got {value!r}.")
    return int(value)


def to_pair(name: str, value: int | Sequence[int], least: int = 1) -> tuple[int, int]:
    """Converts one size, or one for rows and one for columns, to the latter."""
    if type(value) is int and value >= least:
        return value, value
    try:
        is_sequence = isinstance(value, (tuple, list)) or np.ndim(value) > 0
        rows, columns = map(operator.index, value if is_sequence else [value] * 2)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise ValueError(f"`{name}` must be an integer or a pair of them, got {value!r}.") from None
    if min(rows, columns) < least:
        raise ValueError(f"`{name}` must be at least {least}, got {value!r}.")
    return rows, columns


def require_choice(name: str, value: Any, choices: Sequence[Any]) -> None:
    if value not in choices:
        raise ValueError(f"`{name}` must be {' or '.join(map(repr, choices))}, got {value!r}.")


def _follow(value: TensorLike, dtype: tf.DType) -> tf.Tensor:
    if isinstance(value, np.ndarray):
        return to_tensor(value.astype(dtype.as_numpy_dtype, copy=False))
    return tf.convert_to_tensor(value, dtype)


def to_indices(name: str, value: TensorLike) -> tf.Tensor:
    """Converts to int32 or int64.

    Arrays and lists become int64, which TensorFlow keeps on the GPU. It keeps int32 on the host,
    and copies it over for every call.
    """
    if isinstance(value, np.ndarray) and value.dtype.kind in "iu":
        value = value.astype(np.int64, copy=False)
    tensor = to_tensor(value) if hasattr(value, "dtype") else _list_to_indices(value)
    if tensor.dtype not in (tf.int64, tf.int32):
        raise wrong_type(name, (tf.int32, tf.int64), tensor.dtype)
    return tensor


def _list_to_indices(value: TensorLike) -> tf.Tensor:
    if _is_eager_list(value):
        with contextlib.suppress(TypeError, ValueError):
            return tf.constant(value, tf.int64)
    return tf.convert_to_tensor(value, dtype_hint=tf.int64)


def to_faces(faces: TensorLike, per_vertex: tf.Tensor) -> tf.Tensor:
    """Converts `faces`, whose indices name the rows of `per_vertex`."""
    indices = to_indices("faces", faces)
    if indices.shape.rank == 1 and indices.shape[0] == 0:  # An empty list.
        indices = tf.reshape(indices, [0, 3])
    count = per_vertex.shape[-2] if (per_vertex.shape.rank or 0) >= 2 else None
    if count is not None:
        inspect_visible(faces, indices, _check_face_indices, count)
    return indices


def _check_face_indices(faces: np.ndarray, count: int) -> None:
    if faces.shape[-1:] != (3,) or faces.size == 0 or faces.max() < count:
        return
    drawn = faces[(faces >= 0).all(-1)]
    if drawn.size and drawn.max() >= count:
        raise ValueError(
            f"`faces` must hold indices below the number of vertices, {count}, got {drawn.max()}. "
            "Indices count from 0."
        )


def _is_eager_list(value: TensorLike) -> bool:
    return isinstance(value, (list, tuple)) and tf.executing_eagerly()


def inspect_visible(
    given: TensorLike, tensor: tf.Tensor | None, inspect: Callable[..., Any], *arguments: Any
) -> Any:
    """Returns `inspect(contents, *arguments)`, or None if those are known only when a graph runs.

    This refuses the bad values for which a GPU kernel can only give NaN. `tensor` is `given`
    after conversion, which plain numbers and arrays can do without.
    """
    if not isinstance(given, tf.Tensor):
        # In a graph, a list may hold tensors whose contents are not known.
        if tensor is None or isinstance(given, _NUMPY) or _is_eager_list(given):
            return inspect(np.asarray(given), *arguments)
        given = tensor
    passed, key = _passed.get(given) or {}, (inspect, *arguments)
    if key not in passed:
        contents = tf.get_static_value(to_tensor(given))
        if contents is None:
            return None
        passed[key] = inspect(np.asarray(contents), *arguments)
        _passed.set(given, passed)
    return passed[key]

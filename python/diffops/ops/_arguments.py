"""Turns what users pass into tensors of the types that the kernels take."""

import numbers
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

TensorLike = Any  # A tensor, a variable, a NumPy array or nested lists.
WIDE_FLOATS = (tf.float32, tf.float64)
FLOATS = (*WIDE_FLOATS, tf.float16, tf.bfloat16)


def _has_own_type(value: TensorLike) -> bool:
    return hasattr(value, "dtype") and not isinstance(value, np.ndarray | np.generic)


def _refuse_type(
    name: str, allowed: Sequence[tf.DType], got: tf.DType, why: str = ""
) -> ValueError:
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


def to_coordinates(name: str, value: TensorLike, beside: tf.DType) -> tf.Tensor:
    """Converts to the type `beside`, or to float32 if that is half precision.

    Tensors, variables and arrays that already have the type `beside` keep it.
    """
    allowed = [tf.float32, beside] if beside.size == 2 else [beside]
    return to_floats({name: value}, allowed)[0]


def to_count(name: str, value: int) -> int:
    if not isinstance(value, numbers.Integral) or value < 1:
        raise ValueError(f"`{name}` must be an integer of at least 1, got {value!r}.")
    return int(value)


def to_pair(name: str, value: int | Sequence[int], least: int = 1) -> tuple[int, int]:
    """Converts one size, or one for rows and one for columns, to the latter."""
    try:
        rows, columns = map(operator.index, [value] * 2 if np.ndim(value) == 0 else value)  # type: ignore[arg-type]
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


def to_faces(faces: TensorLike, per_vertex: tf.Tensor) -> tf.Tensor:
    """Converts `faces`, whose indices name the rows of `per_vertex`."""
    indices = to_indices("faces", faces)
    if indices.shape.rank == 1 and indices.shape[0] == 0:  # An empty list.
        indices = tf.reshape(indices, [0, 3])
    count = per_vertex.shape[-2] if (per_vertex.shape.rank or 0) >= 2 else None
    check_visible(faces, indices, count, _check_face_indices)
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


def to_bytes(name: str, value: TensorLike, allowed: Sequence[tf.DType]) -> tf.Tensor:
    """Converts to one of the `allowed` 8-bit types. Lists take the first that holds them."""
    if not hasattr(value, "dtype"):
        array = np.asarray(value)
        narrowed = (
            array.astype(dtype.as_numpy_dtype) for dtype in allowed if array.dtype.kind in "iu"
        )
        value = next((candidate for candidate in narrowed if (candidate == array).all()), array)
    tensor = tf.convert_to_tensor(value)
    if tensor.dtype not in allowed:
        raise _refuse_type(name, allowed, tensor.dtype)
    return tensor


def visible_contents(value: TensorLike) -> np.ndarray | None:
    """The numbers in `value`, unless they are known only when a graph runs."""
    if not _has_own_type(value):
        return np.asarray(value)
    contents = tf.get_static_value(tf.convert_to_tensor(value))
    return None if contents is None else np.asarray(contents)


def check_visible(
    given: TensorLike, tensor: tf.Tensor, size: int | None, check: Callable[[np.ndarray, int], None]
) -> None:
    """Calls `check(contents, size)`, unless either is known only when a graph runs.

    This refuses the bad values that the GPU and XLA kernels can only skip. `tensor` is `given`
    after conversion.
    """
    source = given if isinstance(given, np.ndarray | tf.Tensor) else tensor
    # A tensor never changes, so one that has passed is not read back from the GPU again.
    if size is None or getattr(source, "_diffops_passed", None) == (check, size):
        return
    if isinstance(source, np.ndarray):
        check(source, size)
        return
    contents = visible_contents(source)
    if contents is not None:
        check(contents, size)
        source._diffops_passed = check, size

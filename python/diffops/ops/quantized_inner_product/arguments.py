"""Converts and checks bytes, scales and zero points.

Plain numbers go to the op as they are, since it converts them faster than Python can.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from diffops.ops._arguments import (
    TensorLike,
    has_own_type,
    inspect_visible,
    to_floats,
    to_tensor,
    wrong_type,
)

_LIMITS = {dtype: (dtype.min, dtype.max) for dtype in (tf.int8, tf.uint8, tf.int32)}
_SURE_SCALES = 1e-37, 1e38  # Whatever lies between these is positive and finite in float32.


def to_bytes(name: str, value: TensorLike, allowed: Sequence[tf.DType]) -> tf.Tensor:
    """Converts to one of the `allowed` 8-bit types. Lists take the first that holds them."""
    if not hasattr(value, "dtype"):
        array = np.asarray(value)
        narrowed = (
            array.astype(dtype.as_numpy_dtype) for dtype in allowed if array.dtype.kind in "iu"
        )
        value = next((candidate for candidate in narrowed if (candidate == array).all()), array)
    tensor = to_tensor(value)
    if tensor.dtype not in allowed:
        raise wrong_type(name, allowed, tensor.dtype)
    return tensor


def to_scale(name: str, given: TensorLike) -> TensorLike:
    if type(given) in (float, int) and _SURE_SCALES[0] < given < _SURE_SCALES[1]:
        return float(given)
    tensor = to_tensor(given) if has_own_type(given) else None
    inspect_visible(given, tensor, _check_scales, name)
    return to_floats({name: given if tensor is None else tensor}, [tf.float32])[0]


def _check_scales(contents: np.ndarray, name: str) -> None:
    scales = contents
    if contents.dtype != np.float32:
        with np.errstate(over="ignore"):
            scales = contents.astype(np.float32)
    if not 0 < scales.min(initial=1) <= scales.max(initial=1) < np.inf:
        bad = contents[~((scales > 0) & np.isfinite(scales))]
        raise ValueError(f"`{name}` must be positive and finite, got {bad[0]}.")


def to_zero_point(name: str, given: TensorLike, of: tf.DType) -> tuple[TensorLike, int]:
    """Also returns how far a number of the type `of` can be from it."""
    least, most = _LIMITS.get(of, _LIMITS[tf.int32])
    if type(given) is int and least <= given <= most:
        return given, max(most - given, given - least)
    tensor = to_tensor(given) if has_own_type(given) else None
    value = inspect_visible(given, tensor, _read_zero_point, name, least, most)
    if tensor is None or value is not None:
        return to_zero_point(name, value, of)
    if not tensor.dtype.is_integer:
        raise ValueError(f"`{name}` must be an integer, got {tensor.dtype.name}.")
    return tf.cast(tensor, tf.int64), most - least


def _read_zero_point(contents: np.ndarray, name: str, least: int, most: int) -> int:
    if (
        contents.size != 1
        or contents.dtype.kind not in "iu"
        or not least <= contents.item() <= most
    ):
        raise ValueError(f"`{name}` must be one integer from {least} to {most}, got {contents}.")
    return contents.item()

"""The scope in which the floating-point ops are built from TensorFlow's own."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from diffops._tensorflow import extend_trace_key


class _State(threading.local):
    portable = False


_state = _State()
_lock = threading.Lock()
_traces_are_separate = threading.Event()


def is_portable() -> bool:
    """Whether this thread is inside `portable()`."""
    return _state.portable


@contextlib.contextmanager
def portable() -> Iterator[None]:
    """Builds diffops's floating-point ops from stock TensorFlow ops, for export.

    A model exported inside the scope runs where diffops is not installed, and converts to TFLite.
    It covers the convolutions, the inner products, `deformable_attention` and their layers. The
    renderer has no stock form, so tracing it inside the scope raises `NotImplementedError`.

    A `tf.function` or a Keras model keeps separate traces for inside and outside the scope, so one
    that was called before is traced again. A concrete function or a loaded SavedModel has no Python
    to trace, and stays as it is. The scope belongs to the thread that enters it, and may be nested.
    See docs/portable.md.

    Examples:
        >>> import diffops
        >>> product = tf.function(lambda x: diffops.inner_product(x, x))
        >>> def ops():
        ...     graph = product.get_concrete_function(tf.ones([2, 2])).graph
        ...     return {op.type for op in graph.get_operations()}
        >>> "Diffops>InnerProduct" in ops()
        True
        >>> with portable():
        ...     "Diffops>InnerProduct" in ops(), "MatMul" in ops()
        (False, True)
    """
    with _lock:
        if not _traces_are_separate.is_set():
            extend_trace_key(is_portable)
            _traces_are_separate.set()
    before, _state.portable = _state.portable, True
    try:
        yield
    finally:
        _state.portable = before


def refuse_portable(function: str) -> None:
    """For a function with no stock form, whose exported graph would not load without diffops."""
    if is_portable() and not tf.executing_eagerly():
        raise NotImplementedError(
            f"diffops.{function} has no form in stock TensorFlow ops, so it cannot be exported "
            "inside diffops.portable(). Export outside it, and import diffops before loading."
        )


def call_portable(
    op: Callable[..., tf.Tensor],
    portable_form: Callable[..., tf.Tensor],
    inputs: list[Any],
    name: str,
    **attributes: Any,
) -> tf.Tensor:
    """Returns `portable_form(*inputs, **attributes)`, with the errors and static shape of `op`.

    Those come from the op's own shape rule, which runs in a graph that is then thrown away.
    """
    with tf.Graph().as_default():
        blanks = tf.nest.map_structure(
            lambda x: tf.raw_ops.Placeholder(dtype=x.dtype, shape=x.shape), inputs
        )
        shape = op(*blanks, **attributes).shape
    with tf.name_scope(name):
        output = portable_form(*inputs, **attributes)
    output.set_shape(shape)
    return output

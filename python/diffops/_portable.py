"""The scope in which the floating-point ops are built from TensorFlow's own."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from tensorflow.python.eager.polymorphic_function import function_context


class _State(threading.local):
    portable = False


_state = _State()
_tensorflows_trace_key = function_context.make_function_context


def is_portable() -> bool:
    """Whether this thread is inside `portable()`."""
    return _state.portable


def _trace_key(*args: Any, **kwargs: Any) -> Any:
    key = _tensorflows_trace_key(*args, **kwargs)
    return key._replace(context=(key.context, "diffops.portable")) if is_portable() else key


# Every tf.function files its traces under this key, and TensorFlow has no public way to add to it.
# Outside the scope it is TensorFlow's own.
function_context.make_function_context = _trace_key


@contextlib.contextmanager
def portable() -> Iterator[None]:
    """Builds diffops's floating-point ops from stock TensorFlow ops, for export.

    A model exported inside the scope runs where diffops is not installed, and converts to TFLite.
    It covers `conv1d`, `inner_product`, `deformable_attention`, `deformable_conv2d` and their
    layers. The rasteriser, the ops of `diffops.render` and the int8 product stay diffops ops.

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
    before, _state.portable = _state.portable, True
    try:
        yield
    finally:
        _state.portable = before

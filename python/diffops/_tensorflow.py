"""Every private name of TensorFlow that diffops uses. No other module uses one.

Each does something for which TensorFlow has no public way. tests/test_private_names.py says which
of them a release has moved.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.eager import record
from tensorflow.python.eager.polymorphic_function import function_context
from tensorflow.python.ops.parallel_for import pfor


def is_recording() -> bool:
    """Whether a tape or a forward accumulator is active."""
    return record.could_possibly_record()


def is_compiling() -> bool:
    """Whether a function with `jit_compile=True` is being traced."""
    return tf.__internal__.get_enclosing_xla_context() is not None


def is_watched(tensors: Sequence[tf.Tensor]) -> bool:
    """Whether an active tape watches any of the tensors."""
    return record.should_record_backprop(tensors)


def is_wanted(op: tf.Operation, *indices: int) -> bool:
    """Whether any of these inputs needs a gradient. Only a tape knows; a graph prunes the rest."""
    skipped = getattr(op, "skip_input_indices", None) or ()
    return any(index not in skipped and index < len(op.inputs) for index in indices)


def flatten_up_to(shallow: Any, structure: Any) -> list[Any]:
    """The parts of `structure` that stand where `shallow` has its leaves."""
    return tf.__internal__.nest.flatten_up_to(shallow, structure, check_types=False)


def extend_trace_key(extension: Callable[[], Hashable]) -> None:
    """From now on, every `tf.function` keeps separate traces for each value of `extension()`.

    Where that is false the key is TensorFlow's own, so earlier traces stay valid.
    """
    make_key = function_context.make_function_context

    def make_extended_key(*args: Any, **kwargs: Any) -> Any:
        key, extra = make_key(*args, **kwargs), extension()
        return key._replace(context=(key.context, extra)) if extra else key

    function_context.make_function_context = make_extended_key


class Mapped(NamedTuple):
    """A tensor inside `tf.vectorized_map`. A stacked one has the loop's axis first."""

    tensor: tf.Tensor
    is_stacked: bool


def register_vectorizer(
    name: str, convert: Callable[[tf.Operation, tf.Tensor, list[Mapped]], list[Mapped]]
) -> None:
    """`convert` takes an op of this name, the loop's length as a vector, and the op's inputs."""

    def converter(given: Any) -> list[Any]:
        inputs = [Mapped(x.t, x.is_stacked) for x in given.inputs]
        return [pfor.wrap(*x) for x in convert(given.op, given.pfor.loop_len_vector, inputs)]

    pfor.RegisterPFor(name)(converter)


def not_vectorizable(reason: str) -> Exception:
    """Raised by a converter, this makes `tf.vectorized_map` fall back to a loop."""
    return pfor.ConversionNotImplementedError(reason)


def call_again(op: tf.Operation, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Adds an op of the same type and attributes to the graph, and returns its outputs."""
    types = [output.dtype for output in op.outputs]
    return list(pfor._create_op(op.type, inputs, types, attrs=op.node_def.attr).outputs)

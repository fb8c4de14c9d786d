"""Lets `tf.vectorized_map` and `tape.jacobian` fold their loop into each op's batch axis.

Every op gets the rule `fold`, which follows from its description. An op whose weights may differ
between iterations, or that sums a gradient over the batch, has its own in `batching.py`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from diffops._descriptions import OP_NAMES, Batch, describe
from diffops._tensorflow import Mapped, call_again, not_vectorizable, register_vectorizer
from diffops.ops._gradients import sum_like


class Loop:
    """One op inside the loop. A stacked input has the loop's axis first."""

    def __init__(self, op: tf.Operation, length: tf.Tensor, inputs: list[Mapped]) -> None:
        self.op = op
        self.length = tf.cast(length, tf.int64)  # [1]
        self.inputs = [x.tensor for x in inputs]
        self.stacked = [x.is_stacked for x in inputs]
        attributes = {x.name: op.get_attr(x.name) for x in op.op_def.attr if x.type != "type"}
        self.description = describe(op.type, attributes)
        self.names = [x.name for x in self.description.inputs]

    def varies(self, *names: str) -> bool:
        return any(x and name in names for name, x in zip(self.names, self.stacked, strict=True))

    def rank(self, index: int) -> int:
        """Of an input within one iteration."""
        rank = self.inputs[index].shape.rank
        if rank is None:
            raise not_vectorizable(f"`{self.names[index]}` has no known rank.")
        return rank - self.stacked[index]

    def shape(self, index: int) -> tf.Tensor:
        """Of an input within one iteration."""
        return tf.shape(self.inputs[index], tf.int64)[int(self.stacked[index]) :]

    def stack(self, index: int) -> tf.Tensor:
        if self.stacked[index]:
            return self.inputs[index]
        return tf.broadcast_to(self.inputs[index], tf.concat([self.length, self.shape(index)], 0))

    def shared(self, index: int) -> tf.Tensor:
        """An input that must be the same in every iteration."""
        if "0" in self.description.inputs[index].axes:  # It is empty, so it cannot differ.
            return tf.zeros(self.shape(index), self.inputs[index].dtype)
        if self.stacked[index]:
            raise not_vectorizable(f"`{self.names[index]}` differs between the iterations.")
        return self.inputs[index]

    def call(self, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
        return call_again(self.op, inputs)


class Shared(NamedTuple):
    """An output that is the same in every iteration."""

    tensor: tf.Tensor


Rule = Callable[[Loop], Sequence[tf.Tensor | Shared]]
_RULES: dict[str, Rule] = {}


def batching_rule(*names: str) -> Callable[[Rule], Rule]:
    """Gives these ops a rule in place of `fold`. It returns each output stacked, or `Shared`."""

    def decorate(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names, rule))
        return rule

    return decorate


def fold(loop: Loop) -> list[tf.Tensor]:
    """Calls the op once, with the iterations as more examples of its batch."""
    for output in loop.description.outputs:
        if output.batch is Batch.NONE:
            raise not_vectorizable(f"`{output.name}` would mix the iterations.")
    kind = loop.description.outputs[0].batch
    if kind is Batch.LEADING:
        return loop.call(_inputs(loop, loop.stack))
    if kind is Batch.EQUAL:
        first = [x.batch for x in loop.description.inputs].index(kind)
        outputs = loop.call(_inputs(loop, lambda i: _merge(loop.stack(i))))
        return [_split(output, loop.length, loop.shape(first)[:1]) for output in outputs]
    return _fold_broadcast(loop)


def _inputs(loop: Loop, folded: Callable[[int], tf.Tensor]) -> list[tf.Tensor]:
    return [
        loop.shared(i) if x.batch is Batch.NONE else folded(i)
        for i, x in enumerate(loop.description.inputs)
    ]


def _fold_broadcast(loop: Loop) -> list[tf.Tensor]:
    inputs, outputs = loop.description
    # The op sums an input's gradient over the examples that share it, so each needs its own copy.
    summed = {x.like for x in outputs if x.like and x.batch is Batch.BROADCAST}
    batched = [
        i for i, x in enumerate(inputs) if x.batch is not Batch.NONE and loop.rank(i) > len(x.axes)
    ]
    batch = functools.reduce(
        tf.broadcast_dynamic_shape, [loop.shape(i)[:1] for i in batched], tf.ones([1], tf.int64)
    )

    def with_batch(index: int, size: tf.Tensor) -> tf.Tensor:
        return tf.concat([loop.length, size, loop.shape(index)[int(index in batched) :]], 0)

    def with_own_batch(index: int) -> tf.Tensor:
        size = loop.shape(index)[:1] if index in batched else [1]
        return tf.reshape(loop.stack(index), with_batch(index, size))

    def folded(index: int) -> tf.Tensor:
        value, operand = loop.inputs[index], inputs[index]
        is_shared = not loop.stacked[index] and (index not in batched or value.shape[0] == 1)
        if is_shared and operand.batch is Batch.BROADCAST and operand.name not in summed:
            return value
        return _merge(tf.broadcast_to(with_own_batch(index), with_batch(index, batch)))

    def unfolded(like: str | None, output: tf.Tensor) -> tf.Tensor:
        if like and like in summed:
            index = loop.names.index(like)
            total = sum_like(_split(output, loop.length, batch), with_own_batch(index))
            return tf.reshape(total, tf.concat([loop.length, loop.shape(index)], 0))
        return _split(output, loop.length, batch) if batched else output

    return list(map(unfolded, [x.like for x in outputs], loop.call(_inputs(loop, folded))))


def _merge(stacked: tf.Tensor) -> tf.Tensor:
    shape = tf.shape(stacked, tf.int64)
    return tf.reshape(stacked, tf.concat([shape[:1] * shape[1:2], shape[2:]], 0))


def _split(merged: tf.Tensor, *sizes: tf.Tensor) -> tf.Tensor:
    return tf.reshape(merged, tf.concat([*sizes, tf.shape(merged, tf.int64)[1:]], 0))


def _vectorize(op: tf.Operation, length: tf.Tensor, inputs: list[Mapped]) -> list[Mapped]:
    outputs = _RULES.get(op.type, fold)(Loop(op, length, inputs))
    return [Mapped(x.tensor, False) if isinstance(x, Shared) else Mapped(x, True) for x in outputs]


for _name in OP_NAMES:
    register_vectorizer(_name, _vectorize)

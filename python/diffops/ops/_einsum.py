"""What the batching rules of ops with weights share.

Iterations that share the weights fold into the batch. Where each has its own weights, or gets its
own gradient to them, the op becomes one `tf.einsum`.
"""

import tensorflow as tf

from diffops.ops._batching import Loop
from diffops.ops.activation import activate

INPUTS, KERNEL, LAST = range(3)  # The last is the bias or the gradient to the output.


def shape_of(tensor: tf.Tensor) -> tf.Tensor:
    return tf.shape(tensor, tf.int64)


def reshape(tensor: tf.Tensor, *parts: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tensor, tf.concat(parts, 0))


def contract(loop: Loop, axes: str, *operands: tuple[tf.Tensor, bool]) -> tf.Tensor:
    """`tf.einsum(axes)` of (tensor, is stacked) pairs. The result is stacked."""
    terms, result = axes.split("->")
    stacked = [is_stacked for _, is_stacked in operands]
    terms = ",".join("n" * x + term for x, term in zip(stacked, terms.split(","), strict=True))
    output = tf.einsum(f"{terms}->{'n' * any(stacked)}{result}", *(x for x, _ in operands))
    if any(stacked):
        return output
    return tf.broadcast_to(output, tf.concat([loop.length, shape_of(output)], 0))


def view(loop: Loop, index: int, sizes: list[tf.Tensor]) -> tuple[tf.Tensor, bool]:
    iterations = [loop.length] * loop.stacked[index]
    return reshape(loop.inputs[index], *iterations, tf.stack(sizes)), loop.stacked[index]


def like_input(loop: Loop, index: int, result: tf.Tensor) -> tf.Tensor:
    return reshape(result, loop.length, loop.shape(index))


def add_bias_and_activate(loop: Loop, linear: tf.Tensor) -> tf.Tensor:
    """Adds the bias to `[iterations, rows, outputs]`, and applies the activation."""
    if len(loop.inputs) > LAST:
        linear += loop.inputs[LAST][..., None, :]
    return activate(linear, loop.op.get_attr("activation").decode())

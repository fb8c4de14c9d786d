"""Lets `tf.vectorized_map` and `tape.jacobian` fold their loop into each op's batch axis."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from diffops._tensorflow import Mapped, call_again, not_vectorizable, register_vectorizer
from diffops.ops._gradients import sum_like

# The rank of one image's part of each argument of the renderer. A batch axis may come before it.
_RENDER_RANKS = {
    **dict.fromkeys(["vertices", "vertex_colors", "attributes", "faces"], 2),
    **dict.fromkeys(["face_ids", "behind_face_ids", "behind_depth", "grad_depth", "uncovered"], 2),
    "covering_ids": 2,
    **dict.fromkeys(["background", "image", "steps", "uv", "weights", "moved", "layer"], 3),
    **dict.fromkeys(["grad", "grad_pixels", "grad_barycentrics"], 3),
    "uv_derivatives": 4,
}
# For each of its ops, the arguments that it does not broadcast.
_RENDER_OPS: dict[str, Collection[str]] = {
    "Rasterise": (),
    "RasteriseMeshGrad": ("face_ids", "grad_pixels"),
    "RasteriseBackgroundGrad": ("face_ids", "grad_pixels"),
    "Antialias": (),
    "AntialiasGrad": ("grad_pixels",),
    "AntialiasBackgroundGrad": ("uncovered", "grad_pixels"),
    "Fragments": (),
    "FragmentsGrad": ("face_ids", "grad_barycentrics", "grad_depth", "steps"),
    "BarycentricSlopes": ("face_ids",),
    "BarycentricSlopesGrad": ("face_ids", "grad"),
    "ClassifySteps": ("face_ids",),
    "Composite": (),
    "CompositeGrad": ("grad",),
    "Shade": ("image",),
    "ShadeGrad": ("face_ids", "grad", "image", "steps"),
    "ShadeByPixel": ("image",),
    "ShadeByPixelGrad": ("face_ids", "grad", "steps"),
    "Interpolate": (),
    "InterpolateGrad": ("grad",),
    "Texture": (),
    "TextureImageGrad": ("grad",),
    "TextureUvGrad": ("grad",),
}
# These have a whole batch axis. Every other gradient has the shape of its argument.
_WHOLE_GRADIENTS = {"grad_layer", "grad_weights", "grad_uv", "grad_uv_derivatives"}


class Loop:
    """One op inside the loop. A stacked input has the loop's axis first."""

    def __init__(self, op: tf.Operation, length: tf.Tensor, inputs: list[Mapped]) -> None:
        self.op = op
        self.length = tf.cast(length, tf.int64)  # [1]
        self.names = self._names(self.op.op_def.input_arg)
        self.output_names = self._names(self.op.op_def.output_arg)
        self.inputs = [x.tensor for x in inputs]
        self.stacked = [x.is_stacked for x in inputs]

    def _names(self, arguments: Any) -> list[str]:
        counts = [self.op.get_attr(x.number_attr) if x.number_attr else 1 for x in arguments]
        return [x.name for x, count in zip(arguments, counts, strict=True) for _ in range(count)]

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

    def require_fixed(self, *names: str) -> None:
        if self.varies(*names):
            raise not_vectorizable(f"One of {names} differs between the iterations.")

    def call(self, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
        return call_again(self.op, inputs)


class Shared(NamedTuple):
    """An output that is the same in every iteration."""

    tensor: tf.Tensor


Rule = Callable[[Loop], Sequence[tf.Tensor | Shared]]


def batching_rule(*names: str) -> Callable[[Rule], Rule]:
    """Registers a rule, which returns the op's outputs: each stacked, or else `Shared`."""

    def decorate(rule: Rule) -> Rule:
        def convert(op: tf.Operation, length: tf.Tensor, inputs: list[Mapped]) -> list[Mapped]:
            outputs = rule(Loop(op, length, inputs))
            return [
                Mapped(x.tensor, False) if isinstance(x, Shared) else Mapped(x, True)
                for x in outputs
            ]

        for name in names:
            register_vectorizer(name, convert)
        return rule

    return decorate


def _merge(stacked: tf.Tensor) -> tf.Tensor:
    shape = tf.shape(stacked, tf.int64)
    return tf.reshape(stacked, tf.concat([shape[:1] * shape[1:2], shape[2:]], 0))


def _split(merged: tf.Tensor, *sizes: tf.Tensor) -> tf.Tensor:
    return tf.reshape(merged, tf.concat([*sizes, tf.shape(merged, tf.int64)[1:]], 0))


def fold(loop: Loop, *shared: str) -> list[tf.Tensor]:
    """For an op whose outputs and inputs, but for those `shared`, start with one batch axis."""
    loop.require_fixed(*shared)
    inputs = [
        loop.inputs[i] if name in shared else _merge(loop.stack(i))
        for i, name in enumerate(loop.names)
    ]
    return [_split(output, loop.length, loop.shape(0)[:1]) for output in loop.call(inputs)]


@batching_rule(
    "Rasterise", "RasteriseGrad", "Diffops>DeformableConv2D", "Diffops>DeformableConv2DGrad"
)
@batching_rule("Diffops>DeformableAttention", "Diffops>DeformableAttentionGrad")
def _fold_examples(loop: Loop) -> list[tf.Tensor]:
    return fold(loop, "level_shapes")


def _render_ranks(op: tf.Operation) -> Mapping[str, int]:
    on_slopes = "Slopes" in op.type or ("Interpolate" in op.type and op.get_attr("slopes"))
    return _RENDER_RANKS | ({"weights": 4, "grad": 4} if on_slopes else {})


@batching_rule(*(f"Diffops>{name}" for name in _RENDER_OPS))
def _fold_images(loop: Loop) -> list[tf.Tensor]:
    ranks, whole = _render_ranks(loop.op), _RENDER_OPS[loop.op.type.removeprefix("Diffops>")]
    gradients = set(loop.output_names) - _WHOLE_GRADIENTS
    summed = {name for name in loop.names if f"grad_{name}" in gradients}
    images = [i for i, name in enumerate(loop.names) if name != "canvas"]
    batched = [i for i in images if loop.rank(i) > ranks[loop.names[i]]]
    batch = tf.ones([1], tf.int64)
    for i in batched:
        batch = tf.broadcast_dynamic_shape(batch, loop.shape(i)[:1])

    def with_batch(index: int, size: tf.Tensor) -> tf.Tensor:
        return tf.concat([loop.length, size, loop.shape(index)[-ranks[loop.names[index]] :]], 0)

    def own_shape(index: int) -> tf.Tensor:
        return with_batch(index, loop.shape(index)[:1] if index in batched else [1])

    def folded(index: int) -> tf.Tensor:
        name, value = loop.names[index], loop.inputs[index]
        if name == "canvas":
            return tf.zeros(loop.shape(index), value.dtype)
        is_shared = not loop.stacked[index] and (index not in batched or value.shape[0] == 1)
        if is_shared and name not in whole and name not in summed:
            return value
        value = tf.reshape(loop.stack(index), own_shape(index))
        return _merge(tf.broadcast_to(value, with_batch(index, batch)))

    def unfolded(name: str, output: tf.Tensor) -> tf.Tensor:
        if name != (argument := name.removeprefix("grad_")) and argument in summed:
            index = loop.names.index(argument)
            like = tf.reshape(loop.stack(index), own_shape(index))
            total = sum_like(_split(output, loop.length, batch), like)
            return tf.reshape(total, tf.concat([loop.length, loop.shape(index)], 0))
        return _split(output, loop.length, batch) if batched else output

    outputs = loop.call(list(map(folded, range(len(loop.names)))))
    return list(map(unfolded, loop.output_names, outputs))

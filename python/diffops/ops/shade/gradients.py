"""The gradients of a shaded image's edges, and of compositing."""

from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from diffops._library import kernels
from diffops._tensorflow import is_wanted
from diffops.ops._gradients import (
    refuse_gradients,
    sum_like,
    with_batch_of,
)


@tf.RegisterGradient("Diffops>Shade")
@tf.RegisterGradient("Diffops>ShadeByPixel")
def _shade_gradient(op: tf.Operation, grad: tf.Tensor) -> list[tf.Tensor | None]:
    gradients: list[tf.Tensor | None] = [grad] + [None] * (len(op.inputs) - 1)
    if not is_wanted(op, 1):
        return gradients
    image, vertices, faces, face_ids, *rest = op.inputs
    masks = op.get_attr("masks")
    steps, rest = [with_batch_of(image, x, 3) for x in rest[:masks]], rest[masks:]

    def cast(tensor: tf.Tensor) -> tf.Tensor:
        return tf.cast(tensor, vertices.dtype)

    common = vertices, faces, with_batch_of(image, face_ids, 2), cast(grad)
    if not rest:
        gradients[1] = kernels.diffops_shade_grad(*common, cast(image), steps)
    elif op.get_attr("moves"):
        # A smoothed image is followed by the one that was shaded at the centres.
        shaded = rest[-1] if op.get_attr("backgrounds") else image
        gradients[1] = kernels.diffops_shade_by_pixel_grad(
            *common, cast(shaded), steps, list(map(cast, rest[:4])), [], []
        )
    else:
        background, covering_ids, layer = rest
        gradients[1] = kernels.diffops_shade_by_pixel_grad(
            *common, cast(layer), steps, [], [cast(background)], [covering_ids]
        )
    return gradients


def _composite_gradient(
    back: Callable[..., Any], op: tf.Operation, grad: tf.Tensor
) -> list[tf.Tensor | None]:
    layer, background, _ = op.inputs
    to_layer, uncovered = back(*op.inputs, grad)
    gradients: list[tf.Tensor | None] = [sum_like(to_layer, layer), None, None]
    if is_wanted(op, 1):
        gradients[1] = kernels.diffops_antialias_background_grad(background, uncovered, grad)
    return gradients


tf.RegisterGradient("Diffops>Composite")(
    partial(_composite_gradient, kernels.diffops_composite_grad)
)
tf.RegisterGradient("Diffops>Blend")(partial(_composite_gradient, kernels.diffops_blend_grad))
tf.no_gradient("Diffops>Lockstep")
refuse_gradients("render.shade", "ShadeGrad", "ShadeByPixelGrad", "CompositeGrad", "BlendGrad")

"""The gradients of a shaded image's edges, and of compositing."""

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
        gradients[1] = kernels.diffops_shade_by_pixel_grad(
            *common, cast(image), steps, list(map(cast, rest)), [], []
        )
    else:
        background, covering_ids, layer = rest
        gradients[1] = kernels.diffops_shade_by_pixel_grad(
            *common, cast(layer), steps, [], [cast(background)], [covering_ids]
        )
    return gradients


@tf.RegisterGradient("Diffops>Composite")
def _composite_gradient(op: tf.Operation, grad: tf.Tensor) -> list[tf.Tensor | None]:
    layer, background, _ = op.inputs
    to_layer, uncovered = kernels.diffops_composite_grad(*op.inputs, grad)
    gradients: list[tf.Tensor | None] = [sum_like(to_layer, layer), None, None]
    if is_wanted(op, 1):
        gradients[1] = kernels.diffops_antialias_background_grad(background, uncovered, grad)
    return gradients


refuse_gradients("render.shade", "ShadeGrad", "ShadeByPixelGrad", "CompositeGrad")

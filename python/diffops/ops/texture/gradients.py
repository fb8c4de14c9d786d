"""The gradients of a texture lookup."""

import tensorflow as tf

from diffops._library import kernels
from diffops._tensorflow import is_wanted
from diffops.ops._gradients import (
    attributes_of,
    refuse_gradients,
    sum_like,
)


@tf.RegisterGradient("Diffops>Texture")
def _texture_gradient(op: tf.Operation, grad: tf.Tensor) -> list[tf.Tensor | None]:
    image, uv, *derivatives = op.inputs
    options = attributes_of(op, "filter", "wrap")
    gradients: list[tf.Tensor | None] = [None] * len(op.inputs)
    if is_wanted(op, 0):
        gradients[0] = kernels.diffops_texture_image_grad(image, uv, derivatives, grad, **options)
    if is_wanted(op, 1, 2):
        to_uv, others = kernels.diffops_texture_uv_grad(image, uv, derivatives, grad, **options)
        gradients[1:] = map(sum_like, [to_uv, *others], [uv, *derivatives])
    return gradients


refuse_gradients("render.texture", "TextureImageGrad", "TextureUvGrad")

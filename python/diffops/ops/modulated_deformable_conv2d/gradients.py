"""DCNv2's gradients, to any order. Higher orders go through the portable form."""

from typing import Any

import tensorflow as tf

from diffops._library import kernels
from diffops._tensorflow import is_wanted
from diffops.ops._gradients import attributes_of, gradients_of_gradients
from diffops.ops.activation.gradients import grad_before_activation, grads_before_bias
from diffops.ops.modulated_deformable_conv2d import portable


def _options(op: tf.Operation) -> dict[str, Any]:
    return attributes_of(op, "strides", "padding", "dilation_rate", "groups")


@tf.RegisterGradient("Diffops>ModulatedDeformableConv2D")
def _convolution_gradient(op: tf.Operation, grad: tf.Tensor) -> list[tf.Tensor | None]:
    end = 3 + op.get_attr("masks")
    first, masks, biases = op.inputs[:3], list(op.inputs[3:end]), list(op.inputs[end:])

    def linear() -> tf.Tensor:
        return kernels.diffops_modulated_deformable_conv2d(*first, masks, biases, **_options(op))

    if is_wanted(op, end):
        grad, to_bias = grads_before_bias(op, grad, linear)
    else:
        grad, to_bias = grad_before_activation(op, grad, linear), None
    to_images, *rest = kernels.diffops_modulated_deformable_conv2d_grad(
        *first, masks, grad, **_options(op), to_images=is_wanted(op, 0)
    )
    return [to_images if is_wanted(op, 0) else None, *rest[: end - 1], *[to_bias] * len(biases)]


@tf.RegisterGradient("Diffops>ModulatedDeformableConv2DGrad")
def _convolution_grad_gradient(op: tf.Operation, *upstream: tf.Tensor) -> list[tf.Tensor]:
    *inputs, grad = op.inputs

    def convolve(
        images: tf.Tensor, offsets: tf.Tensor, kernel: tf.Tensor, *masks: tf.Tensor
    ) -> tf.Tensor:
        return portable.convolve(images, offsets, kernel, masks, [], **_options(op))

    of_images = upstream[0] if op.get_attr("to_images") else tf.zeros_like(inputs[0])
    return gradients_of_gradients(convolve, inputs, grad, [of_images, *upstream[1 : len(inputs)]])

"""DCNv4's gradients, to any order.

Higher orders go through the portable form. So does forward mode, which TensorFlow derives from
them.
"""

from functools import partial
from typing import Any

import tensorflow as tf

from diffops._library import kernels
from diffops.ops._gradients import (
    attributes_of,
    gradients_of_gradients,
)
from diffops.ops.deformable_conv2d import portable


def _options(op: tf.Operation) -> dict[str, Any]:
    return attributes_of(
        op, "kernel_size", "strides", "padding", "dilation_rate", "offset_scale", "remove_center"
    )


@tf.RegisterGradient("Diffops>DeformableConv2D")
def _convolution_gradient(op: tf.Operation, grad: tf.Tensor) -> list[tf.Tensor]:
    return list(kernels.diffops_deformable_conv2d_grad(*op.inputs, grad, **_options(op)))


@tf.RegisterGradient("Diffops>DeformableConv2DGrad")
def _convolution_grad_gradient(op: tf.Operation, *upstream: tf.Tensor) -> list[tf.Tensor]:
    *inputs, grad = op.inputs
    convolve = partial(portable.deformable_conv2d, **_options(op), round_once=True)
    return gradients_of_gradients(convolve, inputs, grad, upstream)

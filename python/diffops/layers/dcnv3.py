"""The DCNv3 module of InternImage."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from diffops.layers._checkpoints import Slot, linear_slots
from diffops.layers._shapes import split_last_axis
from diffops.layers._windows import WindowLayer, depthwise_slots
from diffops.ops._tensors import widen
from diffops.ops.activation.function import activate
from diffops.ops.deformable_conv2d.function import Size


@keras.saving.register_keras_serializable(package="diffops")
class DCNv3(WindowLayer):
    """Deformable convolution v3, on the kernels of `DCNv4`. Its taps' weights are a softmax.

    A depthwise convolution, a layer normalisation and a GELU come before the offsets and weights
    are predicted. A fresh layer takes the mean of its window. See docs/dcnv4.md.

    Args:
        groups: The number of groups of channels, each with taps of its own. It must divide `E`.
        kernel_size: The window's size. Like the next three, it may be a pair.
        strides: The step between windows, as for `DCNv4`.
        padding: The pixels on each side, `"valid"` or `"same"`, as for `diffops.deformable_conv2d`.
        dilation_rate: The step between taps.
        offset_scale: Multiplies the offsets, and the taps' distances from the window's centre.
        dw_kernel_size: The odd size of the depthwise convolution. By default that of the window.
        center_feature_scale: Whether a learned gate mixes each output with the window's centre.
        remove_center: Whether the centre tap is left out.

    Input shape:
        `[B, H, W, E]`.

    Output shape:
        `[B, Ho, Wo, E]`.

    Examples:
        >>> DCNv3(groups=4)(tf.ones([2, 16, 24, 64])).shape
        TensorShape([2, 16, 24, 64])
    """

    _torch_modules = (
        *("dw_conv.", "offset.", "mask.", "input_proj.", "output_proj."),
        "center_feature_scale_proj",
    )

    def __init__(
        self,
        groups: int = 4,
        kernel_size: Size = 3,
        *,
        strides: Size = 1,
        padding: str | Size = "same",
        dilation_rate: Size = 1,
        offset_scale: float = 1.0,
        dw_kernel_size: int | None = None,
        center_feature_scale: bool = False,
        remove_center: bool = False,
        **kwargs: Any,
    ) -> None:
        kwargs["name"] = kwargs.get("name") or f"dcnv3_{keras.backend.get_uid('dcnv3')}"
        window = kernel_size, strides, padding, dilation_rate, offset_scale
        super().__init__(
            groups, *window, dw_kernel_size, center_feature_scale, remove_center, **kwargs
        )

    def build(self, input_shape: Sequence[Any]) -> None:
        width, points = self._width_of(input_shape), self.groups * self._taps
        size = self.dw_kernel_size or max(self.kernel_size) | 1
        self.dw_conv = self._depthwise("dw_conv", size, input_shape)
        self.dw_norm = keras.layers.LayerNormalization(
            epsilon=1e-6, dtype=self.dtype_policy, trainable=self.trainable, name="dw_norm"
        )
        self.dw_norm.build(input_shape)
        self.offset = self._dense("offset", width, 2 * points, "zeros", precise=True)
        self.mask = self._dense("mask", width, points, "zeros")
        self.input_proj = self._dense("input_proj", width, width)
        self.output_proj = self._dense("output_proj", width, width)
        self._build_gate(width)

    def call(self, images: tf.Tensor) -> tf.Tensor:
        value = self.input_proj(images)
        source = activate(self.dw_norm(self._at_centres(self.dw_conv(images))), "gelu")
        offsets = split_last_axis(self.offset(source), self.groups, self._taps, 2)
        logits = split_last_axis(self.mask(source), self.groups, self._taps)
        output = self._convolve(value, offsets, tf.nn.softmax(widen(logits)))
        return self.output_proj(self._mix_with_centres(output, value, source))

    def _torch_slots(self) -> dict[str, Slot]:
        slots = depthwise_slots("dw_conv.0", self.dw_conv) | self._gate_slots()
        for name, weight in ("weight", self.dw_norm.gamma), ("bias", self.dw_norm.beta):
            slots[f"dw_conv.1.1.{name}"] = Slot(weight, tuple(weight.shape), np.asarray)
        for name in "offset", "mask", "input_proj", "output_proj":
            slots |= linear_slots(name, getattr(self, name))
        return slots

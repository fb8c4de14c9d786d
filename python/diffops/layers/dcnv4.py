"""The DCNv4 module of FlashInternImage."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from diffops.layers._checkpoints import Slot, linear_slots
from diffops.layers._shapes import split_last_axis
from diffops.layers._windows import WindowLayer, depthwise_slots
from diffops.ops.deformable_conv2d.function import Size


@keras.saving.register_keras_serializable(package="diffops")
class DCNv4(WindowLayer):
    """Deformable convolution v4: each pixel predicts its taps' places and weights.

    A fresh layer takes the mean of its window. Under mixed precision, offsets are computed in
    float32.

    Args:
        groups: The number of groups of channels, each with taps of its own. It must divide `E`.
        kernel_size: The window's size. Like the next three, it may be a pair.
        strides: The step between windows. Offsets and the gate's skip input are read at each
            window's centre, and a centre in the padding reads zeros.
        padding: The pixels on each side, `"valid"` or `"same"`, as for `diffops.deformable_conv2d`.
        dilation_rate: The step between taps.
        offset_scale: Multiplies the offsets, and the taps' distances from the window's centre.
        dw_kernel_size: The odd size of a depthwise convolution before offsets are predicted, or
            None.
        center_feature_scale: Whether a learned gate mixes each output with the window's centre.
        remove_center: Whether the centre tap is left out.
        output_bias: Whether `output_proj` has a bias.
        project: Whether there are `value_proj` and `output_proj`. It is the opposite of the
            original's `without_pointwise`.
        zero_init: Whether a fresh layer's taps have zero weight, as published. It then learns only
            in a residual branch.

    Input shape:
        `[B, H, W, E]`.

    Output shape:
        `[B, Ho, Wo, E]`.

    Examples:
        >>> DCNv4(groups=4, strides=2)(tf.ones([2, 16, 24, 64])).shape
        TensorShape([2, 8, 12, 64])
    """

    _torch_modules = ("offset_mask", "value_proj.", "output_proj.", "center_feature_scale_proj")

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
        output_bias: bool = True,
        project: bool = True,
        zero_init: bool = False,
        **kwargs: Any,
    ) -> None:
        kwargs["name"] = kwargs.get("name") or f"dcnv4_{keras.backend.get_uid('dcnv4')}"
        window = kernel_size, strides, padding, dilation_rate, offset_scale
        super().__init__(
            groups, *window, dw_kernel_size, center_feature_scale, remove_center, **kwargs
        )
        self.output_bias = bool(output_bias)
        self.project = bool(project)
        self.zero_init = bool(zero_init)

    def build(self, input_shape: Sequence[Any]) -> None:
        width = self._width_of(input_shape)
        if self.dw_kernel_size:
            self.offset_mask_dw = self._depthwise(
                "offset_mask_dw", self.dw_kernel_size, input_shape
            )
        self.offset_mask = self._dense(
            "offset_mask", width, 3 * self.groups * self._taps, "zeros", precise=True
        )
        if not self.zero_init:
            of_a_group = np.repeat([0, 1 / self._taps], [2 * self._taps, self._taps])
            self.offset_mask.bias.assign(np.tile(of_a_group, self.groups))
        if self.project:
            self.value_proj = self._dense("value_proj", width, width)
            self.output_proj = self._dense("output_proj", width, width, use_bias=self.output_bias)
        self._build_gate(width)

    def call(self, images: tf.Tensor) -> tf.Tensor:
        value = self.value_proj(images) if self.project else tf.cast(images, self.compute_dtype)
        source = self.offset_mask_dw(images) if self.dw_kernel_size else images
        # Each group has K (dx, dy) pairs, and then K weights.
        packed = split_last_axis(
            self.offset_mask(self._at_centres(source)), self.groups, 3 * self._taps
        )
        offsets, weights = tf.split(packed, [2 * self._taps, self._taps], axis=-1)
        output = self._convolve(value, split_last_axis(offsets, self._taps, 2), weights)
        output = self._mix_with_centres(output, value, output)
        return self.output_proj(output) if self.project else output

    def _torch_slots(self) -> dict[str, Slot]:
        # The original pads this projection to a multiple of 8 outputs.
        slots = linear_slots("offset_mask", self.offset_mask, -(-self.offset_mask.units // 8) * 8)
        if self.project:
            slots |= linear_slots("value_proj", self.value_proj)
            slots |= linear_slots("output_proj", self.output_proj)
        if self.dw_kernel_size:
            slots |= depthwise_slots("offset_mask_dw", self.offset_mask_dw)
        return slots | self._gate_slots()

    def get_config(self) -> dict[str, Any]:
        names = "output_bias", "project", "zero_init"
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}

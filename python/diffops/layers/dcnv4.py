"""The DCNv4 module of FlashInternImage."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from diffops.layers._checkpoints import PortedLayer, Slot, linear_slots
from diffops.layers._projection import ProjectingLayer
from diffops.layers._shapes import split_last_axis
from diffops.ops._arguments import to_count
from diffops.ops._tensors import extents
from diffops.ops.deformable_conv2d.function import Size, deformable_conv2d, window_attributes


@keras.saving.register_keras_serializable(package="diffops")
class DCNv4(ProjectingLayer, PortedLayer):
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
        super().__init__(**kwargs)
        window = window_attributes(kernel_size, strides, padding, dilation_rate)
        self.groups = to_count("groups", groups)
        self.kernel_size, self.strides = window["kernel_size"], window["strides"]
        self.dilation_rate, self._padding = window["dilation_rate"], window["padding"]
        self.padding = padding if isinstance(padding, str) else self._padding
        self.offset_scale = float(offset_scale)
        self.dw_kernel_size = to_count("dw_kernel_size", dw_kernel_size) if dw_kernel_size else None
        if dw_kernel_size and dw_kernel_size % 2 == 0:
            raise ValueError(f"`dw_kernel_size` must be odd, got {dw_kernel_size}.")
        self.center_feature_scale = bool(center_feature_scale)
        self.remove_center = bool(remove_center)
        self.output_bias = bool(output_bias)
        self.project = bool(project)
        self.zero_init = bool(zero_init)
        self._taps = self.kernel_size[0] * self.kernel_size[1] - self.remove_center
        if not self._taps:
            raise ValueError("`remove_center` needs a `kernel_size` above 1, got 1.")

    def build(self, input_shape: Sequence[Any]) -> None:
        width = input_shape[-1]
        if len(input_shape) != 4 or width is None or width % self.groups:
            raise ValueError(
                f"`images` must be [B, H, W, E] with E divisible by groups = {self.groups}, "
                f"got {list(input_shape)}."
            )
        self.input_spec = keras.InputSpec(ndim=4, axes={-1: width})
        if self.dw_kernel_size:
            limit = 1 / self.dw_kernel_size  # PyTorch's default.
            self.offset_mask_dw = keras.layers.DepthwiseConv2D(
                self.dw_kernel_size,
                padding="same",
                data_format="channels_last",
                depthwise_initializer=keras.initializers.RandomUniform(-limit, limit),
                bias_initializer=keras.initializers.RandomUniform(-limit, limit),
                dtype=self.dtype_policy,
                trainable=self.trainable,
                name="offset_mask_dw",
            )
            self.offset_mask_dw.build(input_shape)
        self.offset_mask = self._dense(
            "offset_mask", width, 3 * self.groups * self._taps, "zeros", precise=True
        )
        if not self.zero_init:
            of_a_group = np.repeat([0, 1 / self._taps], [2 * self._taps, self._taps])
            self.offset_mask.bias.assign(np.tile(of_a_group, self.groups))
        if self.project:
            self.value_proj = self._dense("value_proj", width, width)
            self.output_proj = self._dense("output_proj", width, width, use_bias=self.output_bias)
        if self.center_feature_scale:
            self.gate = self._dense("center_feature_scale_proj", width, self.groups, "zeros")

    def call(self, images: tf.Tensor) -> tf.Tensor:
        value = self.value_proj(images) if self.project else tf.cast(images, self.compute_dtype)
        source = self.offset_mask_dw(images) if self.dw_kernel_size else images
        # Each group has K (dx, dy) pairs, and then K weights.
        packed = split_last_axis(
            self.offset_mask(self._at_centres(source)), self.groups, 3 * self._taps
        )
        offsets, weights = tf.split(packed, [2 * self._taps, self._taps], axis=-1)
        output = deformable_conv2d(
            value,
            split_last_axis(offsets, self._taps, 2),
            weights,
            self.kernel_size,
            strides=self.strides,
            padding=self._padding,
            dilation_rate=self.dilation_rate,
            offset_scale=self.offset_scale,
            remove_center=self.remove_center,
        )
        if self.center_feature_scale:
            gate = tf.sigmoid(self.gate(output))[..., None]
            grouped = self.groups, value.shape[-1] // self.groups
            sampled, centre = (
                split_last_axis(x, *grouped) for x in (output, self._at_centres(value))
            )
            output = tf.reshape(sampled * (1 - gate) + centre * gate, extents(output))
        return self.output_proj(output) if self.project else output

    def _margins(self) -> np.ndarray:
        """[rows and columns, before and after]: how far windows' centres reach beyond the image."""
        reach = np.multiply(self.dilation_rate, np.subtract(self.kernel_size, 1))
        return np.array(self._padding)[:, None] - np.stack([reach // 2, reach - reach // 2], -1)

    def _at_centres(self, images: tf.Tensor) -> tf.Tensor:
        margins = self._margins()
        if (margins > 0).any():
            images = tf.pad(images, [[0, 0], *margins.clip(min=0).tolist(), [0, 0]])
        rows, columns = (
            slice(-before, after or None, stride)
            for (before, after), stride in zip(
                margins.clip(max=0).tolist(), self.strides, strict=True
            )
        )
        return images if rows == columns == slice(0, None, 1) else images[:, rows, columns]

    def compute_output_shape(self, input_shape: Sequence[Any]) -> tuple[Any, ...]:
        sizes = [
            size and -(-(size + margin) // stride)
            for size, margin, stride in zip(
                input_shape[1:3], self._margins().sum(1).tolist(), self.strides, strict=True
            )
        ]
        if any(size is not None and size < 1 for size in sizes):
            raise ValueError(
                f"`kernel_size` with its dilation must fit the padded images, got {input_shape}."
            )
        return input_shape[0], *sizes, input_shape[3]

    def _torch_slots(self) -> dict[str, Slot]:
        # The original pads this projection to a multiple of 8 outputs.
        slots = linear_slots("offset_mask", self.offset_mask, -(-self.offset_mask.units // 8) * 8)
        if self.project:
            slots |= linear_slots("value_proj", self.value_proj)
            slots |= linear_slots("output_proj", self.output_proj)
        if self.dw_kernel_size:
            kernel, bias = self.offset_mask_dw.kernel, self.offset_mask_dw.bias
            shape = (*kernel.shape[2:], *kernel.shape[:2])
            slots["offset_mask_dw.weight"] = Slot(kernel, shape, lambda x: x.transpose(2, 3, 0, 1))
            slots["offset_mask_dw.bias"] = Slot(bias, tuple(bias.shape), np.asarray)
        if self.center_feature_scale:
            gate = linear_slots("center_feature_scale_proj", self.gate)
            slots |= {name.replace(".", "_"): slot for name, slot in gate.items()}
        return slots

    def get_config(self) -> dict[str, Any]:
        names = (
            *("groups", "kernel_size", "strides", "padding", "dilation_rate", "offset_scale"),
            *("dw_kernel_size", "center_feature_scale", "remove_center", "output_bias", "project"),
            "zero_init",
        )
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}

"""What the DCNv3 and DCNv4 modules share."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from diffops._tensorflow import is_compiling
from diffops.layers._biases import call_with_wide_bias
from diffops.layers._checkpoints import PortedLayer, Slot, linear_slots
from diffops.layers._projection import ProjectingLayer
from diffops.layers._shapes import split_last_axis
from diffops.ops._arguments import to_count
from diffops.ops._tensors import extents
from diffops.ops.deformable_conv2d.function import Size, deformable_conv2d, window_attributes


class _Depthwise(keras.layers.DepthwiseConv2D):
    """One with "same" padding and a bias, which sums its gradients in float32."""

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        if inputs.dtype.size > 2 or is_compiling():
            return call_with_wide_bias(keras.layers.DepthwiseConv2D.call, self, inputs)
        # Without XLA, a CPU would sum the kernel's gradient in half precision too.
        images, kernel, bias = (tf.cast(x, tf.float32) for x in (inputs, self.kernel, self.bias))
        sums = tf.nn.depthwise_conv2d(images, kernel, [1, 1, 1, 1], "SAME")
        return tf.cast(tf.nn.bias_add(sums, bias), inputs.dtype)


class WindowLayer(ProjectingLayer, PortedLayer):
    """Calls `deformable_conv2d`, and may mix its output with the windows' centres."""

    def __init__(
        self,
        groups: int,
        kernel_size: Size,
        strides: Size,
        padding: str | Size,
        dilation_rate: Size,
        offset_scale: float,
        dw_kernel_size: int | None,
        center_feature_scale: bool,
        remove_center: bool,
        **kwargs: Any,
    ) -> None:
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
        self._taps = self.kernel_size[0] * self.kernel_size[1] - self.remove_center
        if not self._taps:
            raise ValueError("`remove_center` needs a `kernel_size` above 1, got 1.")

    def _width_of(self, input_shape: Sequence[Any]) -> int:
        width = input_shape[-1]
        if len(input_shape) != 4 or width is None or width % self.groups:
            raise ValueError(
                f"`images` must be [B, H, W, E] with E divisible by groups = {self.groups}, "
                f"got {list(input_shape)}."
            )
        self.input_spec = keras.InputSpec(ndim=4, axes={-1: width})
        return width

    def _depthwise(self, name: str, size: int, input_shape: Sequence[Any]) -> keras.Layer:
        limit = 1 / size  # PyTorch's default.
        layer = _Depthwise(
            size,
            padding="same",
            data_format="channels_last",
            depthwise_initializer=keras.initializers.RandomUniform(-limit, limit),
            bias_initializer=keras.initializers.RandomUniform(-limit, limit),
            dtype=self.dtype_policy,
            trainable=self.trainable,
            name=name,
        )
        layer.build(input_shape)
        return layer

    def _build_gate(self, width: int) -> None:
        if self.center_feature_scale:
            self.gate = self._dense("center_feature_scale_proj", width, self.groups, "zeros")

    def _convolve(self, value: tf.Tensor, offsets: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        return deformable_conv2d(
            value,
            offsets,
            weights,
            self.kernel_size,
            strides=self.strides,
            padding=self._padding,
            dilation_rate=self.dilation_rate,
            offset_scale=self.offset_scale,
            remove_center=self.remove_center,
        )

    def _mix_with_centres(
        self, output: tf.Tensor, value: tf.Tensor, source: tf.Tensor
    ) -> tf.Tensor:
        """The gate reads `source`."""
        if not self.center_feature_scale:
            return output
        gate = tf.sigmoid(self.gate(source))[..., None]
        grouped = self.groups, value.shape[-1] // self.groups
        sampled, centre = (split_last_axis(x, *grouped) for x in (output, self._at_centres(value)))
        return tf.reshape(sampled * (1 - gate) + centre * gate, extents(output))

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

    def _gate_slots(self) -> dict[str, Slot]:
        slots = (
            linear_slots("center_feature_scale_proj", self.gate)
            if self.center_feature_scale
            else {}
        )
        return {name.replace(".", "_"): slot for name, slot in slots.items()}

    def get_config(self) -> dict[str, Any]:
        names = (
            *("groups", "kernel_size", "strides", "padding", "dilation_rate", "offset_scale"),
            *("dw_kernel_size", "center_feature_scale", "remove_center"),
        )
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}


def depthwise_slots(name: str, layer: keras.layers.DepthwiseConv2D) -> dict[str, Slot]:
    shape = (*layer.kernel.shape[2:], *layer.kernel.shape[:2])
    return {
        f"{name}.weight": Slot(layer.kernel, shape, lambda x: x.transpose(2, 3, 0, 1)),
        f"{name}.bias": Slot(layer.bias, tuple(layer.bias.shape), np.asarray),
    }

"""The deformable convolution of DCNv1 and DCNv2, as a layer."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from diffops import _keras
from diffops.layers._checkpoints import PortedLayer, Slot, convolution_slots, to_array
from diffops.layers._coordinates import CoordinateLayer
from diffops.layers._drop_ins import drop_lora_arguments, split_activation
from diffops.ops._arguments import require_choice, to_count
from diffops.ops._tensors import extents
from diffops.ops.deformable_conv2d.function import Size, window_attributes
from diffops.ops.modulated_deformable_conv2d import modulated_deformable_conv2d

_PARTS = "initializer", "regularizer", "constraint"
_OF_CONV2D = (
    *("filters", "kernel_size", "strides", "padding", "data_format", "dilation_rate", "groups"),
    *("activation", "use_bias", "activity_regularizer", "name", "trainable"),
    *(f"{weight}_{part}" for weight in ("kernel", "bias") for part in _PARTS),
)


@keras.saving.register_keras_serializable(package="diffops")
class DCNv2(CoordinateLayer, PortedLayer):
    """A Conv2D whose taps move, by offsets that it predicts from its input.

    A fresh layer is an ordinary convolution: its offsets are 0, and its mask, which is twice a
    sigmoid, is 1. Under mixed precision both are computed in float32. See docs/dcnv2.md.

    Args:
        filters: The number of output channels.
        kernel_size: The window's size. Like the next three, it may be a pair.
        strides: The step between windows.
        padding: `"valid"` or `"same"` as in Keras, or the pixels on each side as in PyTorch.
        dilation_rate: The step between taps.
        offset_groups: The number of groups of channels, each with offsets of its own.
        modulated: Whether there is a mask. Without one it is DCNv1.
        **kwargs: The other arguments of `keras.layers.Conv2D`.

    Input shape:
        `[B, H, W, C]`, or `[B, C, H, W]` with `data_format="channels_first"`.

    Output shape:
        `[B, Ho, Wo, filters]`, or likewise.

    Examples:
        >>> DCNv2(32, strides=2, padding="same")(tf.ones([2, 16, 24, 8])).shape
        TensorShape([2, 8, 12, 32])
    """

    _torch_modules = ("bias", "conv_offset", "offset", "modulator", "mask")

    def __init__(
        self,
        filters: int,
        kernel_size: Size = 3,
        *,
        offset_groups: int = 1,
        modulated: bool = True,
        strides: Size = 1,
        padding: str | Size = "valid",
        data_format: str | None = None,
        dilation_rate: Size = 1,
        groups: int = 1,
        activation: Any = None,
        use_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        drop_lora_arguments(kwargs)
        kwargs = {"kernel_initializer": "glorot_uniform", "bias_initializer": "zeros"} | kwargs
        parts = {
            f"{weight}_{part}": getattr(keras, f"{part}s").get(kwargs.pop(f"{weight}_{part}", None))
            for weight in ("kernel", "bias")
            for part in _PARTS
        }
        kwargs["name"] = kwargs.get("name") or f"dcnv2_{keras.backend.get_uid('dcnv2')}"
        super().__init__(**kwargs)
        for name, part in parts.items():
            setattr(self, name, part)
        padding = padding.lower() if isinstance(padding, str) else padding
        window = window_attributes(kernel_size, strides, padding, dilation_rate)
        self.kernel_size, self.strides = window["kernel_size"], window["strides"]
        self.dilation_rate = window["dilation_rate"]
        self.padding = padding if isinstance(padding, str) else window["padding"]
        self.filters, self.groups = to_count("filters", filters), to_count("groups", groups)
        self.offset_groups = to_count("offset_groups", offset_groups)
        self.modulated, self.use_bias = bool(modulated), bool(use_bias)
        self.activation = keras.activations.get(activation)
        self.data_format = data_format or keras.config.image_data_format()
        require_choice("data_format", self.data_format, ("channels_last", "channels_first"))
        if filters % groups:
            raise ValueError(f"`filters` must be divisible by groups = {groups}, got {filters}.")

    @classmethod
    def from_conv2d(cls, conv: keras.layers.Conv2D, **options: Any) -> "DCNv2":
        """Returns a built layer with a Conv2D's options and weights, and so with its outputs.

        Args:
            conv: A built `keras.layers.Conv2D`. A subclass must not change what a call computes.
            **options: Such as `offset_groups`, `modulated` or `name`.
        """
        if not isinstance(conv, keras.layers.Conv2D) or not conv.built:
            raise ValueError(f"`conv` must be a built Conv2D, got {conv!r}.")
        if _keras.overrides_computation(conv, keras.layers.Conv2D) or "call" in vars(conv):
            raise ValueError(
                f"`conv` must compute as Conv2D does, got a {type(conv).__name__} with code of its "
                "own for a call."
            )
        # Attributes, unlike a config, also carry functions and classes that Keras has no name for.
        arguments = {name: getattr(conv, name) for name in _OF_CONV2D}
        layer = cls(**arguments | {"dtype": conv.dtype_policy} | options)
        width = conv.kernel.shape[2] * conv.groups
        first = layer.data_format == "channels_first"
        layer.build((None, width, None, None) if first else (None, None, None, width))
        layer.kernel.assign(conv.kernel)
        if layer.bias is not None and conv.use_bias:
            layer.bias.assign(conv.bias)
        return layer

    @property
    def _channel_axis(self) -> int:
        return 1 if self.data_format == "channels_first" else 3

    @property
    def _points(self) -> int:
        return self.offset_groups * self.kernel_size[0] * self.kernel_size[1]

    def build(self, input_shape: Sequence[Any]) -> None:
        width = input_shape[self._channel_axis] if len(input_shape) == 4 else None
        if width is None or width % self.groups or width % self.offset_groups:
            raise ValueError(
                f"`images` must have 4 axes, and channels divisible by groups = {self.groups} and "
                f"offset_groups = {self.offset_groups}, got {list(input_shape)}."
            )
        self.input_spec = keras.InputSpec(ndim=4, axes={self._channel_axis: width})

        def weight(name: str, *shape: int) -> keras.Variable:
            options = {part: getattr(self, f"{name}_{part}") for part in _PARTS}
            return self.add_weight(shape, name=name, **options)

        self.kernel = weight("kernel", *self.kernel_size, width // self.groups, self.filters)
        self.bias = weight("bias", self.filters) if self.use_bias else None
        # The offsets come first, and then the mask.
        shape = *self.kernel_size, width, (2 + self.modulated) * self._points
        self.offset_kernel = self.add_weight(shape, "zeros", autocast=False, name="offset_kernel")
        self.offset_bias = self.add_weight(shape[3:], "zeros", autocast=False, name="offset_bias")

    def call(self, images: tf.Tensor) -> tf.Tensor:
        if self.data_format == "channels_first":
            images = tf.transpose(images, [0, 2, 3, 1])
        padding = self.padding
        if self._is_lopsided():
            images, padding = self._pad_as_keras(images), "valid"
        predicted = self._predict(images, padding)
        fused, unfused = split_activation(self.activation)
        output = modulated_deformable_conv2d(
            tf.cast(images, self.compute_dtype),
            predicted[..., : 2 * self._points],
            tf.cast(self.kernel, self.compute_dtype),
            tf.cast(self.bias, self.compute_dtype) if self.use_bias else None,
            mask=2 * tf.sigmoid(predicted[..., 2 * self._points :]) if self.modulated else None,
            strides=self.strides,
            padding=padding,
            dilation_rate=self.dilation_rate,
            groups=self.groups,
            activation=fused,
        )
        return unfused(tf.transpose(output, [0, 3, 1, 2]) if self._channel_axis == 1 else output)

    def _reach(self) -> list[int]:
        return [d * (k - 1) for d, k in zip(self.dilation_rate, self.kernel_size, strict=True)]

    def _is_lopsided(self) -> bool:
        """Whether Keras's "same" may pad one side more than the other."""
        return self.padding == "same" and (
            max(self.strides) > 1 or any(x % 2 for x in self._reach())
        )

    def _pad_as_keras(self, images: tf.Tensor) -> tf.Tensor:
        sides = []
        for size, reach, stride in zip(
            extents(images)[1:3], self._reach(), self.strides, strict=True
        ):
            total = reach - (size - 1) % stride
            total = (total + abs(total)) // 2
            sides.append([total // 2, total - total // 2])
        return tf.pad(images, [[0, 0], *sides, [0, 0]])

    def _predict(self, images: tf.Tensor, padding: Any) -> tf.Tensor:
        dtype = self._coordinate_dtype("float32")
        images, kernel, bias = (
            tf.cast(x, dtype) for x in (images, self.offset_kernel, self.offset_bias)
        )
        if not isinstance(padding, str):
            images, padding = tf.pad(images, [[0, 0], *([x, x] for x in padding), [0, 0]]), "valid"
        if max(self.kernel_size) == 1:  # oneDNN's gradient may crash on one tap with a stride.
            picked = images[:, :: self.strides[0], :: self.strides[1]]
            return tf.nn.conv2d(picked, kernel, 1, "VALID") + bias
        if max(self.dilation_rate) == 1:
            return tf.nn.conv2d(images, kernel, self.strides, padding.upper()) + bias
        # TensorFlow has no gradient for a stride beside a dilation.
        dense = tf.nn.convolution(images, kernel, 1, padding.upper(), dilations=self.dilation_rate)
        return dense[:, :: self.strides[0], :: self.strides[1]] + bias

    def compute_output_shape(self, input_shape: Sequence[Any]) -> tuple[Any, ...]:
        batch, *sizes = (x for axis, x in enumerate(input_shape) if axis != self._channel_axis)
        for i, reach in enumerate(self._reach()):
            named = {"same": reach, "valid": 0}
            added = named[self.padding] if isinstance(self.padding, str) else 2 * self.padding[i]
            if sizes[i] and sizes[i] + added <= reach:
                raise ValueError(
                    "`kernel_size` with its dilation must fit the padded images, "
                    f"got {input_shape}."
                )
            sizes[i] = sizes[i] and (sizes[i] + added - reach - 1) // self.strides[i] + 1
        sizes.insert(self._channel_axis - 1, self.filters)
        return batch, *sizes

    def _torch_slots(self) -> dict[str, Slot]:
        return convolution_slots("", self.kernel, self.bias) | convolution_slots(
            "conv_offset.", self.offset_kernel, self.offset_bias
        )

    def _from_torch_names(self, state: Mapping[str, Any], prefix: str) -> Mapping[str, Any]:
        if self._is_lopsided():
            raise ValueError(
                f"Layer {self.name} pads as Keras does, which here is not as PyTorch does. Give it "
                "the checkpoint's padding as a number."
            )
        own = {
            name.removeprefix(prefix).replace("conv_offset_mask.", "conv_offset."): x
            for name, x in state.items()
            if name.startswith(prefix)
        }
        if "regular_conv.weight" in own:
            own = {name.removeprefix("regular_conv."): x for name, x in own.items()}
            for part in "weight", "bias":
                names = [f"offset_conv.{part}", f"modulator_conv.{part}"]
                if found := [to_array(own.pop(name)) for name in names if name in own]:
                    own[f"conv_offset.{part}"] = np.concatenate(found)
        elif own.keys() <= {"weight", "bias"}:
            for name, slot in self._torch_slots().items():
                own |= {name: np.zeros(slot.shape)} if name.startswith("conv_offset") else {}
        elif self.modulated and "weight" in own:
            own["weight"] = to_array(own["weight"]) / 2  # mmcv's mask is a plain sigmoid.
        return {prefix + name: x for name, x in own.items()}

    def get_config(self) -> dict[str, Any]:
        names = (
            *("filters", "kernel_size", "offset_groups", "modulated", "strides", "padding"),
            *("data_format", "dilation_rate", "groups", "use_bias"),
        )
        config = super().get_config() | {name: getattr(self, name) for name in names}
        for part in _PARTS:
            for name in f"kernel_{part}", f"bias_{part}":
                config[name] = getattr(keras, f"{part}s").serialize(getattr(self, name))
        return config | {"activation": keras.activations.serialize(self.activation)}

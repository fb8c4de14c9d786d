"""A drop-in Conv1D."""

from typing import Any

import keras
import tensorflow as tf

from diffops.layers._convolutions import convolve
from diffops.layers._drop_ins import drop_lora_arguments, refuse_lora, without_lora
from diffops.layers._masking import MaskedConvolution
from diffops.ops._arguments import require_choice
from diffops.ops.conv1d.function import ALGORITHMS, to_step


@keras.saving.register_keras_serializable(package="diffops")
class Conv1D(MaskedConvolution, keras.layers.Conv1D):
    """`keras.layers.Conv1D` on `diffops.conv1d`, with the same arguments, config and weights.

    It also allows a stride together with a dilation. It has no LoRA.

    Args:
        algorithm: `"auto"`, `"direct"` or `"winograd"`, as for `diffops.conv1d`.
        masking: Whether masked steps read as zeros, and the mask is passed on. Padding then does
            not change the outputs that count. See docs/conv1d.md.

    Input shape:
        `[B, W, Cin]`, where `B` may be several axes, or `[B, Cin, W]` with `"channels_first"`.

    Output shape:
        `[B, Wout, filters]`, or `[B, filters, Wout]`.

    Examples:
        >>> Conv1D(32, 30, activation="relu")(tf.ones([8, 100, 16])).shape
        TensorShape([8, 71, 32])
    """

    def __init__(
        self,
        filters: int,
        kernel_size: int | tuple[int],
        strides: int | tuple[int] = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: int | tuple[int] = 1,
        *args: Any,
        algorithm: str = "auto",
        masking: bool = False,
        **kwargs: Any,
    ) -> None:
        drop_lora_arguments(kwargs)
        require_choice("algorithm", algorithm, ALGORITHMS)
        # Keras would refuse the dilation beside a stride.
        super().__init__(
            filters, kernel_size, strides, padding, data_format, 1, *args, masking=masking, **kwargs
        )
        self.dilation_rate = (to_step("dilation_rate", dilation_rate),)
        self.algorithm = algorithm

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return convolve(self, inputs)

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (*input_shape[:-2], *super().compute_output_shape((None, *input_shape[-2:]))[1:])

    def enable_lora(self, *args: Any, **kwargs: Any) -> None:
        refuse_lora("enable_lora")

    def get_config(self) -> dict[str, Any]:
        return {**without_lora(super().get_config()), "algorithm": self.algorithm}

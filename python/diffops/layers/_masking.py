"""`masking=True`, for the Conv1D family."""

import functools
import inspect
from typing import Any

import tensorflow as tf
from keras import ops

from diffops.layers._hosts import TensorFlowLayer
from diffops.ops._tensors import extents


def pad_steps(mask: Any, before: int, after: int) -> Any:
    return ops.pad(mask, [(0, 0)] * (len(mask.shape) - 1) + [(before, after)])


def _with_mask(call: inspect.Signature) -> inspect.Signature:
    """Keras passes the mask as `mask`, or as `inputs_mask` beside other tensors."""
    new = inspect.Parameter
    parameters = [new("inputs", new.POSITIONAL_OR_KEYWORD), *list(call.parameters.values())[1:]]
    takes_any = any(x.kind == new.VAR_POSITIONAL for x in parameters)
    if "mask" not in call.parameters:
        kind = new.KEYWORD_ONLY if takes_any else new.POSITIONAL_OR_KEYWORD
        parameters.append(new("mask", kind, default=None))
    if "inputs_mask" not in call.parameters:
        parameters.append(new("inputs_mask", new.KEYWORD_ONLY, default=None))
    return inspect.Signature(sorted(parameters, key=lambda parameter: parameter.kind))


class MaskedConvolution(TensorFlowLayer):
    """A convolution that, if asked, reads masked steps as zeros and passes a mask on."""

    def __init__(self, *args: Any, masking: bool = False, **kwargs: Any) -> None:
        # Keras passes a mask to any `call` that takes one, and records that in the model's graph.
        if masking:
            signature = _with_mask(inspect.signature(self.call))
            call: Any = functools.partial(self._masked_call, signature)
            call.__signature__ = signature
            object.__setattr__(self, "call", call)
        super().__init__(*args, **kwargs)
        self.masking = self.supports_masking = bool(masking)

    def _masked_call(
        self,
        signature: inspect.Signature,
        *args: Any,
        inputs_mask: tf.Tensor | None = None,
        **kwargs: Any,
    ) -> Any:
        """Calls the class's own `call`, with the mask too if that takes one."""
        given = signature.bind(*args, **kwargs)
        if given.arguments.get("mask") is None:
            given.arguments["mask"] = inputs_mask
        given.arguments["inputs"] = self._masked(given.arguments["inputs"], given.arguments["mask"])
        if "mask" not in inspect.signature(type(self).call).parameters:
            del given.arguments["mask"]
        return type(self).call(self, *given.args, **given.kwargs)

    def _masked(self, inputs: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        rank = inputs.shape.rank
        steps, channels = (rank - 1, -2) if self.data_format == "channels_first" else (rank - 2, -1)
        if mask is not None:
            shape = [*inputs.shape[:-2], inputs.shape[steps]]
            if not mask.shape.is_compatible_with(shape):
                raise ValueError(f"`mask` must have shape {shape}, got {list(mask.shape)}.")
            counts = tf.expand_dims(tf.cast(mask, tf.bool), channels)
            inputs = tf.where(counts, inputs, tf.zeros((), inputs.dtype))
        if (unit := self._unit_of_length()) > 1:
            paddings = [[0, 0] for _ in range(rank)]
            paddings[steps][1] = -extents(inputs)[steps] % unit
            inputs = tf.pad(inputs, paddings)
        return inputs

    def _unit_of_length(self) -> int:
        """Lengths that are multiples of this all get the same padding on the left."""
        return self.strides[0] if self.padding == "same" else 1

    def _span(self) -> int:
        return (self.kernel_size[0] - 1) * self.dilation_rate[0] + 1

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> Any:
        if not self.masking or previous_mask is None:
            return None
        return self._output_mask(ops.cast(previous_mask, "int32")) > 0

    def _output_mask(self, mask: Any) -> Any:
        """Takes and returns integers. They may be symbolic, so it uses Keras's ops."""
        if self.padding == "valid":
            counts = ops.cumsum(pad_steps(mask, 1, 0), axis=-1)
            mask = (counts[..., self._span() :] - counts[..., : -self._span()]) // self._span()
        return mask[..., :: self.strides[0]]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | ({"masking": True} if self.masking else {})

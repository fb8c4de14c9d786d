"""Loads weights from PyTorch checkpoints."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import keras
import numpy as np

from diffops import _keras


class Slot(NamedTuple):
    """A weight, its shape in a checkpoint, and the conversion from that layout."""

    variable: keras.Variable
    shape: tuple[int, ...]
    convert: Callable[[np.ndarray], np.ndarray]


def linear_slots(name: str, dense: keras.layers.Dense, rows: int | None = None) -> dict[str, Slot]:
    """The slots of a `torch.nn.Linear`. Its `rows` may end in padding that `dense` lacks."""
    kernel = _keras.stored_kernel(dense)
    inputs, units = kernel.shape
    rows = units if rows is None else rows
    slots = {f"{name}.weight": Slot(kernel, (rows, inputs), lambda array: array[:units].T)}
    if dense.use_bias:
        slots[f"{name}.bias"] = Slot(dense.bias, (rows,), lambda array: array[:units])
    return slots


def convolution_slots(
    prefix: str, kernel: keras.Variable, bias: keras.Variable | None
) -> dict[str, Slot]:
    """The slots of a `torch.nn.Conv2d`."""
    rows, columns, inputs, filters = kernel.shape
    shape = filters, inputs, rows, columns
    slots = {f"{prefix}weight": Slot(kernel, shape, lambda array: array.transpose(2, 3, 1, 0))}
    return slots | ({} if bias is None else {f"{prefix}bias": Slot(bias, (filters,), np.asarray)})


def to_array(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):  # A PyTorch tensor, perhaps on a GPU or in bfloat16.
        value = value.detach().cpu().double()
    return np.asarray(value)


class PortedLayer(keras.layers.Layer):
    """A layer that has a counterpart in PyTorch."""

    # How the names of such a module's weights can start. One of them that this layer lacks means
    # that its options are not the checkpoint's, and its results would silently differ.
    _torch_modules: ClassVar[tuple[str, ...]]

    @abstractmethod
    def _torch_slots(self) -> dict[str, Slot]:
        """Maps names in the module to this layer's weights."""

    def _torch_constants(self) -> dict[str, tuple[np.ndarray, str]]:
        """Maps the module's buffers to their values, and to the option that those follow from."""
        return {}

    def _from_torch_names(self, state: Mapping[str, Any], prefix: str) -> Mapping[str, Any]:
        """Where modules differ, brings each one's state into the form that the slots have."""
        return state

    def load_torch_weights(self, state: Mapping[str, Any], prefix: str = "") -> None:
        """Loads a PyTorch module's weights into this built layer.

        LoRA's terms, if there are any, start again from zero.

        Args:
            state: Maps checkpoint names to arrays or PyTorch tensors.
            prefix: The module's name in the checkpoint.

        Raises:
            ValueError: Naming each weight that is missing or misshapen. None is loaded then.
        """
        if not self.built:
            raise ValueError(
                f"Layer {self.name} must be built, by calling it, before it loads weights."
            )
        if any(layer.quantization_mode for layer in _keras.inner_layers(self)):
            raise ValueError(
                f"Layer {self.name} is quantized. Load its weights first, then quantize."
            )
        if prefix and not prefix.endswith("."):
            prefix += "."
        state = self._from_torch_names(state, prefix)
        slots = {prefix + name: slot for name, slot in self._torch_slots().items()}
        arrays = {name: to_array(state[name]) for name in slots if name in state}
        problems = [f"`{name}` is missing" for name in slots if name not in arrays]
        problems += [
            f"`{name}` must have shape {list(slots[name].shape)}, got {list(array.shape)}"
            for name, array in arrays.items()
            if array.shape != slots[name].shape
        ]
        modules = tuple(prefix + module for module in self._torch_modules)
        problems += [
            f"`{name}` has no place among the layer's weights"
            for name in state
            if name not in slots and name.startswith(modules)
        ]
        for name, (expected, option) in self._torch_constants().items():
            found = to_array(state.get(prefix + name, expected))
            # It may have been saved in half precision.
            if found.shape != expected.shape or not np.allclose(found, expected, rtol=0.01):
                problems.append(f"`{prefix}{name}` must agree with {option}, got {found.round(3)}")
        if problems:
            raise ValueError(f"Layer {self.name} cannot load these weights: {'; '.join(problems)}.")
        for name, slot in slots.items():
            slot.variable.assign(slot.convert(arrays[name]).astype(slot.variable.dtype))
        loaded = {id(slot.variable) for slot in slots.values()}
        for layer in _keras.inner_layers(self):
            if getattr(layer, "lora_enabled", False) and id(_keras.stored_kernel(layer)) in loaded:
                layer.lora_kernel_b.assign(np.zeros(layer.lora_kernel_b.shape))

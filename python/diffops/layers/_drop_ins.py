"""What the layers that replace Keras's own have in common."""

from collections.abc import Callable
from typing import Any, NoReturn

import keras

from diffops.ops.activation import ACTIVATIONS


def refuse_lora(name: str) -> NoReturn:
    raise ValueError(f"`{name}` is not supported: diffops layers have no LoRA.")


def drop_lora_arguments(arguments: dict[str, Any]) -> None:
    for name in "lora_rank", "lora_alpha":
        if arguments.pop(name, None) is not None:
            refuse_lora(name)


def without_lora(config: dict[str, Any]) -> dict[str, Any]:
    """An accelerated copy follows its original into LoRA, and Keras saves the merged kernel."""
    return {name: value for name, value in config.items() if not name.startswith("lora_")}


def split_activation(activation: Callable[[Any], Any]) -> tuple[str | None, Callable[[Any], Any]]:
    """Returns the name of what an op can fuse, and the function to apply after the op."""
    for name in ACTIVATIONS:
        # Keras's losses look for the logits that its own sigmoid remembers.
        if activation is keras.activations.get(name) and name != "sigmoid":
            return name, keras.activations.linear
    return None, activation

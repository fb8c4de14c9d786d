"""The activations that ops with weights fuse. It is not public."""

from diffops.ops.activation import batching, gradients  # noqa: F401
from diffops.ops.activation.function import ACTIVATIONS, activate, fuse, to_activation

__all__ = ["ACTIVATIONS", "activate", "fuse", "to_activation"]

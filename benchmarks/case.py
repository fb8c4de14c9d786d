"""What the driver needs to know of one row of the benchmark."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from benchmarks.kernels import KernelTimer


class Case(ABC):
    """A workload. Its `results` are the output, then the gradient to each of `inputs`."""

    inputs: Sequence[np.ndarray]  # Those that take gradients.
    grad: np.ndarray  # To the output.

    @abstractmethod
    def call(self, *inputs: Any) -> Any:
        """Calls the public function on tensors."""

    @abstractmethod
    def run_kernels(self, timer: KernelTimer) -> list[np.ndarray]:
        """Runs the forward op and then the backward ops, and returns the results."""

    @abstractmethod
    def check(self, results: Sequence[np.ndarray]) -> None:
        """Raises if the results differ from the reference's."""

    def tensorflow_peers(self) -> dict[str, tuple[Callable[..., Any], bool]]:
        """Other ways to do `call`, each with whether it runs under XLA."""
        return {}

    def cpu_peers(self) -> dict[str, Callable[[], Any]]:
        """Forward passes outside TensorFlow."""
        return {}


def require_close(name: str, actual: np.ndarray, expected: np.ndarray, tolerance: float) -> None:
    """Compares means, since rounding can tip a near-tie and with it a few whole elements."""
    error = np.abs(actual.astype(np.float64) - expected).mean() / np.abs(expected).mean()
    if not error <= tolerance:
        raise AssertionError(f"{name} has a relative error of {error:.2g}, over {tolerance}.")

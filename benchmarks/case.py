"""What the driver needs to know of one row of the benchmark."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from benchmarks.kernels import KernelTimer

# By a row's suffix: the type, whether TF32 is on, and the mean error allowed.
PRECISIONS = {
    "": (np.float32, False, 1e-5),
    "-tf32": (np.float32, True, 1e-3),
    "-bf16": (ml_dtypes.bfloat16, False, 4e-3),
}


class Case(ABC):
    """A workload. Its `results` are the output, then the gradient to each of `inputs`."""

    inputs: Sequence[np.ndarray]  # Those that take gradients.
    grad: np.ndarray | None  # To the output, unless there is no backward pass.
    forward_ops = 1  # How many of the ops that run_kernels times make up the forward pass.
    always_deterministic = False
    tf32 = False  # Whether float32 products may be rounded.

    @abstractmethod
    def call(self, *inputs: Any) -> Any:
        """Calls the public function on tensors."""

    @abstractmethod
    def run_kernels(self, timer: KernelTimer) -> list[np.ndarray]:
        """Runs the forward ops and then the backward ops, and returns the results."""

    @abstractmethod
    def check(self, results: Sequence[np.ndarray]) -> None:
        """Raises if the results differ from the reference's."""

    def tensorflow_peers(self) -> dict[str, tuple[Callable[..., Any], bool]]:
        """Other ways to do `call`, each with whether it runs under XLA."""
        return {}

    def cpu_peers(self) -> dict[str, Callable[[], Any]]:
        """Forward passes outside TensorFlow."""
        return {}


def normal(seed: int, shape: Sequence[int], dtype: Any, scale: float = 1.0) -> np.ndarray:
    """Normal numbers. They repeat after a large prime count, which is quicker than drawing all."""
    pool = scale * np.random.default_rng(seed).standard_normal(4_000_037, np.float32)
    return np.resize(pool.astype(dtype), shape)


def require_close(name: str, actual: np.ndarray, expected: np.ndarray, tolerance: float) -> None:
    """Compares means, since rounding can tip a near-tie and with it a few whole elements."""
    error = np.abs(actual.astype(np.float64) - expected).mean() / np.abs(expected).mean()
    if not error <= tolerance:
        raise AssertionError(f"{name} has a relative error of {error:.2g}, over {tolerance}.")

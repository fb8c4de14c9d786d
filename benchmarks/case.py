"""What the suites need to know of one piece of work."""

import copy
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from benchmarks.kernels import KernelTimer

MIB = 2**20
Peers = dict[str, tuple[Callable[..., Any], bool]]  # Each function, and whether XLA compiles it.


class Precision(NamedTuple):
    dtype: Any
    tf32: bool
    tolerance: float  # The mean error allowed.
    effort: float  # Of one product on tensor cores, beside TF32's.


# By a row's suffix.
PRECISIONS = {
    "": Precision(np.float32, False, 1e-5, 3),
    "-tf32": Precision(np.float32, True, 1e-3, 1),
    "-bf16": Precision(ml_dtypes.bfloat16, False, 4e-3, 0.5),
}


class Case(ABC):
    """A workload. Its `results` are the output, then the gradient to each of `inputs`."""

    inputs: Sequence[np.ndarray]  # Those that take gradients.
    grad: np.ndarray | None  # To the output, unless there is no backward pass.
    batched: Sequence[int] = (0,)  # Which of the inputs have the batch axis.
    forward_ops = 1  # How many of the ops that run_kernels times make up the forward pass.
    always_deterministic = False
    tf32 = False  # Whether float32 products may be rounded.

    @abstractmethod
    def call(self, *inputs: Any) -> Any:
        """Calls the public function on tensors."""

    @abstractmethod
    def run_kernels(self, timer: KernelTimer) -> list[np.ndarray]:
        """Runs the forward ops and then the backward ops, and returns the results."""

    @functools.cached_property
    def expected(self) -> list[np.ndarray]:
        """Whatever `check` needs from the reference that does not depend on the results."""
        return []

    @abstractmethod
    def check(self, results: Sequence[np.ndarray]) -> None:
        """Raises if the results differ from the reference's."""

    @abstractmethod
    def work(self) -> list[float]:
        """The counts that the time should follow, such as bytes and products."""

    @abstractmethod
    def scratch_allowed(self, deterministic: bool) -> int:
        """The target for scratch, in bytes."""

    def tensorflow_peers(self) -> Peers:
        """Other ways to do `call`. The first is what a user would otherwise write."""
        return {}

    def cpu_peers(self) -> dict[str, Callable[[], Any]]:
        """Forward passes outside TensorFlow."""
        return {}

    def tensor_bytes(self) -> int:
        return sum(x.nbytes for x in [*self.inputs, self.grad] if x is not None)

    def repeated(self, times: int) -> "Case":
        """The same work with the batch repeated."""
        case = copy.copy(self)
        vars(case).pop("expected", None)
        case.inputs = [
            np.concatenate([x] * times) if index in self.batched else x
            for index, x in enumerate(self.inputs)
        ]
        case.grad = None if self.grad is None else np.concatenate([self.grad] * times)
        return case

    def time_kernels(self, timer: KernelTimer) -> tuple[list[float], list[np.ndarray]]:
        """Returns the milliseconds of each pass, and the results."""
        timer.tf32 = self.tf32
        results = self.run_kernels(timer)
        passes = [sum(timer.milliseconds[: self.forward_ops]), sum(timer.milliseconds)]
        return passes[: 1 if self.grad is None else 2], results


@functools.cache
def _pool(seed: int, dtype: Any) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(4_000_037, np.float32).astype(dtype)


def normal(seed: int, shape: Sequence[int], dtype: Any, scale: float = 1.0) -> np.ndarray:
    """Normal numbers. They repeat after a large prime count, which is quicker than drawing all."""
    pool = _pool(seed, dtype)[: math.prod(shape)]
    return np.resize(pool if scale == 1 else (scale * pool).astype(dtype), shape)


def require_close(name: str, actual: np.ndarray, expected: np.ndarray, tolerance: float) -> None:
    """Compares means, since rounding can tip a near-tie and with it a few whole elements."""
    size = max(np.abs(expected).mean(), np.finfo(np.float64).tiny)
    error = np.abs(actual.astype(np.float64) - expected).mean() / size
    if not error <= tolerance:
        raise AssertionError(f"{name} has a relative error of {error:.2g}, over {tolerance}.")


def sample(array: np.ndarray) -> np.ndarray:
    """Some thousands of elements from all over an array, as float64."""
    at = np.random.default_rng(0).integers(array.size, size=20_000)
    return array.reshape(-1)[at].astype(np.float64)


def require_finite(results: Sequence[np.ndarray]) -> None:
    """The kernel timer fills outputs with NaN, so this finds what a kernel left unwritten."""
    for index, result in enumerate(results):
        if not np.isfinite(sample(result)).all():
            raise AssertionError(f"Result {index} is not finite.")

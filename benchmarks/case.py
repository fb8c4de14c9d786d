"""What a file in cases/ tells the benchmark about an op, and helpers for writing one."""

import functools
import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import ml_dtypes
import numpy as np

from benchmarks.kernels import KernelTimer

T = TypeVar("T")
# By the suffix of a row: the type, its name, and the mean error allowed in a product.
PRECISIONS: dict[str, tuple[Any, str, float]] = {
    "": (np.float32, "float32", 1e-5),
    "-tf32": (np.float32, "TF32", 1e-3),
    "-bf16": (ml_dtypes.bfloat16, "bfloat16", 4e-3),
}


class Case(ABC):
    """One piece of work. Its results are the output, then the gradient to each of `inputs`."""

    description: str
    inputs: Sequence[np.ndarray]
    grad: np.ndarray | None  # To the output. None if there is no backward pass.
    forward_ops = 1  # How many of the ops in `run_kernels` make up the forward pass.
    always_deterministic = False
    tf32 = False  # Whether float32 products may be rounded.
    torch: Sequence[Any] = ()  # The name of a function in torch_peers.py, and its arguments.

    @abstractmethod
    def call(self, *inputs: Any) -> Any:
        """Calls the public function on tensors."""

    @abstractmethod
    def run_kernels(self, timer: KernelTimer) -> list[Any]:
        """Runs the forward ops and then the backward ops, and returns the results."""

    @abstractmethod
    def check(self, results: Sequence[np.ndarray]) -> None:
        """Raises if the results differ from the reference's."""

    def stock(self, xla: bool) -> Callable[..., Any]:
        """`call` in TensorFlow's own ops."""
        raise NotImplementedError

    def cpu_peer(self) -> Callable[[], Any]:
        """The forward pass of `Op.cpu_peer`."""
        raise NotImplementedError


class Peer(NamedTuple):
    """The fastest other implementation on a GPU. Its times are rerun, or else quoted."""

    name: str
    rerun: Sequence[Any] = ()  # As `Case.torch`, which it is by default.
    quoted: Sequence[float] = ()  # Milliseconds of kernel time on `card`.
    card: str = "H200"


class Row(NamedTuple):
    make: Callable[[bool], Case]  # Takes whether it is for the GPU.
    peer: Peer | None = None


class Dice:
    """Draws the sizes of one random shape. `trait` is what makes it hard."""

    elements_range = 5e6, 2e7  # Of the largest tensor. The CPU gets a tenth.

    def __init__(self, name: str, trait: str, on_gpu: bool) -> None:
        self.rng = np.random.default_rng(zlib.crc32(name.encode()))
        self.trait, self.on_gpu = trait, on_gpu
        self.elements = self.between(*self.elements_range) // (1 if on_gpu else 10)

    def between(self, least: float, most: float) -> int:
        return round(math.exp(self.rng.uniform(math.log(least), math.log(most))))

    def one_of(self, *choices: T) -> T:
        return choices[self.rng.integers(len(choices))]

    def channels(self, usual: Sequence[int], odd: Sequence[int]) -> int:
        return self.one_of(*(odd if self.trait == "odd channels" else usual))

    def batch(self, elements_each: float) -> int:
        return 1 if self.trait == "batch 1" else max(round(self.elements / elements_each), 2)

    def images(self, least: int, channels: int) -> tuple[int, int, int]:
        """A batch, height and width. `least` is the least side."""
        side = math.sqrt(self.elements / channels)
        if self.trait != "batch 1":
            side = self.between(min(least, side / 2), side * 0.7)
        height = width = 8 * math.ceil(side / 8)
        if self.trait == "non-square":
            stretch = math.sqrt(self.one_of(1 / 6, 9 / 16, 16 / 9, 3.3, 8))
            height, width = round(side / stretch) | 1, round(side * stretch) | 1
        return self.batch(height * width * channels), height, width

    def precision(self, *suffixes: str) -> str:
        """On the CPU, float32."""
        return self.one_of(*suffixes) * self.on_gpu


class Op(NamedTuple):
    rows: Mapping[str, Row]
    random: Callable[[Dice], Case]
    traits: Sequence[str]  # What else makes a shape hard, beside odd channels and a batch of 1.
    grown: Callable[[bool, int], Case]  # Takes whether it is for the GPU, and a factor of size.
    small: Callable[[], Case] | None  # One call with next to no work.
    gpu_page: str = ""  # The rows that docs/benchmarks.md shows, separated by spaces.
    cpu_page: str = ""
    has_stock: bool = True
    has_torch: bool = False  # Whether every case has `torch`.
    cpu_peer: str = ""  # The name of a peer outside TensorFlow.
    rival: Callable[[Any], Case] | None = None  # Where PyTorch has no peer: another way to a case.

    def page(self, on_gpu: bool) -> list[str]:
        return (self.gpu_page if on_gpu else self.cpu_page).split()

    def draw(self, name: str, on_gpu: bool) -> Case:
        """The random shape named `op/number`. The numbers cycle through the traits."""
        traits = ["usual", "odd channels", "batch 1", "usual", *self.traits]
        trait = traits[int(name.split("/")[1]) % len(traits)]
        case = self.random(Dice(name, trait, on_gpu))
        case.description += f" ({trait})" * (trait != "usual")
        return case


@functools.cache
def _pool(seed: int, dtype: Any) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(4_000_037, np.float32).astype(dtype)


def normal(seed: int, shape: Sequence[int], dtype: Any = np.float32, scale: float = 1) -> Any:
    """Normal numbers. They repeat after a large prime count, which is quicker than drawing all."""
    pool = _pool(seed, dtype)[: math.prod(shape)]
    return np.resize(pool if scale == 1 else (scale * pool).astype(dtype), shape)


def by(*sizes: int) -> str:
    return " \N{MULTIPLICATION SIGN} ".join(f"{size:,}" for size in sizes)


def require_close(tolerance: float, actual: Sequence[Any], **expected: Any) -> None:
    """Compares means, since rounding can tip a near-tie and with it a few whole elements."""
    for found, (name, right) in zip(actual, expected.items(), strict=True):
        size = max(np.abs(right).mean(), np.finfo(np.float64).tiny)
        error = np.abs(np.asarray(found, np.float64) - right).mean() / size
        if not error <= tolerance:
            raise AssertionError(f"{name} has a relative error of {error:.2g}, over {tolerance}.")

"""The rows of deformable attention and DCNv4. On the CPU the batch is 1.

In float16 the positions stay float32, as they must to be accurate.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from benchmarks import workloads
from benchmarks.case import Case, Peers, normal, require_close
from benchmarks.kernels import KernelTimer
from tests.reference import sampling as reference


class Sampling(Case):
    grad: np.ndarray
    batched = (0, 1, 2)
    op: str
    attributes: str

    def __init__(self, inputs: Sequence[np.ndarray], shape: Sequence[int], dtype: str) -> None:
        value, positions, weights = inputs
        self.inputs = [np.asarray(value, dtype), positions, np.asarray(weights, dtype)]
        self.grad = normal(1, shape, dtype)

    def op_inputs(self) -> list[np.ndarray]:
        return list(self.inputs)

    @abstractmethod
    def model(self, *inputs: np.ndarray, grad: np.ndarray) -> list[np.ndarray]: ...

    @abstractmethod
    def plain(self) -> Callable[..., Any]: ...

    def run_kernels(self, timer: KernelTimer) -> list[np.ndarray]:
        inputs = self.op_inputs()
        return [
            *timer.run(self.op, inputs, [self.grad], self.attributes),
            *timer.run(self.op + "Grad", [*inputs, self.grad], self.inputs, self.attributes),
        ]

    @staticmethod
    def last_head(arrays: Sequence[np.ndarray], heads: int) -> list[np.ndarray]:
        """Of the last example, given an output, values, positions and weights."""
        output, value, positions, weights = (x[-1:] for x in arrays)
        channels, axis = output.shape[-1] // heads, output.ndim - 1
        value = value[:, :, -1:] if output.ndim == 3 else value[..., -channels:]
        return [
            output[..., -channels:],
            value,
            positions.take([-1], axis),
            weights.take([-1], axis),
        ]

    @property
    def heads(self) -> int:
        return self.inputs[2].shape[self.grad.ndim - 1]

    @cached_property
    def expected(self) -> list[np.ndarray]:
        grad, *inputs = self.last_head([self.grad, *self.inputs], self.heads)
        return self.model(*inputs, grad=grad)

    def check(self, results: Sequence[np.ndarray]) -> None:
        names = ["output", "value", "positions", "weights"]
        actual = self.last_head(results, self.heads)
        for name, found, expected in zip(names, actual, self.expected, strict=True):
            require_close(name, found, expected, 5e-4 if found.dtype == np.float16 else 1e-4)

    def work(self) -> list[float]:
        """Bytes, points, and the values read."""
        points = self.inputs[2].size
        return [self.tensor_bytes(), points, points * self.grad.shape[-1] / self.heads]

    def scratch_allowed(self, deterministic: bool) -> int:
        """A float32 copy of the value, and fixed-point terms or else the list for long sums."""
        points = self.inputs[2].size
        return 4 * self.inputs[0].size + (32 * points if deterministic else 2**17 + points // 4)

    def tensorflow_peers(self) -> Peers:
        return {"plain ops": (self.plain(), False), "plain ops, XLA": (self.plain(), True)}


class Attention(Sampling):
    op = "Diffops>DeformableAttention"
    attributes = "softmax=1;points_per_level=;sampling=bilinear;"

    def __init__(
        self,
        inputs: Sequence[np.ndarray],
        dtype: str = "float32",
        levels: Sequence[tuple[int, int]] = workloads.LEVELS,
    ) -> None:
        value, _, logits = inputs
        super().__init__(inputs, (*logits.shape[:2], value[0, 0].size), dtype)
        self.levels = levels

    def op_inputs(self) -> list[np.ndarray]:
        return [self.inputs[0], np.array(self.levels), *self.inputs[1:]]

    def call(self, *inputs: Any) -> Any:
        import diffops

        return diffops.deformable_attention(inputs[0], self.levels, *inputs[1:], softmax=True)

    def model(self, *inputs: np.ndarray, grad: np.ndarray) -> list[np.ndarray]:
        value, *points = inputs
        return reference.deformable_attention(value, self.levels, *points, softmax=True, grad=grad)

    def plain(self) -> Callable[..., Any]:
        from benchmarks import plain_sampling

        return partial(plain_sampling.attention, self.levels)


class Convolution(Sampling):
    """A square window with same padding."""

    op = "Diffops>DeformableConv2D"

    def __init__(
        self, inputs: Sequence[np.ndarray], dtype: str = "float32", stride: int = 1
    ) -> None:
        images, _, weights = inputs
        super().__init__(inputs, (*weights.shape[:3], images.shape[-1]), dtype)
        self.side, self.stride = math.isqrt(weights.shape[-1]), stride
        pairs = {"kernel_size": self.side, "strides": stride, "padding": self.side // 2}
        self.attributes = "".join(f"{name}={size},{size};" for name, size in pairs.items())
        self.attributes += "dilation_rate=1,1;offset_scale=1;remove_center=0;"

    def call(self, *inputs: Any) -> Any:
        import diffops

        images, offsets, weights = inputs
        return diffops.deformable_conv2d(images, offsets, weights, self.side, strides=self.stride)

    def model(self, *inputs: np.ndarray, grad: np.ndarray) -> list[np.ndarray]:
        return reference.deformable_conv2d(*inputs, self.side, strides=self.stride, grad=grad)

    def plain(self) -> Callable[..., Any]:
        from benchmarks import plain_sampling

        return partial(plain_sampling.convolution, self.stride)


def _row(name: str, dtype: str, on_gpu: bool) -> Case:
    batch = None if on_gpu else 1
    if name in workloads.ATTENTION:
        return Attention(workloads.attention(name, batch), dtype)
    return Convolution(workloads.deformable_conv(name, batch), dtype)


DTYPES = {"": "float32", "-f16": "float16"}
CASES = {
    name + suffix: partial(_row, name, dtype)
    for name in [*workloads.ATTENTION, *workloads.DEFORMABLE_CONV]
    for suffix, dtype in DTYPES.items()
}

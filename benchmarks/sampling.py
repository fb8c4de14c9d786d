"""The rows of deformable attention and DCNv4. On the CPU the batch is 1.

In float16 the positions stay float32, as they must to be accurate.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from benchmarks import workloads
from benchmarks.case import Case, require_close
from benchmarks.kernels import KernelTimer
from tests.reference import sampling as reference


class Sampling(Case):
    grad: np.ndarray
    op: str
    attributes: str

    def __init__(self, inputs: Sequence[np.ndarray], shape: Sequence[int], dtype: str) -> None:
        value, positions, weights = inputs
        self.inputs = [value.astype(dtype), positions, weights.astype(dtype)]
        self.grad = np.random.default_rng(1).standard_normal(shape, np.float32).astype(dtype)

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

    def tensorflow_peers(self) -> dict[str, tuple[Callable[..., Any], bool]]:
        return {"plain ops": (self.plain(), False), "plain ops, XLA": (self.plain(), True)}


class Attention(Sampling):
    op = "Diffops>DeformableAttention"
    attributes = "softmax=1;points_per_level=;sampling=bilinear;"

    def __init__(self, name: str, dtype: str, on_gpu: bool) -> None:
        value, locations, logits = workloads.attention(name, None if on_gpu else 1)
        super().__init__([value, locations, logits], (*logits.shape[:2], value[0, 0].size), dtype)

    def op_inputs(self) -> list[np.ndarray]:
        return [self.inputs[0], np.array(workloads.LEVELS), *self.inputs[1:]]

    def call(self, *inputs: Any) -> Any:
        import diffops

        return diffops.deformable_attention(inputs[0], workloads.LEVELS, *inputs[1:], softmax=True)

    def model(self, *inputs: np.ndarray, grad: np.ndarray) -> list[np.ndarray]:
        value, *points = inputs
        return reference.deformable_attention(
            value, workloads.LEVELS, *points, softmax=True, grad=grad
        )

    def plain(self) -> Callable[..., Any]:
        from benchmarks import plain_sampling

        return partial(plain_sampling.attention, workloads.LEVELS)


class Convolution(Sampling):
    op = "Diffops>DeformableConv2D"
    attributes = (
        "kernel_size=3,3;strides=1,1;padding=1,1;dilation_rate=1,1;offset_scale=1;remove_center=0;"
    )

    def __init__(self, name: str, dtype: str, on_gpu: bool) -> None:
        inputs = workloads.deformable_conv(name, None if on_gpu else 1)
        super().__init__(inputs, inputs[0].shape, dtype)

    def call(self, *inputs: Any) -> Any:
        import diffops

        images, offsets, weights = inputs
        return diffops.deformable_conv2d(images, offsets, weights, 3)

    def model(self, *inputs: np.ndarray, grad: np.ndarray) -> list[np.ndarray]:
        return reference.deformable_conv2d(*inputs, 3, grad=grad)

    def plain(self) -> Callable[..., Any]:
        from benchmarks import plain_sampling

        return plain_sampling.convolution


DTYPES = {"": "float32", "-f16": "float16"}
CASES = {
    name + suffix: partial(Attention if name in workloads.ATTENTION else Convolution, name, dtype)
    for name in [*workloads.ATTENTION, *workloads.DEFORMABLE_CONV]
    for suffix, dtype in DTYPES.items()
}

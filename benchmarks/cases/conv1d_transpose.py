"""conv1d_transpose with a bias, and `"same"` padding."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.case import PRECISIONS, Case, Dice, Op, Peer, Row, by, normal, require_close
from benchmarks.kernels import KernelTimer
from tests.reference import products as reference


class Sizes(NamedTuple):
    batch: int
    width: int
    ins: int
    outs: int
    taps: int
    stride: int


VOCODER = Sizes(128, 256, 256, 128, 16, 8)


class Transpose(Case):
    always_deterministic = True
    grad: np.ndarray

    def __init__(self, sizes: Sizes, precision: str = "") -> None:
        batch, width, ins, outs, taps, stride = sizes
        dtype, name, self.tolerance = PRECISIONS[precision]
        self.tf32, self.options = name == "TF32", {"strides": stride, "padding": "same"}
        kernel = normal(2, (taps, outs, ins), dtype, (taps * ins / stride) ** -0.5)
        self.inputs = [normal(0, (batch, width, ins), dtype), kernel, normal(3, (outs,), dtype)]
        self.grad = normal(1, (batch, width * stride, outs), dtype)
        words = by(batch, width), f"{ins} to {outs}", f"{taps} taps", f"transposed, stride {stride}"
        self.description = ", ".join([*words, name])
        self.torch = "transposed", precision, *sizes

    def call(self, *inputs: Any) -> Any:
        import diffops

        return diffops.conv1d_transpose(*inputs, **self.options)  # type: ignore[arg-type]

    def run_kernels(self, timer: KernelTimer) -> list[Any]:
        inputs, kernel, bias = self.inputs
        run = partial(timer.run, **self.options)
        return [
            *run("Conv1DTranspose", inputs, kernel, [bias]),
            *run("Conv1D", self.grad, kernel, []),
            run("Conv1DKernelGrad", self.grad, kernel, inputs)[0],
            timer.run("BiasActivationGrad", self.grad, self.grad)[1],
        ]

    def check(self, results: Sequence[np.ndarray]) -> None:
        """All of the first and last examples, and the weights of the last channels."""
        (inputs, kernel, bias), ends = self.inputs, [0, -1]
        model = partial(reference.conv1d_transpose, **self.options)
        few = model(inputs[ends], kernel, bias, grad=self.grad[ends])
        last = model(inputs[..., -1:], kernel[:, -1:, -1:], bias[-1:], grad=self.grad[..., -1:])
        require_close(
            self.tolerance,
            [results[0][ends], results[1][ends], results[2][:, -1:, -1:], results[3]],
            output=few[0],
            inputs=few[1],
            kernel=last[2],
            bias=self.grad.sum((0, 1), np.float64),
        )

    def stock(self, xla: bool) -> Callable[..., Any]:
        import keras

        return lambda x, kernel, bias: keras.ops.conv_transpose(x, kernel, **self.options) + bias


def _row(precision: str) -> Row:
    def make(on_gpu: bool) -> Case:
        return Transpose(VOCODER if on_gpu else VOCODER._replace(batch=4), precision)

    return Row(make, Peer("cuDNN"))


def _random(dice: Dice) -> Case:
    ins, outs = (dice.channels([16, 32, 64, 128, 256], [1, 3, 21, 45, 77, 129]) for _ in "io")
    stride = dice.one_of(1, 2, 2, 4, 8)
    widest = max(dice.elements // max(ins, outs * stride), 32)
    width = widest if dice.trait == "batch 1" else dice.between(16, min(4000, widest / 2))
    batch, taps = dice.batch(width * max(ins, outs * stride)), max(stride * dice.one_of(1, 2, 3), 3)
    return Transpose(Sizes(batch, width, ins, outs, taps, stride), dice.precision(*PRECISIONS))


def _grown(on_gpu: bool, times: int) -> Case:
    return Transpose(VOCODER._replace(batch=(32 if on_gpu else 2) * times), "-tf32" * on_gpu)


OPS = {
    "conv1d_transpose": Op(
        {f"upsample{precision}": _row(precision) for precision in PRECISIONS},
        _random,
        traits=[],
        grown=_grown,
        small=partial(Transpose, Sizes(1, 8, 8, 8, 4, 2)),
        has_torch=True,
        gpu_page="upsample-tf32",
        cpu_page="upsample",
    )
}

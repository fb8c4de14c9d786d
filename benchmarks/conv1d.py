"""The rows of conv1d, with a bias. On the CPU the batch is a 32nd."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks import workloads
from benchmarks.case import MIB, PRECISIONS, Case, Peers, normal, require_close
from benchmarks.kernels import KernelTimer
from tests.reference import products as reference

CHECKED = 2  # The examples whose output and input gradient are compared, at each end.


class Sizes(NamedTuple):
    batch: int
    width: int
    ins: int
    outs: int
    taps: int
    dilation: int = 1
    padding: str = "same"
    stride: int = 1
    groups: int = 1


class Convolution(Case):
    always_deterministic = True
    grad: np.ndarray

    def __init__(self, sizes: Sizes, precision: str, data_format: str, on_gpu: bool) -> None:
        batch, width, ins, outs, taps, dilation, padding, stride, groups = sizes
        dtype, self.tf32, self.tolerance, self.effort = PRECISIONS[precision]
        self.on_gpu, self.first = on_gpu, data_format == "channels_first"
        self.options: dict[str, Any] = {
            "strides": stride,
            "padding": padding,
            "dilation_rate": dilation,
            "groups": groups,
            "data_format": data_format,
        }
        out_width = -((width - (taps - 1) * dilation * (padding == "valid")) // -stride)
        inputs, self.grad = (
            normal(seed, (batch, *axes[:: -1 if self.first else 1]), dtype)
            for seed, axes in enumerate([(width, ins), (out_width, outs)])
        )
        kernel = normal(2, (taps, ins // groups, outs), dtype, (taps * ins / groups) ** -0.5)
        self.inputs = [inputs, kernel, normal(3, (outs,), dtype)]

    def call(self, *inputs: Any) -> Any:
        import diffops

        return diffops.conv1d(*inputs, **self.options)

    def run_kernels(self, timer: KernelTimer) -> list[np.ndarray]:
        options = {**self.options, "activation": "linear", "algorithm": "direct"}
        attributes = "".join(f"{name}={value};" for name, value in options.items())
        backward = [*self.inputs[:2], self.grad]
        return [
            *timer.run("Diffops>Conv1D", self.inputs, [self.grad], attributes),
            *timer.run("Diffops>Conv1DInputGrad", backward, self.inputs[:1], attributes),
            *timer.run("Diffops>Conv1DKernelGrad", backward, self.inputs[1:], attributes),
        ]

    def last_kernel_grad(self) -> np.ndarray:
        """Over all examples, for the last input and output channel."""
        inputs, grad = (x[:, -1] if self.first else x[..., -1] for x in (self.inputs[0], self.grad))
        # The model says which position each tap reads for each output, from 1, or 0 for padding.
        options = {**self.options, "groups": 1, "data_format": "channels_last"}
        positions, taps = np.arange(inputs.shape[1]) + 1, np.eye(len(self.inputs[1]))
        [read] = reference.conv1d(positions[None, :, None], taps[:, None], **options).astype(int)
        inputs, grad = (x.T.astype(np.float64, order="C") for x in (inputs, grad))
        inputs = np.pad(inputs, [(1, 0), (0, 0)])
        return np.array([np.einsum("wb,wb", inputs[at], grad) for at in read.T])

    @cached_property
    def expected(self) -> list[np.ndarray]:
        inputs, kernel, bias = self.inputs
        few = reference.conv1d(ends(inputs), kernel, bias, grad=ends(self.grad), **self.options)
        to_bias = self.grad.sum(0, np.float64).sum(1 if self.first else 0)
        return [*few[:2], self.last_kernel_grad(), to_bias]

    def check(self, results: Sequence[np.ndarray]) -> None:
        output, to_inputs, to_kernel, to_bias = results
        actual = [ends(output), ends(to_inputs), to_kernel[:, -1, -1], to_bias]
        names = ["output", "inputs", "kernel", "bias"]
        for name, found, expected in zip(names, actual, self.expected, strict=True):
            require_close(name, found, expected, self.tolerance)

    def work(self) -> list[float]:
        """Bytes and products."""
        taps, ins, _ = self.inputs[1].shape
        return [self.tensor_bytes(), self.effort * self.grad.size * taps * ins]

    def scratch_allowed(self, deterministic: bool) -> int:
        return 256 * MIB

    def tensorflow_peers(self) -> Peers:
        import tensorflow as tf

        import diffops
        from diffops.ops.conv1d.stock import convolve

        def stock(inputs: Any, kernel: Any, bias: Any) -> Any:
            if self.on_gpu or not self.first:
                return convolve(inputs, kernel, [bias], **self.options)
            # As Keras does, since TensorFlow's CPU kernels take only channels last.
            options = {**self.options, "data_format": "channels_last"}
            output = convolve(tf.transpose(inputs, [0, 2, 1]), kernel, [bias], **options)
            return tf.transpose(output, [0, 2, 1])

        direct = partial(diffops.conv1d, algorithm="direct", **self.options)
        grouped = self.options["groups"] > 1  # Keras then compiles it, for the sake of the CPU.
        return {
            "TensorFlow": (stock, grouped),
            "TensorFlow, XLA": (stock, True),
            "direct": (direct, False),
        }


def ends(array: np.ndarray) -> np.ndarray:
    return np.concatenate([array[:CHECKED], array[-CHECKED:]])


def _row(name: str, precision: str, data_format: str, on_gpu: bool) -> Case:
    batch, *others = workloads.CONV1D[name]
    sizes = Sizes._make([batch // (1 if on_gpu else 32), *others, 1, 1])
    return Convolution(sizes, precision, data_format, on_gpu)


LAYOUTS = {"": "channels_last", "-first": "channels_first"}
CASES = {
    name + precision + layout: partial(_row, name, precision, data_format)
    for name in workloads.CONV1D
    for precision in PRECISIONS
    for layout, data_format in LAYOUTS.items()
}

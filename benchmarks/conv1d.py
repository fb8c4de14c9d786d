"""The rows of conv1d, with a bias. On the CPU the batch is a 32nd."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from benchmarks import workloads
from benchmarks.case import PRECISIONS, Case, normal, require_close
from benchmarks.kernels import KernelTimer
from tests.reference import products as reference

CHECKED = 2  # The examples whose output and input gradient are compared, at each end.


class Convolution(Case):
    always_deterministic = True
    grad: np.ndarray

    def __init__(self, name: str, precision: str, data_format: str, on_gpu: bool) -> None:
        batch, width, ins, outs, taps, dilation, padding = workloads.CONV1D[name]
        dtype, self.tf32, self.tolerance = PRECISIONS[precision]
        batch //= 1 if on_gpu else 32
        self.on_gpu, self.first = on_gpu, data_format == "channels_first"
        self.options: dict[str, Any] = {
            "padding": padding,
            "dilation_rate": dilation,
            "data_format": data_format,
        }
        out_width = width - (taps - 1) * dilation * (padding == "valid")
        inputs, self.grad = (
            normal(seed, (batch, *sizes[:: -1 if self.first else 1]), dtype)
            for seed, sizes in enumerate([(width, ins), (out_width, outs)])
        )
        kernel = normal(2, (taps, ins, outs), dtype, (taps * ins) ** -0.5)
        self.inputs = [inputs, kernel, normal(3, (outs,), dtype)]

    def call(self, *inputs: Any) -> Any:
        import diffops

        return diffops.conv1d(*inputs, **self.options)

    def run_kernels(self, timer: KernelTimer) -> list[np.ndarray]:
        options = {
            **self.options,
            "strides": 1,
            "groups": 1,
            "activation": "linear",
            "algorithm": "direct",
        }
        attributes = "".join(f"{name}={value};" for name, value in options.items())
        backward = [*self.inputs[:2], self.grad]
        return [
            *timer.run("Diffops>Conv1D", self.inputs, [self.grad], attributes),
            *timer.run("Diffops>Conv1DInputGrad", backward, self.inputs[:1], attributes),
            *timer.run("Diffops>Conv1DKernelGrad", backward, self.inputs[1:], attributes),
        ]

    def last_channel(self, array: np.ndarray) -> np.ndarray:
        return array[:, -1:] if self.first else array[..., -1:]

    @cached_property
    def expected(self) -> list[np.ndarray]:
        """For a few examples; and over all of them, for the last input and output channel."""
        inputs, kernel, bias = self.inputs
        few = reference.conv1d(ends(inputs), kernel, bias, grad=ends(self.grad), **self.options)
        inputs, grad = self.last_channel(inputs), self.last_channel(self.grad)
        thin = reference.conv1d(inputs, kernel[:, -1:, -1:], bias[-1:], grad=grad, **self.options)
        to_bias = self.grad.sum((0, 2 if self.first else 1), np.float64)
        return [*few[:2], thin[2], to_bias]

    def check(self, results: Sequence[np.ndarray]) -> None:
        output, to_inputs, to_kernel, to_bias = results
        actual = [ends(output), ends(to_inputs), to_kernel[:, -1:, -1:], to_bias]
        names = ["output", "inputs", "kernel", "bias"]
        for name, found, expected in zip(names, actual, self.expected, strict=True):
            require_close(name, found, expected, self.tolerance)

    def tensorflow_peers(self) -> dict[str, tuple[Callable[..., Any], bool]]:
        import tensorflow as tf

        import diffops
        from diffops.ops._stock_conv1d import convolve

        def stock(inputs: Any, kernel: Any, bias: Any) -> Any:
            options: dict[str, Any] = {**self.options, "strides": 1, "groups": 1}
            if self.on_gpu or not self.first:
                return convolve(inputs, kernel, [bias], **options)
            # As Keras does, since TensorFlow's CPU kernels take only channels last.
            options["data_format"] = "channels_last"
            output = convolve(tf.transpose(inputs, [0, 2, 1]), kernel, [bias], **options)
            return tf.transpose(output, [0, 2, 1])

        direct = partial(diffops.conv1d, algorithm="direct", **self.options)
        return {
            "direct": (direct, False),
            "TensorFlow": (stock, False),
            "TensorFlow, XLA": (stock, True),
        }


def ends(array: np.ndarray) -> np.ndarray:
    return np.concatenate([array[:CHECKED], array[-CHECKED:]])


LAYOUTS = {"": "channels_last", "-first": "channels_first"}
CASES = {
    name + precision + layout: partial(Convolution, name, precision, data_format)
    for name in workloads.CONV1D
    for precision in PRECISIONS
    for layout, data_format in LAYOUTS.items()
}

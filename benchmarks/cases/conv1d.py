"""conv1d with a bias. A row that ends in `-first` has its channels first."""

import itertools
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
    padding: str = "same"
    dilation: int = 1
    groups: int = 1
    stride: int = 1


WORKLOADS = {
    "large_batch": Sizes(100_000, 100, 32, 32, 30, "valid"),
    "sensor": Sizes(16_384, 128, 9, 64, 5),
    "genome": Sizes(512, 1000, 4, 320, 26, "valid"),
    "wavenet": Sizes(32, 16_000, 64, 64, 3, "causal", dilation=64),
    "wide": Sizes(64, 1024, 256, 256, 7),
    "conformer": Sizes(32, 1000, 512, 512, 31, groups=512),
    "mamba": Sizes(8, 4096, 2048, 2048, 4, "causal", groups=2048),
}


class Convolution(Case):
    always_deterministic = True
    grad: np.ndarray

    def __init__(self, sizes: Sizes, precision: str = "", first: bool = False) -> None:
        batch, width, ins, outs, taps, padding, dilation, groups, stride = self.sizes = sizes
        dtype, name, self.tolerance = PRECISIONS[precision]
        self.tf32, self.first = name == "TF32", first
        self.options: dict[str, Any] = {"strides": stride, "dilation_rate": dilation}
        self.options |= {"padding": padding, "groups": groups}
        self.layout = "channels_first" if first else "channels_last"
        out_width = -((width - (taps - 1) * dilation * (padding == "valid")) // -stride)
        inputs, self.grad = (
            normal(seed, (batch, *axes[:: -1 if first else 1]), dtype)
            for seed, axes in enumerate([(width, ins), (out_width, outs)])
        )
        kernel = normal(2, (taps, ins // groups, outs), dtype, (taps * ins / groups) ** -0.5)
        self.inputs = [inputs, kernel, normal(3, (outs,), dtype)]
        words = [by(batch, width), f"{ins:,} depthwise" if groups > 1 else f"{ins} to {outs}"]
        words += [f"{taps} taps", *[f"stride {stride}"] * (stride > 1)]
        words += [f"dilation {dilation}"] * (dilation > 1) + ["channels first"] * first
        self.description = ", ".join([*words, padding, name])

    def call(self, *inputs: Any) -> Any:
        import diffops

        return diffops.conv1d(*inputs, **self.options, data_format=self.layout)

    def run_kernels(self, timer: KernelTimer) -> list[Any]:
        inputs, kernel, bias = self.inputs
        run = partial(timer.run, **self.options, data_format=self.layout)
        output = run("Conv1D", inputs, kernel, [bias])
        to_inputs = run("Conv1DInputGrad", inputs, kernel, self.grad)
        return output + to_inputs + run("Conv1DKernelGrad", inputs, kernel, self.grad)

    def check(self, results: Sequence[np.ndarray]) -> None:
        inputs, grad, output, to_inputs = (
            x.swapaxes(1, 2) if self.first else x for x in (self.inputs[0], self.grad, *results[:2])
        )
        # The first and last examples, in the last few groups.
        sizes, groups = self.sizes, min(self.sizes.groups, 8)
        ins, outs = (slice(-groups * n // sizes.groups, None) for n in (sizes.ins, sizes.outs))
        ends, options = np.r_[:2, -2:0] % sizes.batch, self.options | {"groups": groups}
        weights = (x[..., outs] for x in self.inputs[1:])
        few = reference.conv1d(inputs[ends, :, ins], *weights, grad=grad[ends, :, outs], **options)
        # The kernel's gradient over all examples, for the last input and output channel. The
        # reference says which position each tap reads for each output, from 1, or 0 for padding.
        positions, taps = np.arange(sizes.width) + 1, np.eye(sizes.taps)[:, None]
        [read] = reference.conv1d(positions[None, :, None], taps, **options | {"groups": 1})
        values, slopes = (x[..., -1].T.astype(np.float64, order="C") for x in (inputs, grad))
        values = np.pad(values, [(1, 0), (0, 0)])
        require_close(
            self.tolerance,
            [output[ends, :, outs], to_inputs[ends, :, ins], results[2][:, -1, -1], results[3]],
            output=few[0],
            inputs=few[1],
            kernel=np.array([np.einsum("wb,wb", values[at], slopes) for at in read.T.astype(int)]),
            bias=grad.sum(0, np.float64).sum(0),
        )

    def stock(self, xla: bool) -> Callable[..., Any]:
        """As Keras's Conv1D and DepthwiseConv1D."""
        import keras
        import tensorflow as tf

        # TensorFlow's CPU kernels take only channels last.
        transposes = self.first and not xla and not tf.config.get_visible_devices("GPU")
        first, sizes = self.first and not transposes, self.sizes

        def convolve(x: Any, kernel: Any, bias: Any) -> Any:
            x = tf.transpose(x, [0, 2, 1]) if transposes else x
            if (padding := sizes.padding) == "causal":
                padding, before = "valid", [(sizes.taps - 1) * sizes.dilation, 0]
                x = tf.pad(x, [[0, 0], [0, 0], before] if first else [[0, 0], before, [0, 0]])
            conv, layout = keras.ops.conv, "channels_first" if first else "channels_last"
            if sizes.groups > 1:
                conv, kernel = keras.ops.depthwise_conv, tf.transpose(kernel, [0, 2, 1])
            x = conv(x, kernel, sizes.stride, padding, layout, sizes.dilation)
            x += bias[:, None] if first else bias
            return tf.transpose(x, [0, 2, 1]) if transposes else x

        return convolve


def _row(sizes: Sizes, precision: str, first: bool) -> Row:
    def make(on_gpu: bool) -> Case:
        batch = sizes.batch if on_gpu else max(sizes.batch // 32, 1)
        return Convolution(sizes._replace(batch=batch), precision, first)

    name = "PyTorch" if sizes.groups > 1 else "cuDNN"
    return Row(make, Peer(name, rerun=("convolution", precision, *sizes)))


def _random(dice: Dice) -> Case:
    ins, outs = (dice.channels([16, 32, 64, 128, 256], [1, 3, 7, 21, 45, 77, 129]) for _ in "io")
    taps, dilation, stride, groups = dice.one_of(1, 3, 3, 5, 7, 9, 15, 31), 1, 1, 1
    if dice.trait == "strided":
        taps = max(taps, stride := dice.one_of(2, 2, 4, 5))
    elif dice.trait == "dilated":
        taps, dilation = dice.one_of(2, 3, 5), dice.one_of(2, 9, 32, 128)
    elif dice.trait == "depthwise":
        taps, outs, groups = max(taps, 3), ins, ins
    widest = max(dice.elements // max(ins, outs), 64)
    width = widest if dice.trait == "batch 1" else dice.between(32, min(16_000, widest / 2))
    width, padding = max(width, 2 * taps * dilation), dice.one_of("same", "valid", "causal")
    batch = dice.batch(width * max(ins, outs))
    sizes = Sizes(batch, width, ins, outs, taps, padding, dilation, groups, stride)
    return Convolution(sizes, dice.precision(*PRECISIONS), dice.one_of(False, False, True))


def _grown(on_gpu: bool, times: int) -> Case:
    sizes = WORKLOADS["large_batch"]._replace(batch=(10_000 if on_gpu else 1000) * times)
    return Convolution(sizes, "-tf32" * on_gpu)


OPS = {
    "conv1d": Op(
        {
            name + precision + "-first" * first: _row(WORKLOADS[name], precision, first)
            for name, precision, first in itertools.product(WORKLOADS, PRECISIONS, [False, True])
            if not (precision == "-tf32" and WORKLOADS[name].groups > 1)
        },
        _random,
        traits=["strided", "dilated", "odd channels", "depthwise"],
        grown=_grown,
        small=partial(Convolution, Sizes(1, 8, 8, 8, 3)),
        gpu_page="large_batch-tf32 sensor-tf32 genome-tf32 wavenet-tf32 wide-tf32 wide-tf32-first "
        "wide-bf16 wide-bf16-first conformer-bf16 mamba mamba-bf16",
        cpu_page="large_batch sensor genome wavenet wide wide-bf16 conformer",
    )
}

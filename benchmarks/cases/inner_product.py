"""The inner product with a bias and relu. A row that ends in `-transposed` has a kernel [N, D]."""

import itertools
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from benchmarks.case import PRECISIONS, Case, Dice, Op, Peer, Row, normal, require_close
from benchmarks.kernels import KernelTimer
from tests.reference import products as reference

Sizes = tuple[int, int, int]  # Rows, depth and outputs.
WORKLOADS = {"square": (4096, 4096, 4096), "ffn": (88_892, 256, 1024), "serving": (16, 4096, 4096)}
LAST = slice(-8, None)  # The rows, and the outputs, that are checked.


def _describe(sizes: Sizes, types: str, transposed: bool = False) -> str:
    return "{:,} rows of {:,} to {:,}, ".format(*sizes) + types + ", transposed" * transposed


class Floats(Case):
    always_deterministic = True
    grad: np.ndarray

    def __init__(self, sizes: Sizes, precision: str = "", transposed: bool = False) -> None:
        (rows, depth, outputs), (dtype, name, self.tolerance) = sizes, PRECISIONS[precision]
        kernel = normal(1, (outputs, depth) if transposed else (depth, outputs), dtype, depth**-0.5)
        self.inputs = [normal(0, (rows, depth), dtype), kernel, normal(2, (outputs,), dtype)]
        self.grad, self.transposed = normal(3, (rows, outputs), dtype), transposed
        self.tf32, self.description = name == "TF32", _describe(sizes, name, transposed)

    def call(self, *inputs: Any) -> Any:
        import diffops

        return diffops.inner_product(*inputs, transpose_kernel=self.transposed, activation="relu")

    def run_kernels(self, timer: KernelTimer) -> list[Any]:
        (inputs, kernel, bias), run = (
            self.inputs,
            partial(timer.run, transpose_kernel=self.transposed),
        )
        [output] = run("InnerProduct", inputs, kernel, [bias], activation="relu")
        grad, to_bias = timer.run("BiasActivationGrad", output, self.grad, activation="relu")
        [to_inputs] = run("InnerProductInputGrad", inputs, kernel, grad)
        to_kernel, _ = run("InnerProductKernelGrad", inputs, kernel, grad, sum_bias=False)
        return [output, to_inputs, to_kernel, to_bias]

    def check(self, results: Sequence[np.ndarray]) -> None:
        (inputs, kernel, bias), (output, to_inputs, to_kernel, to_bias) = self.inputs, results
        kernel, to_kernel = (x.T if self.transposed else x for x in (kernel, to_kernel))
        # Rounding tips a few sums across zero, so relu's slope is read from the output.
        rows, columns = (self.grad[part] * (output[part] > 0) for part in (LAST, (..., LAST)))
        by_columns = reference.inner_product(inputs, kernel[:, LAST], bias[LAST], grad=columns)
        require_close(
            self.tolerance,
            [output[LAST], to_inputs[LAST], to_kernel[:, LAST], to_bias[LAST]],
            output=reference.inner_product(inputs[LAST], kernel, bias, activation="relu"),
            inputs=reference.inner_product(inputs[LAST], kernel, grad=rows)[1],
            kernel=by_columns[2],
            bias=by_columns[3],
        )

    def stock(self, xla: bool) -> Callable[..., Any]:
        """As Keras's Dense."""
        import tensorflow as tf

        return lambda x, kernel, bias: tf.nn.relu(
            tf.matmul(x, kernel, False, self.transposed) + bias
        )


class Bytes(Case):
    """int8 to the int32 sum alone, or to int8 through scales, a bias and relu."""

    always_deterministic = True
    grad = None

    def __init__(self, sizes: Sizes, dtype: str = "int8", transposed: bool = False) -> None:
        (rows, depth, outputs), rng = sizes, np.random.default_rng(0)
        shapes = (rows, depth), (outputs, depth) if transposed else (depth, outputs)
        self.inputs = [rng.integers(-128, 128, shape, np.int8) for shape in shapes]
        self.options: dict[str, Any] = {"output_dtype": dtype, "transpose_kernel": transposed}
        self.scales: dict[str, Any] = {"input_scale": 1.0, "kernel_scale": 1.0, "output_scale": 1.0}
        if dtype == "int8":
            self.inputs.append(normal(2, (outputs,)))
            self.options["activation"] = "relu"
            steps = rng.uniform(0.005, 0.01, outputs).astype(np.float32) / depth**0.5
            self.scales = {"input_scale": 0.02, "kernel_scale": steps, "output_scale": 0.03}
        self.description = _describe(sizes, f"int8 to {dtype}", transposed)

    def call(self, *inputs: Any) -> Any:
        import diffops

        function: Callable[..., Any] = diffops.quantized_inner_product
        return function(*inputs, **self.scales, **self.options)

    def run_kernels(self, timer: KernelTimer) -> list[Any]:
        inputs, kernel, *biases = self.inputs
        return _quantized_product(timer, inputs, kernel, self.scales.values(), biases, self.options)

    def check(self, results: Sequence[np.ndarray]) -> None:
        (inputs, *weights), options = self.inputs, self.scales | self.options
        expected = reference.quantized_inner_product(inputs[LAST], *weights, **options)
        require_close(0, [results[0][LAST]], output=np.float64(expected))

    def stock(self, xla: bool) -> Callable[..., Any]:
        """Outside XLA, TensorFlow multiplies int8 slowly, so there the product is in float32."""
        import tensorflow as tf

        def product(inputs: Any, kernel: Any, bias: Any = None) -> Any:
            matmul = partial(tf.matmul, transpose_b=self.options["transpose_kernel"])
            if xla:
                sums = matmul(inputs, kernel, output_type=tf.int32)
            else:
                sums = matmul(tf.cast(inputs, tf.float32), tf.cast(kernel, tf.float32))
            if bias is None:
                return tf.cast(sums, tf.int32)
            input_scale, kernel_scale, output_scale = self.scales.values()
            real = tf.nn.relu(tf.cast(sums, tf.float32) * (input_scale * kernel_scale) + bias)
            return tf.cast(tf.minimum(tf.round(real / output_scale), 127), tf.int8)

        return product


def _quantized_product(timer: KernelTimer, *arguments: Any) -> list[Any]:
    """Without zero points."""
    inputs, kernel, scales, biases, options = arguments
    scales = [np.array(x, np.float32) if isinstance(x, float) else x for x in scales]
    operands = inputs, kernel, *scales, *[np.zeros((), np.int64)] * 3, biases
    return timer.run("QuantizedInnerProduct", *operands, largest_product=128**2, **options)


class QuantizedLayer(Case):
    always_deterministic = True
    forward_ops = 2
    grad = None

    def __init__(self, sizes: Sizes) -> None:
        inputs, *self.weights = Floats(sizes).inputs
        self.inputs, self.description = [inputs], _describe(sizes, "the layer quantized to int8")

    def quantized(self, kind: Any) -> Any:
        import tensorflow as tf

        with tf.init_scope():
            layer = kind(len(self.weights[1]), "relu")
            layer.build(self.inputs[0].shape)
            layer.set_weights(self.weights)
            layer.quantize("int8")
        return layer

    @cached_property
    def layer(self) -> Any:
        import diffops

        return self.quantized(diffops.layers.InnerProduct)

    def call(self, *inputs: Any) -> Any:
        return self.layer(*inputs)

    def run_kernels(self, timer: KernelTimer) -> list[Any]:
        (kernel, bias), options = self.weights, {"activation": "relu", "output_dtype": "float32"}
        values, scales, _ = timer.run("QuantizeRows", *self.inputs, np.zeros(2, np.float32))
        steps = np.abs(kernel).max(0) / 127
        kernel = np.rint(kernel / steps).astype(np.int8)
        return _quantized_product(timer, values, kernel, [scales, steps, 1.0], [bias], options)

    def check(self, results: Sequence[np.ndarray]) -> None:
        expected = reference.inner_product(self.inputs[0][LAST], *self.weights, activation="relu")
        require_close(0.02, [results[0][LAST]], output=expected)

    def stock(self, xla: bool) -> Callable[..., Any]:
        import keras

        return self.quantized(keras.layers.Dense)


def _row(kind: Callable[..., Case], name: str, *options: Any, peer: Peer | None = None) -> Row:
    rows, *others = WORKLOADS[name]
    return Row(lambda on_gpu: kind((rows if on_gpu else min(rows, 4096), *others), *options), peer)


def _random(kind: Callable[..., Case], dice: Dice) -> Case:
    usual, odd = [128, 256, 384, 768, 1024, 3072], [77, 255, 301, 1001, 2049]
    if dice.trait in ("batch 1", "few rows"):
        usual = [size // (1 if dice.on_gpu else 2) for size in (1024, 2048, 4096, 5120)]
    depth, outputs = dice.channels(usual, odd), dice.channels(usual, odd)
    rows = dice.between(2, 48) if dice.trait == "few rows" else dice.batch(max(depth, outputs))
    outputs = dice.one_of(1, 2, 10, 21) if dice.trait == "few outputs" else outputs
    transposed = dice.one_of(False, False, True)
    option = "int8" if kind is Bytes else dice.precision("-tf32", "-bf16")
    return kind((rows, depth, outputs), option, transposed)


_FLOATS, _BYTES = {}, {}
for name, transposed in itertools.product(WORKLOADS, [False, True]):
    end = "-transposed" * transposed
    for precision in PRECISIONS:
        peer = Peer("cuBLAS", rerun=("product", precision, *WORKLOADS[name]))
        _FLOATS[name + precision + end] = _row(Floats, name, precision, transposed, peer=peer)
    for dtype in "int32", "int8":
        peer = Peer("cuBLAS to int32", rerun=("int8_product", "", *WORKLOADS[name]))
        _BYTES[f"{name}-{dtype}{end}"] = _row(Bytes, name, dtype, transposed, peer=peer)
    _BYTES[f"{name}-quantized"] = _row(QuantizedLayer, name)

OPS = {
    "inner_product": Op(
        _FLOATS,
        partial(_random, Floats),
        traits=["few rows", "few outputs"],
        grown=lambda on_gpu, times: (
            Floats((4096 * times, 4096, 4096), "-tf32")
            if on_gpu
            else Floats((1024 * times, 1024, 1024))
        ),
        small=partial(Floats, (8, 8, 8)),
        gpu_page="square-tf32 square-bf16 ffn-tf32 ffn-bf16 serving-bf16",
        cpu_page="square ffn ffn-bf16 serving serving-transposed",
    ),
    "int8": Op(
        _BYTES,
        partial(_random, Bytes),
        traits=["few rows", "few outputs"],
        grown=lambda on_gpu, times: Bytes(
            (4096 * times, 4096, 4096) if on_gpu else (2048 * times, 1024, 1024)
        ),
        small=partial(Bytes, (8, 8, 8), "int32"),
        gpu_page="square-int8 ffn-int8",
        cpu_page="square-quantized ffn-quantized serving-quantized",
    ),
}

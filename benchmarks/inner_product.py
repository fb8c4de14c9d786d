"""The rows of the inner product, with a bias and relu. On the CPU, at most 4,096 rows are taken.

A row that ends in `-transposed` has the kernel as `[N, D]`.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from benchmarks import workloads
from benchmarks.case import MIB, PRECISIONS, Case, Peers, normal, require_close
from benchmarks.kernels import KernelTimer
from tests.reference import products as reference

CHECKED = 8  # The last rows, and the last outputs, that are compared.
Sizes = tuple[int, int, int]  # Rows, depth and outputs.


class Product(Case):
    always_deterministic = True
    outputs: int
    effort = 1.0

    @property
    def output_shape(self) -> tuple[int, int]:
        return len(self.inputs[0]), self.outputs

    def work(self) -> list[float]:
        """Bytes and products."""
        output_bytes = 0 if self.grad is not None else math.prod(self.output_shape)
        return [
            self.tensor_bytes() + output_bytes,
            self.effort * self.inputs[0].size * self.outputs,
        ]

    def scratch_allowed(self, deterministic: bool) -> int:
        return 256 * MIB


class Floats(Product):
    grad: np.ndarray

    def __init__(self, sizes: Sizes, precision: str = "", transposed: bool = False) -> None:
        rows, depth, outputs = sizes
        dtype, self.tf32, self.tolerance, self.effort = PRECISIONS[precision]
        self.outputs = outputs
        kernel = normal(1, (outputs, depth) if transposed else (depth, outputs), dtype, depth**-0.5)
        self.inputs = [normal(0, (rows, depth), dtype), kernel, normal(2, (outputs,), dtype)]
        self.grad, self.transposed = normal(3, (rows, outputs), dtype), transposed

    def call(self, *inputs: Any) -> Any:
        import diffops

        return diffops.inner_product(*inputs, transpose_kernel=self.transposed, activation="relu")

    def run_kernels(self, timer: KernelTimer) -> list[np.ndarray]:
        inputs, kernel, bias = self.inputs
        run = partial(
            timer.run,
            attributes=f"transpose_kernel={self.transposed:d};activation=relu;sum_bias=0;",
        )
        [output] = run("Diffops>InnerProduct", self.inputs, [self.grad])
        grad, to_bias = run("Diffops>BiasActivationGrad", [output, self.grad], [output, bias])
        [to_inputs] = run("Diffops>InnerProductInputGrad", [inputs, kernel, grad], [inputs])
        to_kernel, _ = run(
            "Diffops>InnerProductKernelGrad", [inputs, kernel, grad], [kernel, bias[:0]]
        )
        return [output, to_inputs, to_kernel, to_bias]

    def check(self, results: Sequence[np.ndarray]) -> None:
        (inputs, kernel, bias), (output, to_inputs, to_kernel, to_bias) = self.inputs, results
        kernel, to_kernel = (x.T if self.transposed else x for x in (kernel, to_kernel))
        last = slice(-CHECKED, None)
        expected = reference.inner_product(inputs[last], kernel, bias, activation="relu")
        require_close("output", output[last], expected, self.tolerance)
        # Rounding tips a few sums across zero, so relu's slope is read from the output.
        grad = self.grad[last] * (output[last] > 0)
        expected = reference.inner_product(inputs[last], kernel, grad=grad)[1]
        require_close("inputs", to_inputs[last], expected, self.tolerance)
        grad = self.grad[:, last] * (output[:, last] > 0)
        expected = reference.inner_product(inputs, kernel[:, last], bias[last], grad=grad)
        require_close("kernel", to_kernel[:, last], expected[2], self.tolerance)
        require_close("bias", to_bias[last], expected[3], self.tolerance)

    def tensorflow_peers(self) -> Peers:
        import keras

        inputs, _, bias = self.inputs
        layer = keras.layers.Dense(len(bias), "relu", dtype=inputs.dtype.name)
        layer.build(inputs.shape)

        def dense(inputs: Any, kernel: Any, bias: Any) -> Any:
            kernel = keras.ops.transpose(kernel) if self.transposed else kernel
            return layer.stateless_call([kernel, bias], [], inputs)[0]

        return {"Dense": (dense, False), "Dense, XLA": (dense, True)}


class Bytes(Product):
    """int8 to the int32 sum alone, or to int8 through scales, a bias and relu."""

    grad = None

    def __init__(self, sizes: Sizes, output_dtype: str = "int8", transposed: bool = False) -> None:
        rows, depth, outputs = sizes
        self.outputs = outputs
        rng = np.random.default_rng(0)
        shapes = (rows, depth), (outputs, depth) if transposed else (depth, outputs)
        self.inputs = [rng.integers(-128, 128, shape, np.int8) for shape in shapes]
        self.options: dict[str, Any] = {
            "input_scale": 1.0,
            "kernel_scale": 1.0,
            "output_scale": 1.0,
        }
        if output_dtype == "int8":
            self.inputs.append(normal(2, (outputs,), np.float32))
            kernel_scale = rng.uniform(0.005, 0.01, outputs).astype(np.float32) / depth**0.5
            self.options = {
                "input_scale": 0.02,
                "kernel_scale": kernel_scale,
                "output_scale": 0.03,
                "activation": "relu",
            }
        self.options |= {"output_dtype": output_dtype, "transpose_kernel": transposed}

    def call(self, *inputs: Any) -> Any:
        import diffops

        return diffops.quantized_inner_product(*inputs, **self.options)

    def run_kernels(self, timer: KernelTimer) -> list[np.ndarray]:
        options = self.options
        scales = [
            np.asarray(options[f"{of}_scale"], np.float32) for of in ("input", "kernel", "output")
        ]
        inputs = [*self.inputs[:2], *scales, *[np.zeros((), np.int64)] * 3, *self.inputs[2:]]
        attributes = (
            f"transpose_kernel={options['transpose_kernel']:d};largest_product=16384;"
            f"activation={options.get('activation', 'linear')};"
        )
        output = np.empty(self.output_shape, options["output_dtype"])
        return timer.run("Diffops>QuantizedInnerProduct", inputs, [output], attributes)

    def check(self, results: Sequence[np.ndarray]) -> None:
        inputs, *weights = self.inputs
        expected = reference.quantized_inner_product(inputs[-CHECKED:], *weights, **self.options)
        np.testing.assert_array_equal(results[0][-CHECKED:], expected)

    def tensorflow_peers(self) -> Peers:
        import tensorflow as tf

        options = self.options

        def plain(inputs: Any, kernel: Any, bias: Any) -> Any:
            """In float32, since outside XLA TensorFlow multiplies int8 only slowly on the host."""
            operands = tf.cast(inputs, tf.float32), tf.cast(kernel, tf.float32)
            sums = tf.matmul(*operands, transpose_b=options["transpose_kernel"])
            real = tf.nn.relu(sums * (options["input_scale"] * options["kernel_scale"]) + bias)
            return tf.cast(tf.minimum(tf.round(real / options["output_scale"]), 127), tf.int8)

        return {"plain ops": (plain, False)} if options["output_dtype"] == "int8" else {}


class QuantizedLayer(Product):
    """The layer in int8, from float32 to float32."""

    forward_ops = 2
    grad = None

    def __init__(self, sizes: Sizes) -> None:
        inputs, *self.weights = Floats(sizes).inputs
        self.inputs, self.outputs = [inputs], sizes[2]

    @cached_property
    def layer(self) -> Any:
        import tensorflow as tf

        import diffops

        with tf.init_scope():
            return self.quantized(diffops.layers.InnerProduct)

    def quantized(self, kind: Any) -> Any:
        layer = kind(len(self.weights[1]), "relu")
        layer.build(self.inputs[0].shape)
        layer.set_weights(self.weights)
        layer.quantize("int8")
        return layer

    def call(self, *inputs: Any) -> Any:
        return self.layer(*inputs)

    def run_kernels(self, timer: KernelTimer) -> list[np.ndarray]:
        [inputs], (kernel, bias) = self.inputs, self.weights
        like = [np.empty(inputs.shape, np.int8), inputs[:, 0], zero := np.zeros((), np.int64)]
        values, scales, _ = timer.run(
            "Diffops>QuantizeRows", [inputs, np.zeros(2, np.float32)], like
        )
        steps = np.abs(kernel).max(0) / 127
        operands = [
            values,
            np.rint(kernel / steps).astype(np.int8),
            scales,
            steps,
            np.ones((), np.float32),
            zero,
            zero,
            zero,
            bias,
        ]
        output = np.empty(self.output_shape, np.float32)
        attributes = "transpose_kernel=0;largest_product=16384;activation=relu;"
        return timer.run("Diffops>QuantizedInnerProduct", operands, [output], attributes)

    def check(self, results: Sequence[np.ndarray]) -> None:
        expected = reference.inner_product(
            self.inputs[0][-CHECKED:], *self.weights, activation="relu"
        )
        require_close("output", results[0][-CHECKED:], expected, 0.02)

    def tensorflow_peers(self) -> Peers:
        import keras

        dense = self.quantized(keras.layers.Dense)
        return {"Dense": (dense, False), "Dense, XLA": (dense, True)}


def _row(kind: Callable[..., Case], name: str, options: Sequence[Any], on_gpu: bool) -> Case:
    rows, depth, outputs = workloads.INNER_PRODUCT[name]
    return kind((rows if on_gpu else min(rows, 4096), depth, outputs), *options)


ORIENTATIONS = {"": False, "-transposed": True}
CASES: dict[str, Callable[[bool], Case]] = {
    **{
        name + precision + suffix: partial(_row, Floats, name, (precision, transposed))
        for suffix, transposed in ORIENTATIONS.items()
        for name in workloads.INNER_PRODUCT
        for precision in PRECISIONS
    },
    **{
        f"{name}-{dtype}{suffix}": partial(_row, Bytes, name, (dtype, transposed))
        for suffix, transposed in ORIENTATIONS.items()
        for name in workloads.INNER_PRODUCT
        for dtype in ("int32", "int8")
    },
    **{
        f"{name}-quantized": partial(_row, QuantizedLayer, name, ())
        for name in workloads.INNER_PRODUCT
    },
}

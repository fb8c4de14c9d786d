"""Helpers for every op's tests."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from diffops._library import BUILD_INFO
from tests import torch_calls

ROOT = Path(__file__).resolve().parent.parent
# For assert_close. Those of half precision are one rounding of the result.
TOLERANCES = {"float64": 1e-11, "float32": 2e-5, "float16": 2.0**-10, "bfloat16": 2.0**-7}
# Two operands of 11 bits each, and then for the gradients an activation's slope from such a sum.
TF32_TOLERANCE = 2.0**-9


@dataclass
class Runner:
    """Calls functions on NumPy arrays eagerly, in a graph of unknown sizes, or under XLA."""

    device: str
    mode: str

    def compile(self, function, arrays):
        if self.mode == "eager":
            return function
        signature = [tf.TensorSpec([None] * np.ndim(x), tf.as_dtype(x.dtype)) for x in arrays]
        return tf.function(
            lambda *tensors: function(*tensors),
            input_signature=signature,
            jit_compile=self.mode == "xla",
            autograph=False,
        )

    def __call__(self, function, *arrays, **options):
        tensors = [tf.convert_to_tensor(x) for x in arrays]
        results = self.compile(lambda *x: function(*x, **options), tensors)(*tensors)
        for result in tf.nest.flatten(results):
            if result.dtype.is_floating:
                assert self.device.upper() in result.device
        return tf.nest.map_structure(lambda x: x.numpy(), results)

    def with_gradients(self, function, *arrays, grad, **options):
        """Returns the output, then the gradient to each floating-point array."""

        def both(grad, *tensors):
            floats = [x for x in tensors if x.dtype.is_floating]
            with tf.GradientTape() as tape:
                tape.watch(floats)
                output = function(*tensors, **options)
            return [output, *tape.gradient(output, floats, tf.cast(grad, output.dtype))]

        return self(both, grad, *arrays)

    def check_gradients(self, function, *arrays, atol=1e-7):
        """Compares the Jacobians to float64 `arrays` with finite differences."""
        tensors = [tf.convert_to_tensor(x, tf.float64) for x in arrays]
        found = tf.test.compute_gradient(self.compile(function, tensors), tensors, delta=1e-6)
        for analytic, numeric in zip(*found, strict=True):
            assert np.abs(numeric).max() > 1e-3
            np.testing.assert_allclose(analytic, numeric, rtol=0, atol=atol)


def run_in_session(device, function, arrays, known):
    """Feeds placeholders in a TensorFlow 1 graph. Their shapes, and the results', are `known`."""
    with tf.Graph().as_default(), tf.device(device), tf.compat.v1.Session() as session:
        inputs = [tf.compat.v1.placeholder(x.dtype, x.shape if known else None) for x in arrays]
        results = function(*inputs)
        found = session.run(results, dict(zip(inputs, arrays, strict=True)))
    for result, array in zip(tf.nest.flatten(results), tf.nest.flatten(found), strict=True):
        assert not known or result.shape == array.shape
    return found


def gradients_of(function):
    """Returns a function that gives the gradients of a weighted sum of `function`'s output, joined.

    Its own gradients are second derivatives of `function`.
    """

    def gradients(*tensors):
        with tf.GradientTape() as tape:
            tape.watch(tensors)
            output = tf.reshape(function(*tensors), [-1])
            total = tf.reduce_sum(tf.sin(output + tf.cast(tf.range(tf.size(output)), output.dtype)))
        return tf.concat([tf.reshape(x, [-1]) for x in tape.gradient(total, tensors)], 0)

    return gradients


def assert_close(actual, expected, tolerance, terms=0):
    """The tolerance is relative to the largest expected magnitude, so zeros must be exact.

    Where a few sums may cancel by chance, `terms` is the size of what they add, and counts too.
    """
    assert actual.shape == expected.shape
    scale = max(float(np.abs(expected).max(initial=0)), terms)
    np.testing.assert_allclose(
        np.float64(actual), expected, rtol=0, atol=tolerance * scale, equal_nan=False
    )


def has_tensor_cores(device):
    """Whether the card and the build have sm_80's products, and with them TF32."""
    if device != "gpu":
        return False
    details = tf.config.experimental.get_device_details(tf.config.list_physical_devices("GPU")[0])
    built = max(int(arch.rstrip("af")) for arch in BUILD_INFO["cuda_archs"])
    return details["compute_capability"] >= (8, 0) and built >= 80


def ops_of(function, inputs):
    """The types of the ops in a new trace."""
    traced = tf.function(lambda x: function(x)).get_concrete_function(
        tf.nest.map_structure(tf.constant, inputs)
    )
    graph = traced.graph.as_graph_def()
    nodes = [*graph.node, *(node for inner in graph.library.function for node in inner.node_def)]
    return {node.op for node in nodes}


def distance(actual, expected):
    """The length of the error, over that of what was expected."""
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def gradient_at(function, at):
    """Of the sum of the function's output, at a float32 value."""
    at = tf.constant(at, tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(at)
        output = function(at)
    return tf.convert_to_tensor(tape.gradient(output, at)).numpy()


def assert_all_close(actual, expected, tolerance, terms=0):
    for one, other in zip(actual, expected, strict=True):
        assert_close(one, other, tolerance, terms)


def refused(message):
    return pytest.raises((ValueError, tf.errors.InvalidArgumentError), match=message)


def run_python(*arguments, cwd=ROOT, check=True, **environment):
    """Runs a new interpreter."""
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert result.returncode == 0 or not check, result.stdout + result.stderr
    return result


_RELOAD = """
import diffops, keras, numpy as np, tensorflow as tf
expected, *inputs = np.load("data.npz").values()
tf.config.experimental.enable_tensor_float_32_execution(False)
exported = tf.saved_model.load("exported")
for model in keras.models.load_model("model.keras"), exported.serve:
    np.testing.assert_allclose(model(inputs), expected, atol=1e-5)
"""


def assert_learns(model, x, y, *, rate, share=0.2, jit_compile=True, **options):
    """Under `model.fit`, the loss falls to that share of the first epoch's."""
    model.compile(keras.optimizers.Adam(rate), "mse", jit_compile=jit_compile)
    losses = model.fit(x, y, verbose=0, **options).history["loss"]
    assert model.jit_compile == jit_compile and losses[-1] < share * losses[0]


def assert_trains_alike(theirs, ours, x, y):
    """From the same weights, two models reach the same weights."""
    ours.set_weights(theirs.get_weights())
    for model in theirs, ours:
        model.compile(keras.optimizers.SGD(0.1), "mse")
        model.fit(x, y, batch_size=4, shuffle=False, verbose=0)
    assert_all_close(ours.get_weights(), theirs.get_weights(), TOLERANCES["float32"])


def assert_reloads(model, inputs, folder):
    """A new process gets the same output from the model's .keras file and its SavedModel."""
    np.savez(folder / "data.npz", model(inputs), *inputs)
    model.save(folder / "model.keras")
    model.export(folder / "exported", verbose=False)
    run_python("-c", _RELOAD, cwd=folder)


def golden(name):
    with np.load(ROOT / "tests/data" / f"{name}.npz") as data:
        return dict(data)


def assert_matches_torch(runner, function, name):
    """With its gradients, on one of the calls of tests/torch_calls.py."""
    *arrays, grad = torch_calls.arrays_of(name)
    found = runner.with_gradients(function, *arrays, grad=grad)
    expected = np.split(golden("torch_sampling")[name], np.cumsum([x.size for x in found[:-1]]))
    assert_all_close(list(map(np.ravel, found)), expected, 1e-5)


def torch_weights(data, prefix=""):
    return {prefix + name[2:]: value for name, value in data.items() if name.startswith("w.")}


def randomise(layer, rng, scale=0.3):
    layer.set_weights([scale * rng.standard_normal(weight.shape) for weight in layer.weights])


def check_layer_gradients(run, layer, *inputs, order=1, **options):
    """To the inputs and to every weight."""
    arrays = [*inputs, *layer.get_weights()]

    def function(*tensors):
        tensors = list(map(tf.ensure_shape, tensors, (array.shape for array in arrays)))
        with keras.StatelessScope(list(zip(layer.weights, tensors[len(inputs) :], strict=True))):
            return layer(*tensors[: len(inputs)], **options)

    run.check_gradients(gradients_of(function) if order == 2 else function, *arrays)

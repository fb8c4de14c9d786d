"""Wall time through tf.function."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from benchmarks.case import Case

Step = Callable[[], Any]


def steps(case: Case, function: Callable[..., Any], jit_compile: bool) -> list[Step]:
    """Returns the forward pass and, if there is one, that with the backward pass."""
    tf.config.experimental.enable_tensor_float_32_execution(case.tf32)
    inputs = [tf.identity(x) for x in case.inputs]
    forward = tf.function(lambda *inputs: [function(*inputs)], jit_compile=jit_compile)
    if case.grad is None:
        return [lambda: forward(*inputs)]

    def both(inputs: list[tf.Tensor], grad: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            output = function(*inputs)
        return [output, *map(tf.convert_to_tensor, tape.gradient(output, inputs, grad))]

    grad, backward = tf.identity(case.grad), tf.function(both, jit_compile=jit_compile)
    return [lambda: forward(*inputs), lambda: backward(inputs, grad)]


def milliseconds(timed: Mapping[Any, Step], on_gpu: bool) -> dict[Any, float]:
    """The median time of each step. They take turns, so that noise falls on all alike."""
    rounds, calls = (3, 10) if on_gpu else (7, 1)
    times: dict[Any, list[float]] = {name: [] for name in timed}
    for _ in range(rounds + 1):
        for name, step in timed.items():
            start = time.perf_counter()
            for _ in range(calls):
                step()
            if on_gpu:
                tf.test.experimental.sync_devices()
            times[name].append(1000 * (time.perf_counter() - start) / calls)
    return {name: statistics.median(values[1:]) for name, values in times.items()}

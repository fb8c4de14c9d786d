"""Wall time through TensorFlow."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from time import perf_counter
from typing import Any

import tensorflow as tf

from benchmarks.case import Case

Step = Callable[[], Any]


class Uploaded:
    """A case whose tensors are on the device."""

    def __init__(self, case: Case) -> None:
        tf.config.experimental.enable_tensor_float_32_execution(case.tf32)
        self.inputs = [tf.identity(x) for x in case.inputs]
        self.grad = None if case.grad is None else tf.identity(case.grad)

    def passes(self, function: Callable[..., Any], jit_compile: bool | None = False) -> list[Step]:
        """Returns the forward pass and, if there is one, that with the backward pass.

        Each gives a list of results. They run eagerly if `jit_compile` is None.
        """

        def forward(inputs: list[tf.Tensor]) -> list[tf.Tensor]:
            return [function(*inputs)]

        def both(inputs: list[tf.Tensor], grad: tf.Tensor) -> list[tf.Tensor]:
            with tf.GradientTape() as tape:
                tape.watch(inputs)
                output = function(*inputs)
            return [output, *map(tf.convert_to_tensor, tape.gradient(output, inputs, grad))]

        functions: list[Callable[..., Any]] = [forward, both]
        first, second = (
            step
            if jit_compile is None
            else tf.function(step, jit_compile=jit_compile, autograph=False)
            for step in functions
        )
        steps = [lambda: first(self.inputs), lambda: second(self.inputs, self.grad)]
        return steps[: 1 if self.grad is None else 2]


def milliseconds(
    contenders: Mapping[str, Sequence[Step]],
    on_gpu: bool,
    rounds: int = 7,
    round_seconds: float = 0.02,
    step_seconds: float = 1.0,
) -> dict[str, list[float]]:
    """The median time of one call of each step of each contender, after a call to warm up.

    Steps take turns, so that noise falls on all alike. A round queues calls for about
    `round_seconds` before it waits for the device. A step stops once it has had `step_seconds`.
    """

    def seconds(step: Step, calls: int) -> float:
        start = perf_counter()
        for _ in range(calls):
            step()
        if on_gpu:
            tf.test.experimental.sync_devices()
        return (perf_counter() - start) / calls

    steps = [step for passes in contenders.values() for step in passes]
    times: dict[Step, list[float]] = {}
    calls = {}
    for step in steps:
        seconds(step, 1)
        probe = seconds(step, 1)
        calls[step] = math.ceil(round_seconds / probe)
        times[step] = [probe] if calls[step] == 1 else []
    for _ in range(rounds):
        for step in steps:
            if len(times[step]) < rounds and calls[step] * sum(times[step]) < step_seconds:
                times[step].append(seconds(step, calls[step]))
    return {
        name: [1000 * statistics.median(times[step]) for step in passes]
        for name, passes in contenders.items()
    }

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


class Rounds:
    """Times a step in rounds of about `seconds`, after one call to warm up and one to probe."""

    def __init__(self, step: Step, on_gpu: bool, seconds: float) -> None:
        self.step, self.on_gpu, self.calls = step, on_gpu, 1
        self.next()
        self.probe = self.next()
        self.calls = math.ceil(1000 * seconds / self.probe)

    def next(self) -> float:
        """Queues a round's calls, waits for the device, and returns the milliseconds of one."""
        start = perf_counter()
        for _ in range(self.calls):
            self.step()
        if self.on_gpu:
            tf.test.experimental.sync_devices()
        return 1000 * (perf_counter() - start) / self.calls


def cpu_timer(steps: Sequence[Step]) -> Callable[[], list[float]]:
    """Each call of the result times one round of every step."""
    timers = [Rounds(step, False, 0.1) for step in steps]
    return lambda: [timer.next() for timer in timers]


def milliseconds(
    contenders: Mapping[str, Sequence[Step]],
    on_gpu: bool,
    rounds: int = 7,
    round_seconds: float = 0.02,
    step_seconds: float = 1.0,
) -> dict[str, list[float]]:
    """The median time of one call of each step of each contender.

    Steps take turns, so that noise falls on all alike. A step stops once it has had `step_seconds`.
    """
    timers = {
        name: [Rounds(step, on_gpu, round_seconds) for step in passes]
        for name, passes in contenders.items()
    }
    times = {
        timer: [timer.probe] if timer.calls == 1 else []
        for passes in timers.values()
        for timer in passes
    }
    for _ in range(rounds):
        for timer, found in times.items():
            if len(found) < rounds and timer.calls * sum(found) < 1000 * step_seconds:
                found.append(timer.next())
    return {
        name: [statistics.median(times[timer]) for timer in passes]
        for name, passes in timers.items()
    }

"""Wall time through TensorFlow."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from time import perf_counter
from typing import Any

import tensorflow as tf

from benchmarks.case import Case
from benchmarks.workers import Figures, Machine, describe

Step = Callable[[], Any]
ROUND_SECONDS = 0.02
# The first call of a round waits for the host, as only the first step of a training run does.
JOB_ROUND_SECONDS = 0.25
STEP_SECONDS = 2  # A step that has had this long gets no more rounds.


def start(on_gpu: bool, tf32: bool) -> None:
    tf.config.experimental.enable_tensor_float_32_execution(tf32)
    if on_gpu and not tf.config.get_visible_devices("GPU"):
        raise RuntimeError("TensorFlow finds no GPU.")


def upload(case: Case) -> list[tf.Tensor]:
    return [tf.identity(x) for x in [*case.inputs, case.grad] if x is not None]


def passes(
    case: Case, tensors: list[tf.Tensor], function: Callable[..., Any], xla: bool
) -> list[Step]:
    """The forward pass and, if the case has one, that with backward. Each returns its results."""

    def forward(tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        return [function(*tensors[: len(case.inputs)])]

    def both(tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(inputs := tensors[:-1])
            output = function(*inputs)
        return [output, *map(tf.convert_to_tensor, tape.gradient(output, inputs, tensors[-1]))]

    steps = [forward] if case.grad is None else [forward, both]
    return [partial(tf.function(step, jit_compile=xla, autograph=False), tensors) for step in steps]


def _round(step: Step, calls: int) -> float:
    """Queues the calls, waits for the device, and returns the seconds of one."""
    begin = perf_counter()
    for _ in range(calls):
        step()
    tf.test.experimental.sync_devices()
    return (perf_counter() - begin) / calls


def milliseconds(
    machine: Machine, contenders: Mapping[str, Sequence[Step]], seconds: float = ROUND_SECONDS
) -> Figures:
    """The median time of each pass of each contender. They alternate, to share any noise."""
    figures: Figures = {}
    for name, steps in contenders.items():
        try:
            for step in steps:
                _round(step, 1)  # Traces and compiles.
        except tf.errors.OpError as error:
            figures[name] = describe(error)
    machine.take()
    working = {name: steps for name, steps in contenders.items() if name not in figures}
    probes = {step: _round(step, 1) for steps in working.values() for step in steps}
    times = {step: [probe] * (probe > seconds) for step, probe in probes.items()}
    for _ in range(7):
        for step, found in times.items():
            if sum(found) < STEP_SECONDS:
                found.append(_round(step, math.ceil(seconds / probes[step])))
    for name, steps in working.items():
        figures[name] = [1000 * statistics.median(times[step]) for step in steps]
    return figures

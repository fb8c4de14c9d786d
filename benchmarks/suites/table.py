"""Checks each workload against its reference, then times it beside its peers."""

import os
from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks import antialias, conv1d, inner_product, rasterise, render, sampling, targets
from benchmarks.case import MIB, Case
from benchmarks.jobs import Job, Settings
from benchmarks.kernels import GPU_LOCK
from benchmarks.results import Row
from benchmarks.worker import Worker

METHOD = (
    "Kernels: the median of 5 rounds of 10 queued calls between CUDA events. Wall: through "
    "tf.function, the median of up to 7 rounds (3 on the GPU), taken in turns. "
    "Checked against NumPy models."
)
CASES: dict[str, Callable[[bool], Case]] = {
    **rasterise.CASES,
    **antialias.CASES,
    **render.CASES,
    **sampling.CASES,
    **conv1d.CASES,
    **inner_product.CASES,
}
_EXPECTED: dict[tuple[str, bool], list[np.ndarray]] = {}


def _case(name: str, on_gpu: bool) -> Case:
    """The models are slow, so a row's jobs share their results."""
    case = CASES[name](on_gpu)
    case.expected = _EXPECTED[name, on_gpu] = _EXPECTED.get((name, on_gpu)) or case.expected
    return case


def _kernels(name: str, settings: Settings) -> Row:
    case = _case(name, settings.on_gpu)
    row: Row = {"ms": {}, "mib": {}}
    modes = {"diffops": False} | ({} if case.always_deterministic else {"deterministic": True})
    for label, deterministic in modes.items():
        timer = settings.timer(deterministic=deterministic)
        row["ms"][label], results = case.time_kernels(timer)
        case.check(results)
        row["mib"][label] = timer.scratch_bytes / MIB
        row["mib"][f"{label}, allowed"] = case.scratch_allowed(deterministic) / MIB
    return row


def torch_row(name: str) -> str | None:
    """The name under which PyTorch times this row's peer, if it does."""
    if name in targets.CONV1D or name in targets.INNER_PRODUCT:
        return name.removesuffix("-first").replace("-int8", "-int32")
    return None


def _torch(name: str, worker: Worker) -> Row:
    with GPU_LOCK:
        return worker.ask(name)


def _needed_peer(name: str, on_gpu: bool) -> str | None:
    """The peer whose wall time a target needs, "" if it needs only ours, and None if neither."""
    if not on_gpu:
        return targets.CPU[name].peer if name in targets.CPU else None
    target = targets.GPU.get(name)
    needed = target and (target.wall_peer or not name.endswith("-first"))
    return target.wall_peer if target and needed else None


def _wall(name: str, settings: Settings) -> Row:
    from benchmarks import wall_time

    case = _case(name, settings.on_gpu)
    uploaded = wall_time.Uploaded(case)
    ours = {"diffops": (case.call, False), "diffops, XLA": (case.call, True)}
    functions = {**ours, **case.tensorflow_peers()}
    if settings.brief:
        kept = "diffops", _needed_peer(name, settings.on_gpu)
        functions = {label: functions[label] for label in kept if label in functions}
    contenders = {}
    for label, (function, jit_compile) in functions.items():
        contenders[label] = uploaded.passes(function, jit_compile)
        if label in ours:
            case.check([x.numpy() for x in contenders[label][-1]()])
    if not settings.on_gpu:
        contenders |= {label: [step] for label, step in case.cpu_peers().items()}
    rounds, seconds = (3, 1.0) if settings.on_gpu else (7, 12.0)
    times = wall_time.milliseconds(contenders, settings.on_gpu, rounds, step_seconds=seconds)
    return {"ms": times}


def jobs(settings: Settings) -> list[Job]:
    # Another interpreter has its own packages.
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    torch = Worker([settings.torch_python or "", "-m", "benchmarks.torch_peers"], environment)
    found = []
    for name in CASES:
        if settings.on_gpu and (name in targets.GPU or "texture" in name or not settings.brief):
            found.append(Job("kernels", name, partial(_kernels, name, settings), False))
        if settings.on_gpu and settings.torch_python and torch_row(name) == name:
            found.append(Job("torch", name, partial(_torch, name, torch), False))
        if settings.brief:
            wanted = _needed_peer(name, settings.on_gpu) is not None
        else:
            wanted = settings.on_gpu or "tf32" not in name
        if wanted:
            found.append(Job("wall", name, partial(_wall, name, settings)))
    return found

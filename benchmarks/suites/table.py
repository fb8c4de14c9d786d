"""Checks each workload against its reference, then times it beside its peers."""

from collections.abc import Callable
from functools import partial

from benchmarks import antialias, conv1d, inner_product, rasterise, render, sampling
from benchmarks.case import MIB, Case
from benchmarks.jobs import Job, Settings
from benchmarks.results import Row

METHOD = (
    "Kernels: the median of 5 rounds of 10 queued calls between CUDA events. Wall: through "
    "tf.function, the median of up to 7 rounds, taken in turns. Checked against NumPy models."
)
CASES: dict[str, Callable[[bool], Case]] = {
    **rasterise.CASES,
    **antialias.CASES,
    **render.CASES,
    **sampling.CASES,
    **conv1d.CASES,
    **inner_product.CASES,
}


def _kernels(name: str, settings: Settings) -> Row:
    case = CASES[name](settings.on_gpu)
    row: Row = {"ms": {}, "mib": {}}
    modes = {"diffops": False} | ({} if case.always_deterministic else {"deterministic": True})
    for label, deterministic in modes.items():
        timer = settings.timer(deterministic=deterministic)
        row["ms"][label], results = case.time_kernels(timer)
        case.check(results)
        row["mib"][label] = timer.scratch_bytes / MIB
        row["mib"][f"{label}, allowed"] = case.scratch_allowed(deterministic) / MIB
    return row


def _wall(name: str, settings: Settings) -> Row:
    from benchmarks import wall_time

    case = CASES[name](settings.on_gpu)
    uploaded = wall_time.Uploaded(case)
    ours = {"diffops": (case.call, False), "diffops, XLA": (case.call, True)}
    contenders = {}
    for label, (function, jit_compile) in {**ours, **case.tensorflow_peers()}.items():
        contenders[label] = uploaded.passes(function, jit_compile)
        if label in ours:
            case.check([result.numpy() for result in contenders[label][-1]()])
    if not settings.on_gpu:
        contenders |= {label: [step] for label, step in case.cpu_peers().items()}
    return {"ms": wall_time.milliseconds(contenders, settings.on_gpu)}


def jobs(settings: Settings) -> list[Job]:
    found = []
    for name in CASES:
        if settings.on_gpu:
            found.append(Job("kernels", name, partial(_kernels, name, settings), False))
        if settings.on_gpu or "tf32" not in name:
            found.append(Job("wall", name, partial(_wall, name, settings)))
    return found

"""What a call costs beyond its kernels, and what importing diffops costs."""

import statistics
import subprocess
import sys
from functools import partial

from benchmarks import growth
from benchmarks.case import Case, require_finite
from benchmarks.jobs import Job, Settings
from benchmarks.paired import in_turns
from benchmarks.results import Row

METHOD = (
    "Small: eager calls, in turns with an 8 x 8 tf.matmul. Large: calls queued for 0.1 s before "
    "waiting for the device, the median of 3 rounds, beside kernels in 3 rounds of 60 calls; on "
    "the CPU, the median ratio to eager calls within 15 rounds. Import: the median of 3 new "
    "interpreters."
)
OPS = [name for name in growth.BASES if name != "stages"]  # That one is several calls.
_IMPORT = """
import time, tensorflow, keras
start = time.perf_counter()
import diffops
print(1000 * (time.perf_counter() - start))
"""


def _small(name: str, settings: Settings) -> Row:
    from benchmarks import small_calls, wall_time

    contenders = {"diffops": [small_calls.calls()[name]], "tf.matmul": [small_calls.matmul()]}
    return {"ms": wall_time.milliseconds(contenders, settings.on_gpu, round_seconds=0.04)}


def _floor(settings: Settings) -> Row:
    from benchmarks import small_calls, wall_time

    contenders = {"tf.function": [small_calls.matmul(False)], "XLA": [small_calls.matmul(True)]}
    return {"ms": wall_time.milliseconds(contenders, settings.on_gpu, round_seconds=0.04)}


def _large_case(name: str, on_gpu: bool) -> Case:
    """On the GPU the forward pass takes over 1 ms, to outlast a slow host's share of a call."""
    times = {"antialias": 2, "conv1d": 10, "inner_product": 10, "attention": 10, "int8": 16}
    return growth.grown(name, on_gpu, times.get(name, 24) if on_gpu else 2)


def _large_kernels(name: str, settings: Settings) -> Row:
    # A GPU's clock falls under a long load, so this runs about as long as the wall times do.
    timer = settings.timer(repeats=180, round_calls=60)
    times, results = _large_case(name, settings.on_gpu).time_kernels(timer)
    require_finite(results)
    return {"ms": {"diffops": times}}


def _large_wall(name: str, settings: Settings) -> Row:
    from benchmarks import wall_time

    case = _large_case(name, settings.on_gpu)
    uploaded = wall_time.Uploaded(case)
    compiled = {"tf.function": uploaded.passes(case.call), "XLA": uploaded.passes(case.call, True)}
    if settings.on_gpu:
        return {"ms": wall_time.milliseconds(compiled, True, 3, 0.1, 4)}
    contenders = {"eager": uploaded.passes(case.call, None), **compiled}
    return {"ms": in_turns({label: wall_time.cpu_timer(x) for label, x in contenders.items()})}


def _import() -> Row:
    command = [sys.executable, "-c", _IMPORT]
    times = [float(subprocess.check_output(command, text=True).split()[-1]) for _ in range(3)]
    return {"ms": {"diffops": [statistics.median(times)]}}


def jobs(settings: Settings) -> list[Job]:
    found = [Job("small", f"small/{name}", partial(_small, name, settings)) for name in OPS]
    found.append(Job("floor", "floor", partial(_floor, settings)))
    for name in OPS:
        row = f"large/{name}"
        if settings.on_gpu:
            found.append(Job("large-kernels", row, partial(_large_kernels, name, settings), False))
        found.append(Job("large-wall", row, partial(_large_wall, name, settings)))
    return found if settings.on_gpu else [*found, Job("import", "import", _import)]

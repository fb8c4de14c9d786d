"""How time falls with more cores, and how time and memory grow with the size."""

import os
import sys
from functools import partial

from benchmarks import growth, machine
from benchmarks.case import MIB, require_finite
from benchmarks.jobs import Job, Settings
from benchmarks.paired import in_turns
from benchmarks.results import Row
from benchmarks.worker import Worker

METHOD = (
    "GPU: kernel time in 3 rounds of 200 or 20 calls, and the largest sum of one op's inputs, "
    "outputs and scratch. CPU: wall time through tf.function in processes pinned to cores, one "
    "op at a time and keeping freed memory (the median ratio within 15 rounds or more), and the "
    "inputs plus the peak growth of the resident set."
)
SIZES = (1, 10)
# A virtual machine's host may take back the pages that a worker frees before it waits for its turn.
# Fetching them again can outlast the kernels, so a worker that is timed keeps its memory.
KEEPS_MEMORY = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**40),
}


def _kernels(name: str, settings: Settings) -> Row:
    row: Row = {"ms": {}, "mib": {}}
    for times in SIZES:
        calls = 200 // times  # So that both sizes load the GPU for as long.
        timer = settings.timer(repeats=3 * calls, round_calls=calls)
        row["ms"][f"x{times}"], results = growth.grown(name, True, times).time_kernels(timer)
        require_finite(results)
        row["mib"][f"x{times}"] = timer.peak_bytes / MIB
    return row


def _pinned(cores: list[int], **environment: str) -> Worker:
    command = [sys.executable, "-m", "benchmarks.pinned", *map(str, cores)]
    return Worker(command, {**os.environ, **environment})


def _time(worker: Worker, name: str, times: int) -> list[float]:
    return list(worker.ask(f"time {name} {times}")["ms"])


def _cores(name: str, times: int, workers: dict[int, Worker]) -> Row:
    timers = {str(count): partial(_time, worker, name, times) for count, worker in workers.items()}
    return {"ms": in_turns(timers, seconds=40)}


def _sizes(name: str, timer: Worker, meter: Worker) -> Row:
    return {
        "ms": in_turns({f"x{times}": partial(_time, timer, name, times) for times in SIZES}),
        "mib": {f"x{times}": meter.ask(f"memory {name} {times}")["mib"] for times in SIZES},
    }


def jobs(settings: Settings) -> list[Job]:
    if settings.on_gpu:
        return [
            Job("sizes", name, partial(_kernels, name, settings), False) for name in growth.NAMES
        ]
    cores = machine.cores()
    counts = sorted({1, min(2, len(cores)), len(cores)})
    workers = {count: _pinned(cores[:count], **KEEPS_MEMORY) for count in counts}
    # With these, freed tensors go back to the system at once.
    meter = _pinned(cores, TF_ENABLE_ONEDNN_OPTS="0", MALLOC_MMAP_THRESHOLD_="65536")
    return [
        *(
            Job("cores", name + f"/x{times}" * (times > 1), partial(_cores, name, times, workers))
            for name in growth.BASES
            for times in SIZES
        ),
        *(
            Job("sizes", name, partial(_sizes, name, workers[len(cores)], meter))
            for name in growth.NAMES
        ),
    ]

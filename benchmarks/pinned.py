"""The worker of the suite `scaling`. Its arguments are the cores that it may use.

It answers `time NAME SIZE`, with one round of each pass, and `memory NAME SIZE`.
"""

import functools
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.results import Row
from benchmarks.worker import serve


def _status_mib(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) / 1024


def _passes(name: str, size: int) -> tuple[list[Any], int]:
    """The steps, and the bytes of their inputs."""
    from benchmarks import growth, wall_time

    case = growth.grown(name, False, size)
    return wall_time.Uploaded(case).passes(case.call), case.tensor_bytes()


def _peak_mib(name: str, size: int) -> float:
    steps, input_bytes = _passes(name, size)
    steps[-1]()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = _status_mib("VmRSS")
    steps[-1]()
    return _status_mib("VmHWM") - before + input_bytes / 2**20


@functools.lru_cache(2)
def _timer(name: str, size: int) -> Callable[[], list[float]]:
    from benchmarks import wall_time

    return wall_time.cpu_timer(_passes(name, size)[0])


def _answer(question: str) -> Row:
    kind, name, size = question.split()
    if kind == "time":
        return {"ms": _timer(name, int(size))()}
    return {"mib": _peak_mib(name, int(size))}


if __name__ == "__main__":
    # Before any library counts the cores or starts a thread.
    os.sched_setaffinity(0, map(int, sys.argv[1:]))
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    # One op at a time, as a backward pass follows its forward pass. So only kernels share out work.
    os.environ["TF_NUM_INTEROP_THREADS"] = "1"
    serve(_answer)

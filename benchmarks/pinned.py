"""The worker of the suite `scaling`. Its arguments are the cores that it may use.

It answers `time NAME SIZE`, with one round of each pass, and `memory NAME SIZE`.
"""

import functools
import os
import re
import sys
from pathlib import Path
from time import perf_counter
from typing import Any

from benchmarks.results import Row
from benchmarks.worker import serve


def _status_mib(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) / 1024


def _peak_mib(step: Any, input_bytes: int) -> float:
    step()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = _status_mib("VmRSS")
    step()
    return _status_mib("VmHWM") - before + input_bytes / 2**20


@functools.lru_cache(2)
def _warm(name: str, size: int) -> tuple[list[Any], int]:
    """The passes, each called once, and the bytes of their inputs."""
    from benchmarks import growth, wall_time

    case = growth.grown(name, False, size)
    steps = wall_time.Uploaded(case).passes(case.call)
    for step in steps:
        step()
    return steps, case.tensor_bytes()


def _milliseconds(step: Any) -> float:
    start, calls = perf_counter(), 0
    while (seconds := perf_counter() - start) < 0.1:
        step()
        calls += 1
    return 1000 * seconds / calls


def _answer(question: str) -> Row:
    kind, name, size = question.split()
    steps, input_bytes = _warm(name, int(size))
    if kind == "time":
        return {"ms": [_milliseconds(step) for step in steps]}
    return {"mib": _peak_mib(steps[-1], input_bytes)}


if __name__ == "__main__":
    # Before any library counts the cores or starts a thread.
    os.sched_setaffinity(0, map(int, sys.argv[1:]))
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    serve(_answer)

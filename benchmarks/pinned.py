"""The worker of the suite `scaling`. Its arguments are the cores that it may use.

It answers `time NAME SIZE..` and `memory NAME SIZE..` for each size.
"""

import os
import re
import sys
from pathlib import Path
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


def _answer(question: str) -> Row:
    from benchmarks import growth, wall_time

    kind, name, *sizes = question.split()
    cases = {size: growth.grown(name, False, int(size)) for size in sizes}
    steps = {size: wall_time.Uploaded(case).passes(case.call) for size, case in cases.items()}
    if kind == "time":
        return wall_time.milliseconds(steps, False, rounds=5, step_seconds=0.4)
    return {size: _peak_mib(steps[size][-1], case.tensor_bytes()) for size, case in cases.items()}


if __name__ == "__main__":
    # Before any library counts the cores or starts a thread.
    os.sched_setaffinity(0, map(int, sys.argv[1:]))
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    serve(_answer)

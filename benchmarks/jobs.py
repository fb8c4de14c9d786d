"""A suite is a list of jobs, each of which measures one row. This runs them."""

import fnmatch
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.kernels import KernelTimer
from benchmarks.markdown import passes
from benchmarks.results import Results, Row


@dataclass
class Settings:
    on_gpu: bool
    timer: Callable[..., KernelTimer]  # Takes the fields of a KernelTimer, but for its library.
    brief: bool = False
    torch_python: Path | None = None


@dataclass
class Job:
    section: str
    row: str
    measure: Callable[[], Row]
    uses_tensorflow: bool = True

    def matches(self, pattern: str) -> bool:
        """A row named `group/member` also answers to its group."""
        return any(fnmatch.fnmatch(name, pattern) for name in (self.row, self.row.split("/")[0]))


def _words(row: Row) -> str:
    times = [f"{name} {passes(times)}" for name, times in row.get("ms", {}).items()]
    memory = [f"{name} {size:.1f} MiB" for name, size in row.get("mib", {}).items()]
    failure = f"FAILED, {row['error']}" if "error" in row else ""
    return "; ".join(filter(None, [row.get("shape"), *times, *memory, failure]))


def run(jobs: Sequence[Job], results: Results, folder: Path) -> list[Job]:
    """Adds the rows to the one run in `results`, saves after each, and returns those that fail."""
    [start] = results.runs
    failed = []
    # TensorFlow comes last, since it keeps the memory that it takes.
    for job in sorted(jobs, key=lambda job: job.uses_tensorflow):
        began = time.perf_counter()
        try:
            row = job.measure()
        except Exception as error:
            row = {"error": f"{type(error).__name__}: {' '.join(str(error).split())[-300:]}"}
            failed.append(job)
        results.sections.setdefault(job.section, {})[job.row] = {"run": start, **row}
        results.save(folder)
        seconds = time.perf_counter() - began
        print(f"{job.section} {job.row}: {_words(row)} [{seconds:.1f} s]", flush=True)
    return failed

"""A suite is a list of jobs, each of which measures one row. This runs them."""

import fnmatch
import itertools
import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from benchmarks import machine
from benchmarks.kernels import KernelTimer
from benchmarks.markdown import passes
from benchmarks.results import Results, Row


@dataclass
class Settings:
    on_gpu: bool
    timer: Callable[..., KernelTimer]  # Takes the fields of a KernelTimer, but for its library.
    brief: bool = False
    torch_python: str | None = None


@dataclass
class Job:
    section: str
    row: str
    measure: Callable[[], Row]
    uses_tensorflow: bool = True

    def matches(self, pattern: str) -> bool:
        """A job also answers to its section, and a row named `group/member` to its group."""
        names = self.row, self.row.split("/")[0]
        return pattern == self.section or any(fnmatch.fnmatch(name, pattern) for name in names)


def _words(row: Row) -> str:
    times = [f"{name} {passes(times)}" for name, times in row.get("ms", {}).items()]
    memory = [f"{name} {size:.1f} MiB" for name, size in row.get("mib", {}).items()]
    failure = f"FAILED, {row['error']}" if "error" in row else ""
    return "; ".join(filter(None, [row.get("shape"), *times, *memory, failure]))


def _attempt(job: Job) -> tuple[Job, Row, float]:
    start = time.perf_counter()
    try:
        row = job.measure()
    except Exception as error:
        # The message is stored and published, so without its traceback and folders.
        message = re.sub(r'File ".*", line .*|(?<!\w)/(\S+/)+', "", str(error))
        row = {"error": f"{type(error).__name__}: {' '.join(message.split())[-300:]}"}
    return job, row, time.perf_counter() - start


def run(jobs: Sequence[Job], results: Results, folder: Path) -> list[Job]:
    """Adds the rows to the one run in `results`, saves after each, and returns those that fail.

    Jobs without TensorFlow come first, since it keeps the memory that it takes. They are timed on
    the GPU, one at a time, so several may make their inputs and check their results at once.
    """
    [start] = results.runs
    failed = []
    pool = ThreadPoolExecutor(min(max(len(machine.cores()) // 4, 1), 4))
    try:
        for job, row, seconds in itertools.chain(
            pool.map(_attempt, [job for job in jobs if not job.uses_tensorflow]),
            map(_attempt, [job for job in jobs if job.uses_tensorflow]),
        ):
            failed += [job] * ("error" in row)
            results.sections.setdefault(job.section, {})[job.row] = {"run": start, **row}
            results.save(folder)
            print(f"{job.section} {job.row}: {_words(row)} [{seconds:.1f} s]", flush=True)
    finally:
        pool.shutdown(cancel_futures=True)
    return failed

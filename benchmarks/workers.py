"""Runs each job in a forked process, so that a crash or a slow peer costs only its own figure.

The jobs of a wave prepare side by side. Then each in turn has the machine to itself to be timed.
"""

import fcntl
import multiprocessing
import signal
import tempfile
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import IO, Any, NamedTuple

# By contender: the milliseconds of each pass, or why it failed. "work" describes the row.
Figures = dict[str, Any]


class Machine(NamedTuple):
    """A lock that a job shares while it prepares, and holds alone while it is timed."""

    file: IO[str]

    def share(self) -> None:
        """Only a later job of a series starts without its share."""
        fcntl.flock(self.file, fcntl.LOCK_SH)

    def take(self) -> None:
        fcntl.flock(self.file, fcntl.LOCK_EX)

    def release(self) -> None:
        fcntl.flock(self.file, fcntl.LOCK_UN)


class Job(NamedTuple):
    row: str
    contender: str  # Which of the row's figures fails if the job does.
    measure: Callable[[Machine], Figures]
    series: str = ""  # A contender's jobs of one series share a process, where its start is slow.


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[-200:]}"


def _work(jobs: Sequence[Job], machine: Machine, limit: int, pipe: Connection) -> None:
    for job in jobs:
        signal.alarm(limit)
        if job is not jobs[0]:
            machine.release()
        try:
            pipe.send(job.measure(machine))
        except Exception as error:
            pipe.send({job.contender: describe(error)})


def run(jobs: Sequence[Job], at_once: int, limit: int) -> Iterator[tuple[Job, Figures]]:
    """A job that has not ended after `limit` seconds fails, with the rest of its series."""
    context = multiprocessing.get_context("fork")
    series: dict[object, list[Job]] = {}
    for index, job in enumerate(jobs):
        series.setdefault((job.series, job.contender) if job.series else index, []).append(job)
    queue = sorted(series.values(), key=len)
    for first in range(0, len(queue), at_once):
        started = []
        with tempfile.NamedTemporaryFile() as lock:
            for own in queue[first : first + at_once]:
                ours, theirs = context.Pipe(duplex=False)
                with open(lock.name) as file, theirs:
                    machine = Machine(file)
                    machine.share()
                    process = context.Process(target=_work, args=(own, machine, limit, theirs))
                    process.start()
                started.append((own, ours, process))
        for own, pipe, process in started:
            process.join()
            late = process.exitcode == -signal.SIGALRM
            reason = f"It took over {limit} s." if late else f"It ended with {process.exitcode}."
            for job in own:
                try:
                    yield job, pipe.recv()
                except EOFError:
                    yield job, {job.contender: reason}

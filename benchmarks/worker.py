"""Another interpreter, which answers each line that it is sent with a line of JSON."""

import json
import subprocess
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from benchmarks.results import ROOT, Row


class Worker:
    """It starts at the first question, and again after a crash."""

    def __init__(self, command: Sequence[str | Path], environment: Mapping[str, str]) -> None:
        self.command, self.environment = command, environment
        self.process: subprocess.Popen[str] | None = None

    def ask(self, question: str) -> Row:
        if self.process is None or self.process.poll() is not None:
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(
                self.command, stdin=pipe, stdout=pipe, text=True, cwd=ROOT, env=self.environment
            )
            weakref.finalize(self, self.process.communicate)
        assert self.process.stdout
        print(question, file=self.process.stdin, flush=True)
        for line in self.process.stdout:
            if line.startswith("{"):  # Libraries print too.
                answer = json.loads(line)
                if "error" in answer:
                    raise RuntimeError(answer["error"])
                return answer
        raise RuntimeError(f"The worker ended with status {self.process.wait()}.")


def serve(answer: Callable[[str], Row]) -> None:
    """The worker's side."""
    for line in sys.stdin:
        try:
            row = answer(line.strip())
        except Exception as error:
            row = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(row), flush=True)

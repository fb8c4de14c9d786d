"""The jobs of each suite. TensorFlow is imported only by those that need it."""

import json
import os
import re
import subprocess
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.case import Case, Op, by, require_close
from benchmarks.cases import OPS
from benchmarks.kernels import KernelTimer
from benchmarks.workers import Figures, Job, Machine

ROOT = Path(__file__).resolve().parent.parent
# The batch of each whole model, on the CPU and on the GPU. Those from bert on need keras-hub.
MODELS = {
    **{"tiny_mlp": (32, 32), "mlp": (512, 512), "mlp-bf16": (512, 512), "sensor": (64, 64)},
    **{"conformer": (2, 32), "conformer-bf16": (2, 32), "vocoder": (2, 32), "wav2vec2": (1, 8)},
    **{"bert": (4, 64), "bert-bf16": (4, 64), "whisper": (1, 8), "moonshine": (1, 8)},
    **{"dfine": (1, 8), "distilbert-int8": (4, 64)},
}
Make = Callable[[], Case]


def _check(case: Case, results: Sequence[np.ndarray], by_reference: bool) -> None:
    """The kernel timer fills outputs with NaN, so this also finds what was left unwritten."""
    if by_reference:
        case.check(results)
    elif not all(np.isfinite(result).all() for result in results):
        raise AssertionError("A result is not finite.")


def _resident_bytes(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


@cache
def _start_torch(python: str, lock: int) -> Any:
    return subprocess.Popen(
        [python, "-m", "benchmarks.torch_peers", str(lock)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=ROOT,
        env={name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
        pass_fds=[lock],
        text=True,
    )


@dataclass
class Suites:
    """Each public method is a suite, and yields its jobs."""

    on_gpu: bool
    every_row: bool = False
    kernels_only: bool = False
    timer: Path = ROOT / "bazel-bin/benchmarks/libkernel_timer.so"
    torch_python: str | None = None

    def table(self) -> Iterator[Job]:
        for series, op in OPS.items():
            for name in op.rows if self.every_row else op.page(self.on_gpu):
                make, peer = partial(op.rows[name].make, self.on_gpu), op.rows[name].peer
                if self.on_gpu:
                    yield Job(name, "kernels", partial(self._kernels, make, True, "kernels"))
                if self.torch_python and peer and not peer.quoted:
                    yield Job(name, "peer", partial(self._torch, peer.rerun or make), series)
                if op.has_stock if self.on_gpu else "tf32" not in name:
                    yield from self._wall_jobs(name, op, make, True)

    def shapes(self) -> Iterator[Job]:
        for name, op in OPS.items():
            has_peer = self.torch_python and (op.has_torch or op.rival)
            for index in range(20 if self.every_row or has_peer else 8 * op.has_stock):
                make = partial(op.draw, row := f"{name}/{index:02}", self.on_gpu)
                if has_peer:
                    peer = partial(self._rival, op.rival) if op.rival else self._torch
                    yield Job(row, "kernels", partial(self._kernels, make, False, "kernels"), name)
                    yield Job(row, "peer", partial(peer, make), name)
                else:
                    yield from self._wall_jobs(row, op, make, False)

    def calls(self) -> Iterator[Job]:
        for name, op in OPS.items():
            if op.small and not self.kernels_only:
                yield Job(name, "diffops", partial(self._small, op.small))

    def growth(self) -> Iterator[Job]:
        for name, op in OPS.items():
            for times in 1, 10:
                make, size = partial(op.grown, self.on_gpu, times), f"x{times}"
                measure = self._kernels if self.on_gpu else self._resident
                yield Job(name, size, partial(measure, make, False, size))

    def training(self) -> Iterator[Job]:
        for name in [] if self.kernels_only else ["convolutions", "encoder", "encoder-bf16"]:
            for contender in "diffops", "diffops, XLA", "stock", "stock, XLA":
                yield Job(name, contender, partial(self._step, name, contender))
        for contender in [] if self.kernels_only else ["diffops", "diffops, XLA"]:
            yield Job("textured", contender, partial(self._render, contender))

    def models(self) -> Iterator[Job]:
        for name in [] if self.kernels_only else MODELS:
            for xla in False, True:
                yield Job(name, "diffops" + ", XLA" * xla, partial(self._model, name, xla))

    def _model(self, row: str, xla: bool, machine: Machine) -> Figures:
        from benchmarks import models, wall_time

        wall_time.start(self.on_gpu, True)
        batch = MODELS[row][self.on_gpu]
        figures = wall_time.milliseconds(machine, models.contenders(row, batch, xla))
        return {"work": f"{batch}", **figures}

    def _wall_jobs(self, row: str, op: Op, make: Make, by_reference: bool) -> Iterator[Job]:
        """XLA can take minutes over stock ops, so it has a job of its own."""
        if not self.kernels_only:
            yield Job(row, "diffops", partial(self._wall, op, make, by_reference))
            if op.has_stock:
                yield Job(row, "stock, XLA", partial(self._stock_xla, make))

    def _kernels(self, make: Make, by_reference: bool, name: str, machine: Machine) -> Figures:
        case, results = make(), []
        timer = KernelTimer(self.timer, case.tf32)
        figures: Figures = {"work": case.description}
        labels = [name] if case.always_deterministic else [name, "deterministic"]
        machine.share()
        for label in labels:  # Loading kernels and copying take longer than timing.
            timer.deterministic = label != name
            results.append(list(map(timer.download, case.run_kernels(timer))))
        machine.take()
        for label in labels:
            timer.deterministic, timer.milliseconds, timer.peak = label != name, [], 0
            case.run_kernels(timer)
            times = [sum(timer.milliseconds[: case.forward_ops]), sum(timer.milliseconds)]
            figures |= {label: times[: 1 + (case.grad is not None)], f"{label} bytes": timer.peak}
        timer.free()
        machine.release()
        for found in results:
            _check(case, found, by_reference)
        return figures

    def _rival(self, rival: Callable[[Case], Case], make: Make, machine: Machine) -> Figures:
        return {"peer": self._kernels(lambda: rival(make()), False, "peer", machine)["peer"]}

    def _torch(self, question: Sequence[Any] | Make, machine: Machine) -> Figures:
        question = question().torch if callable(question) else question
        peers = _start_torch(self.torch_python, machine.file.fileno())
        print(json.dumps(question), file=peers.stdin, flush=True)
        return {"peer": json.loads(peers.stdout.readline() or '"PyTorch has ended."')}

    def _start(self, make: Make) -> tuple[Any, Case, Callable[..., Any]]:
        """Returns the module wall_time, the case, and what makes the passes of a function."""
        from benchmarks import wall_time

        case = make()
        wall_time.start(self.on_gpu, case.tf32)
        return wall_time, case, partial(wall_time.passes, case, wall_time.upload(case))

    def _wall(self, op: Op, make: Make, by_reference: bool, machine: Machine) -> Figures:
        wall_time, case, passes = self._start(make)
        contenders = {"diffops": passes(case.call, False)}
        _check(case, [x.numpy() for x in contenders["diffops"][-1]()], by_reference)
        if op.has_stock:
            contenders["stock"] = passes(case.stock(False), False)
        if op.cpu_peer and by_reference:
            contenders["peer"] = [case.cpu_peer()]
        return {"work": case.description, **wall_time.milliseconds(machine, contenders)}

    def _stock_xla(self, make: Make, machine: Machine) -> Figures:
        wall_time, case, passes = self._start(make)
        ours, stock = passes(case.call, False), passes(case.stock(True), True)
        found, expected = (x[0]()[0][-1].numpy().astype(np.float64) for x in (stock, ours))
        require_close(0.02, [found], output=expected)
        return wall_time.milliseconds(machine, {"stock, XLA": stock})

    def _small(self, make: Make, machine: Machine) -> Figures:
        import tensorflow as tf

        wall_time, case, _ = self._start(make)
        inputs, matrix = wall_time.upload(case)[: len(case.inputs)], tf.identity(tf.ones([8, 8]))
        # Other arrays, such as faces, would be converted in every call.
        arrays = {name: x for name, x in vars(case).items() if type(x) is np.ndarray}
        vars(case).update(tf.nest.map_structure(tf.constant, arrays))
        ours, theirs = partial(case.call, *inputs), partial(tf.matmul, matrix, matrix)
        return wall_time.milliseconds(machine, {"diffops": [ours], "tf.matmul": [theirs]})

    def _resident(self, make: Make, by_reference: bool, name: str, machine: Machine) -> Figures:
        """On the CPU, memory is the inputs and the peak growth of the resident set."""
        wall_time, case, passes = self._start(make)
        steps, before = passes(case.call, False), _resident_bytes("VmRSS")
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        results = steps[-1]()
        held = _resident_bytes("VmHWM") - before + sum(x.nbytes for x in case.inputs)
        _check(case, [x.numpy() for x in results], by_reference)
        return {f"{name} bytes": held, **wall_time.milliseconds(machine, {name: steps})}

    def _step(self, network: str, contender: str, machine: Machine) -> Figures:
        from benchmarks import networks, wall_time

        wall_time.start(self.on_gpu, True)
        task = networks.build(network, ours := contender.startswith("diffops"), self.on_gpu)
        step = networks.training_step(task, ours, "XLA" in contender)
        times = wall_time.milliseconds(machine, {contender: [step]}, wall_time.JOB_ROUND_SECONDS)
        return {"work": by(*task[1].shape), **times}

    def _render(self, contender: str, machine: Machine) -> Figures:
        from benchmarks import networks, wall_time

        wall_time.start(self.on_gpu, True)
        steps = networks.textured_render(16, "XLA" in contender)
        times = wall_time.milliseconds(machine, {contender: steps}, wall_time.JOB_ROUND_SECONDS)
        return {"work": by(16, 512, 512), **times}

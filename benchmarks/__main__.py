"""Times diffops beside its peers, checks the results and prints them. See docs/benchmarks.md."""

import argparse
import fnmatch
import importlib
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks import machine, tables, workers
from benchmarks.suites import ROOT, Suites

SUITES = ["training", "models", "table", "shapes", "growth", "calls"]
PEERS = ("peer", "stock", "tf.matmul")  # Their failure is not the run's.


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", help="names or patterns such as 'ffn*' (default: those in the docs)")
    add("--suite", action="append", choices=[*SUITES, "all"], help="repeatable (default: table)")
    add("--list", action="store_true", help="print the names of the rows, and time nothing")
    add("--device", choices=["cpu", "gpu"], default="cpu")
    add("--kernels-only", action="store_true", help="time on the GPU, without TensorFlow")
    add("--timer", type=Path, help="a libkernel_timer.so that is already built")
    add("--torch-python", metavar="PATH", help="a Python with PyTorch, to time cuDNN and cuBLAS")
    add("--jobs", type=int, default=1, help="how many jobs prepare at once (default: 1)")
    add("--limit", type=int, default=300, help="the seconds that a job may take (default: 300)")
    return parser


def _run(suite: str, jobs: Sequence[workers.Job], args: argparse.Namespace) -> bool:
    """Returns whether diffops failed anywhere."""
    rows: dict[str, workers.Figures] = {job.row: {} for job in jobs}
    failed = False
    for job, figures in workers.run(jobs, args.jobs, args.limit):
        rows[job.row] |= figures
        for name, value in figures.items():
            text = tables.passes(value) if isinstance(value, list) else value
            print(f"{job.row}, {name}: {text}", file=sys.stderr, flush=True)
            failed |= isinstance(value, str) and not name.startswith(("work", *PEERS))
    print(f"\n{tables.markdown(suite, rows)}", flush=True)
    return failed


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status: 1 if diffops failed on some row."""
    parser = _parser()
    args = parser.parse_intermixed_args(arguments)
    on_gpu = args.device == "gpu" or args.kernels_only
    timer = args.timer.resolve() if args.timer else Suites.timer
    suites = Suites(on_gpu, bool(args.rows), args.kernels_only, timer, args.torch_python)
    jobs = {
        suite: [
            job
            for job in getattr(suites, suite)()
            if any(fnmatch.fnmatch(job.row, row) for row in args.rows or ["*"])
        ]
        for suite in SUITES
        if {suite, "all"} & set(args.suite or ["table"])
    }
    names = list(dict.fromkeys(job.row for some in jobs.values() for job in some))
    if unknown := [row for row in args.rows if not fnmatch.filter(names, row)]:
        parser.error(f"no such row: {', '.join(unknown)}. --list '*' names them.")
    if args.list:
        print(*names, sep="\n")
        return 0
    if args.jobs < 1:
        parser.error(f"--jobs must be at least 1, got {args.jobs}")
    if (on_gpu or args.torch_python) and not (on_gpu and shutil.which("nvidia-smi")):
        parser.error("timing kernels or PyTorch needs a GPU, and --device gpu")
    if on_gpu and not args.timer:
        target = "//benchmarks:libkernel_timer.so"
        subprocess.run([ROOT / "scripts/bazel.sh", "build", target], check=True)
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.update({} if on_gpu else {"CUDA_VISIBLE_DEVICES": "-1"})
    if not args.kernels_only:
        importlib.import_module("keras")  # Once, before forking. This starts no device.
    print(f"{machine.gpu() if on_gpu else machine.cpu()}; {machine.versions()}")
    return max(_run(suite, some, args) for suite, some in jobs.items() if some)


if __name__ == "__main__":
    sys.exit(main())

"""Times diffops beside its peers and its targets. See docs/benchmarks.md."""

import argparse
import datetime
import os
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks import jobs, machine
from benchmarks.kernels import KernelTimer
from benchmarks.report import shapes as shapes_report
from benchmarks.results import FOLDER, ROOT, Results
from benchmarks.suites import shapes, table

SUITES = {"table": table, "shapes": shapes}


@cache
def _build_timer() -> Path:
    subprocess.run(
        [ROOT / "scripts/bazel.sh", "build", "//benchmarks:libkernel_timer.so"], check=True
    )
    return ROOT / "bazel-bin/benchmarks/libkernel_timer.so"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", help="names or patterns such as 'ffn*' (default: all)")
    add("--suite", action="append", choices=[*SUITES, "all"], help="repeatable (default: table)")
    add("--list", action="store_true", help="print the names of the rows, and time nothing")
    add("--device", choices=["cpu", "gpu"], default="cpu")
    add("--kernels-only", action="store_true", help="on the GPU, skip TensorFlow")
    add("--timer", type=Path, help="a libkernel_timer.so that is already built")
    add("--results", type=Path, default=FOLDER, metavar="DIR", help="where the figures are stored")
    return parser


def _start_tensorflow(on_gpu: bool) -> bool:
    """Returns whether it has the device."""
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    import tensorflow as tf

    tf.get_logger().setLevel("ERROR")  # It mistakes the rows' many functions for retracing.
    if not on_gpu:
        tf.config.set_visible_devices([], "GPU")
    return not on_gpu or bool(tf.config.list_physical_devices("GPU"))


def _new_results(on_gpu: bool, suites: Sequence[str]) -> Results:
    now = datetime.datetime.now(datetime.timezone.utc)
    run = {
        "date": now.date().isoformat(),
        "cpu": machine.cpu(),
        "versions": machine.versions(on_gpu),
        "method": {name: SUITES[name].METHOD for name in suites},
    }
    device, hardware = ("gpu", machine.gpu()) if on_gpu else ("cpu", machine.cpu())
    return Results(device, hardware, {now.isoformat(timespec="milliseconds"): run})


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status: 1 if a row failed."""
    parser = _parser()
    args = parser.parse_args(arguments)
    on_gpu = args.device == "gpu" or args.kernels_only
    suites = [name for name in SUITES if {name, "all"} & set(args.suite or ["table"])]

    def timer(**fields: Any) -> KernelTimer:
        return KernelTimer((args.timer or _build_timer()).resolve(), **fields)

    settings = jobs.Settings(on_gpu, timer)
    chosen = [job for name in suites for job in SUITES[name].jobs(settings)]
    chosen = [job for job in chosen if not (args.kernels_only and job.uses_tensorflow)]
    if unknown := [row for row in args.rows if not any(job.matches(row) for job in chosen)]:
        parser.error(f"no such row: {', '.join(unknown)}. --list names them.")
    chosen = [job for job in chosen if any(map(job.matches, args.rows or ["*"]))]
    if args.list:
        print(*dict.fromkeys(job.row for job in chosen), sep="\n")
        return 0
    if on_gpu and not timer().library.is_file():
        parser.error(f"no such timer: {args.timer}")
    if any(job.uses_tensorflow for job in chosen) and not _start_tensorflow(on_gpu):
        parser.error("TensorFlow finds no GPU")

    print("Milliseconds, forward / forward and backward.")
    results = _new_results(on_gpu, suites)
    failed = jobs.run(chosen, results, args.results)
    print(shapes_report.tables(results))
    for job in failed:
        print(f"FAILED: {job.section} {job.row}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())

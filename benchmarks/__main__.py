"""Times diffops beside its peers and its targets. See docs/benchmarks.md."""

import argparse
import datetime
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks import jobs, machine
from benchmarks.kernels import KernelTimer
from benchmarks.markdown import paragraphs
from benchmarks.report import pages
from benchmarks.results import FOLDER, ROOT, Results, read_folder
from benchmarks.suites import calls, scaling, shapes, table, training

SUITES = {
    "table": table,
    "shapes": shapes,
    "calls": calls,
    "scaling": scaling,
    "training": training,
}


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
    add("--brief", action="store_true", help="in the table, time only what a target needs")
    add("--torch-python", metavar="PATH", help="a Python with PyTorch, to time cuDNN and cuBLAS")
    add("--results", type=Path, default=FOLDER, metavar="DIR", help="where the figures are stored")
    add(
        "--merge",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="first add the figures of another folder to those",
    )
    add("--render", action="store_true", help="afterwards, write all stored figures into the docs")
    add("--render-only", action="store_true", help="do that, and time nothing")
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


def _measure(parser: argparse.ArgumentParser, args: argparse.Namespace) -> int:
    on_gpu = args.device == "gpu" or args.kernels_only
    suites = [name for name in SUITES if {name, "all"} & set(args.suite or ["table"])]

    def timer(**fields: Any) -> KernelTimer:
        return KernelTimer((args.timer or _build_timer()).resolve(), **fields)

    settings = jobs.Settings(on_gpu, timer, args.brief, args.torch_python)
    chosen = [job for name in suites for job in SUITES[name].jobs(settings)]
    chosen = [job for job in chosen if not (args.kernels_only and job.uses_tensorflow)]
    if unknown := [row for row in args.rows if not any(job.matches(row) for job in chosen)]:
        parser.error(f"no such row: {', '.join(unknown)}. --list names them.")
    chosen = [job for job in chosen if any(map(job.matches, args.rows or ["*"]))]
    if args.list:
        print(*dict.fromkeys(job.row for job in chosen), sep="\n")
        return 0
    if args.torch_python and not (on_gpu and shutil.which(args.torch_python)):
        parser.error("--torch-python must name a program, and is for the GPU")
    if any(not job.uses_tensorflow for job in chosen) and not timer().library.is_file():
        parser.error(f"no such timer: {args.timer}")
    if any(job.uses_tensorflow for job in chosen) and not _start_tensorflow(on_gpu):
        parser.error("TensorFlow finds no GPU")

    print("Milliseconds, forward / forward and backward.")
    results = _new_results(on_gpu, suites)
    failed = jobs.run(chosen, results, args.results)
    tables = pages.suite_tables(results)
    # The table's rows have been printed, and most of its targets may not have been asked for.
    summaries = [
        text
        for name in suites
        if name != "table" or not args.rows
        for text in tables[name].values()
    ]
    print("\n" + paragraphs(*summaries, pages.failures(results)))
    return 1 if failed else 0


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status: 1 if a row failed."""
    parser = _parser()
    args = parser.parse_intermixed_args(arguments)
    for folder in args.merge:
        if not (found := read_folder(folder)):
            parser.error(f"no figures in {folder}")
        for results in found:
            results.save(args.results)
    status = 0 if args.render_only else _measure(parser, args)
    if args.render or args.render_only:
        pages.write(read_folder(args.results), ROOT)
    return status


if __name__ == "__main__":
    sys.exit(main())

"""Checks each workload against its reference, then times it beside its peers."""

import argparse
import fnmatch
import subprocess
from collections.abc import Callable
from pathlib import Path

from benchmarks import antialias, conv1d, inner_product, rasterise, render, sampling
from benchmarks.case import Case
from benchmarks.kernels import KernelTimer

ROOT = Path(__file__).resolve().parent.parent
CASES: dict[str, Callable[[bool], Case]] = {
    **rasterise.CASES,
    **antialias.CASES,
    **render.CASES,
    **sampling.CASES,
    **conv1d.CASES,
    **inner_product.CASES,
}


def build_timer() -> Path:
    subprocess.run(
        [ROOT / "scripts/bazel.sh", "build", "//benchmarks:libkernel_timer.so"], check=True
    )
    return ROOT / "bazel-bin/benchmarks/libkernel_timer.so"


def kernel_times(case: Case, library: Path) -> dict[str, str]:
    cells = {}
    modes = {"kernels": False} | ({} if case.always_deterministic else {"deterministic": True})
    for label, deterministic in modes.items():
        timer = KernelTimer(library, deterministic=deterministic, tf32=case.tf32)
        case.check(case.run_kernels(timer))
        times = timer.milliseconds
        totals = [sum(times[: case.forward_ops]), sum(times)][: 1 if case.grad is None else 2]
        cells[label] = " / ".join(f"{time:.{3 if time > 0.02 else 4}f}" for time in totals)
        cells[f"{label} scratch, MiB"] = f"{timer.scratch_bytes / 2**20:.1f}"
    return cells


def wall_times(case: Case, on_gpu: bool) -> dict[str, str]:
    from benchmarks import wall_time

    ours = {"diffops": (case.call, False), "diffops, XLA": (case.call, True)}
    steps = {}
    for label, (function, jit_compile) in {**ours, **case.tensorflow_peers()}.items():
        passes = wall_time.steps(case, function, jit_compile)
        steps.update({(label, index): step for index, step in enumerate(passes)})
        if label in ours:
            case.check([result.numpy() for result in passes[-1]()])
    if not on_gpu:
        steps.update({(label, 0): step for label, step in case.cpu_peers().items()})
    cells: dict[str, list[str]] = {}
    for (label, _), time in wall_time.milliseconds(steps, on_gpu).items():
        cells.setdefault(label, []).append(f"{time:.3f}" if on_gpu else f"{time:.1f}")
    return {label: " / ".join(times) for label, times in cells.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "rows",
        nargs="*",
        help=f"names or patterns such as 'ffn*' (default: all), of {', '.join(CASES)}",
    )
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--kernels-only", action="store_true", help="on the GPU, skip TensorFlow")
    parser.add_argument("--timer", type=Path, help="a libkernel_timer.so that is already built")
    args = parser.parse_args()
    on_gpu = args.device == "gpu" or args.kernels_only
    if unknown := {row for row in args.rows if not fnmatch.filter(CASES, row)}:
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    library = on_gpu and (args.timer or build_timer()).resolve()
    if not args.kernels_only:
        import tensorflow as tf

        tf.get_logger().setLevel("ERROR")  # It mistakes the rows' many functions for retracing.
        if not on_gpu:
            tf.config.set_visible_devices([], "GPU")
        elif not tf.config.list_physical_devices("GPU"):
            parser.error("TensorFlow finds no GPU")

    names = [name for row in args.rows or ["*"] for name in fnmatch.filter(CASES, row)]
    names = [name for name in names if on_gpu or "tf32" not in name]
    # All the kernels first, since TensorFlow keeps the memory that it takes.
    kernels = {name: kernel_times(CASES[name](on_gpu), library) for name in names if library}

    print("Milliseconds, forward / forward and backward.")
    header: list[str] = []
    for name in names:
        cells = kernels.get(name, {})
        if not args.kernels_only:
            cells |= wall_times(CASES[name](on_gpu), on_gpu)
        if header != ["Row", *cells]:
            header = ["Row", *cells]
            print("\n|", " | ".join(header), "|\n|" + " --- |" * len(header))
        print("|", " | ".join([name, *cells.values()]), "|", flush=True)


main()

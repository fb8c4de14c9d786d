"""Checks each workload against its reference, then times it beside its peers."""

import argparse
import subprocess
from collections.abc import Callable
from pathlib import Path

from benchmarks import conv1d, rasterise, sampling
from benchmarks.case import Case
from benchmarks.kernels import KernelTimer

ROOT = Path(__file__).resolve().parent.parent
CASES: dict[str, Callable[[bool], Case]] = {**rasterise.CASES, **sampling.CASES, **conv1d.CASES}


def build_timer() -> Path:
    subprocess.run(
        [ROOT / "scripts/bazel.sh", "build", "//benchmarks:libkernel_timer.so"], check=True
    )
    return ROOT / "bazel-bin/benchmarks/libkernel_timer.so"


def kernel_times(case: Case, library: Path) -> dict[str, str]:
    cells = {}
    for label, deterministic in {"kernels": False, "deterministic": True}.items():
        timer = KernelTimer(library, deterministic=deterministic, tf32=case.tf32)
        case.check(case.run_kernels(timer))
        cells[label] = f"{timer.milliseconds[0]:.3f} / {sum(timer.milliseconds):.3f}"
        cells[f"{label} scratch, MiB"] = f"{timer.scratch_bytes / 2**20:.1f}"
    return cells


def wall_times(case: Case, on_gpu: bool) -> dict[str, str]:
    from benchmarks import wall_time

    ours = {"diffops": (case.call, False), "diffops, XLA": (case.call, True)}
    steps = {}
    for label, (function, jit_compile) in {**ours, **case.tensorflow_peers()}.items():
        steps[label, "forward"], steps[label, "both"] = wall_time.steps(case, function, jit_compile)
        if label in ours:
            case.check([result.numpy() for result in steps[label, "both"]()])
    if not on_gpu:
        steps.update({(label, "forward"): step for label, step in case.cpu_peers().items()})
    cells: dict[str, list[str]] = {}
    for (label, _), time in wall_time.milliseconds(steps, on_gpu).items():
        cells.setdefault(label, []).append(f"{time:.3f}" if on_gpu else f"{time:.1f}")
    return {label: " / ".join(times) for label, times in cells.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"of {', '.join(CASES)} (default: all)")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--kernels-only", action="store_true", help="on the GPU, skip TensorFlow")
    parser.add_argument("--timer", type=Path, help="a libkernel_timer.so that is already built")
    args = parser.parse_args()
    on_gpu = args.device == "gpu" or args.kernels_only
    if unknown := set(args.rows) - set(CASES):
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    library = on_gpu and (args.timer or build_timer()).resolve()
    if not args.kernels_only:
        import tensorflow as tf

        tf.get_logger().setLevel("ERROR")  # It mistakes the rows' many functions for retracing.
        if not on_gpu:
            tf.config.set_visible_devices([], "GPU")
        elif not tf.config.list_physical_devices("GPU"):
            parser.error("TensorFlow finds no GPU")

    print("Milliseconds, forward / forward and backward.")
    header: list[str] = []
    for name in args.rows or CASES:
        case = CASES[name](on_gpu)
        cells = kernel_times(case, library) if library else {}
        if not args.kernels_only:
            cells |= wall_times(case, on_gpu)
        if header != ["Row", *cells]:
            header = ["Row", *cells]
            print("\n|", " | ".join(header), "|\n|" + " --- |" * len(header))
        print("|", " | ".join([name, *cells.values()]), "|", flush=True)


main()

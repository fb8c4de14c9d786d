"""The README's figures."""

import textwrap
from collections.abc import Sequence

from benchmarks import targets
from benchmarks.markdown import paragraphs, passes, ratios, table
from benchmarks.report.workloads import DAGGER, peer_times
from benchmarks.results import Results

_WORK = {
    "fitting": "Rasterise 64 views of 20,000 faces at 256²",
    "encoder": "Deformable attention, a DETR encoder at batch 4",
    "stage1": "DCNv4, 64 images of 56 \N{MULTIPLICATION SIGN} 56 \N{MULTIPLICATION SIGN} 128",
    "large_batch-tf32": "conv1d, 100,000 sequences of 32 channels with 30 taps, in TF32",
    "ffn-bf16": "Inner product with relu, 88,892 rows of 256 to 1,024, in bfloat16",
}


def _on_cpu(cpus: Sequence[Results]) -> str:
    for results in cpus:
        drawn, attended = (
            ratios(results.times("wall", name, targets.CPU[name].peer), results.times("wall", name))
            for name in ("fitting", "encoder")
        )
        if drawn and attended:
            return (
                f"On a CPU ({results.hardware}), that scene draws {drawn[0]:.1f} times as fast as "
                f"llvmpipe draws it, and that attention runs {attended[0]:.0f} times as fast as "
                "TensorFlow's own ops."
            )
    return ""


def text(gpu: Results, cpus: Sequence[Results]) -> str:
    rows = []
    for name, work in _WORK.items():
        theirs, mark = peer_times(gpu, name)
        ours = passes(gpu.times("kernels", name)) or "not timed"
        rows.append([work, ours, f"{passes(theirs)}{mark} ({targets.GPU[name].peer})"])
    caption = (
        f"Milliseconds of kernel time on one {gpu.hardware}, forward / forward and backward, in "
        f"float32 unless the row says otherwise. {DAGGER} marks a peer not timed in the same run."
    )
    return paragraphs(
        textwrap.fill(caption, 100),
        table(["Work", "diffops", "Best PyTorch peer"], rows),
        textwrap.fill(_on_cpu(cpus), 100),
    )

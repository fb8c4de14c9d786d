"""Times cuDNN and cuBLAS through PyTorch, as a worker in an interpreter that has it."""

import statistics
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from benchmarks import workloads
from benchmarks.worker import serve

Step = Callable[[], Any]


def _milliseconds(step: Step, rounds: int = 3, calls: int = 10) -> float:
    """As kernel_timer.cc does, this keeps the GPU busy until a whole round is queued."""
    step()
    times = []
    for _ in range(rounds):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(30_000_000)
        step()
        start.record()
        for _ in range(calls):
            step()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / calls)
    return statistics.median(times)


def _convolution(sizes: Sequence[Any], normal: Callable[..., Any], layout: Any) -> list[Step]:
    """The peer is spared the bias, which PyTorch adds in a pass of its own, and causal padding."""
    batch, width, ins, outs, taps, dilation, padding = sizes
    reach = (taps - 1) * dilation
    inputs, kernel = (
        normal(shape).contiguous(memory_format=layout).requires_grad_()
        for shape in [(batch, ins, 1, width + reach * (padding == "causal")), (outs, ins, 1, taps)]
    )
    tensors = inputs, kernel
    each_side = reach // 2 if padding == "same" else 0
    forward = partial(torch.nn.functional.conv2d, *tensors, None, 1, (0, each_side), (1, dilation))
    grad = torch.randn_like(forward())
    return [forward, lambda: torch.autograd.grad(forward(), tensors, grad)]


def _floats(sizes: Sequence[int], normal: Callable[..., Any], transposed: bool) -> list[Step]:
    rows, depth, outputs = sizes
    inputs, bias, grad = normal(rows, depth), normal(outputs), normal(rows, outputs)
    kernel = (normal(outputs, depth).T if transposed else normal(depth, outputs)) * depth**-0.5
    forward = partial(torch._addmm_activation, bias, inputs, kernel)

    def both() -> tuple[Any, ...]:
        before = torch.ops.aten.threshold_backward(grad, forward(), 0)
        return before @ kernel.T, inputs.T @ before, before.sum(0)

    return [forward, both]


def _bytes(sizes: Sequence[int], device: str) -> list[Step]:
    """To int32. PyTorch refuses 16 rows or fewer, so those become 32."""
    rows, depth, outputs = sizes
    inputs, kernel = (
        torch.randint(-128, 128, (count, depth), dtype=torch.int8, device=device)
        for count in (rows if rows > 16 else 32, outputs)
    )
    return [partial(torch._int_mm, inputs, kernel.T)]


def layouts(row: str, device: str) -> list[Callable[[], list[Step]]]:
    """For each layout that the peer may use, a function that makes its passes."""
    name, _, precision = row.partition("-")
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    normal = partial(torch.randn, dtype=dtype, device=device)
    if name in workloads.CONV1D:
        formats = torch.contiguous_format, torch.channels_last
        return [partial(_convolution, workloads.CONV1D[name], normal, x) for x in formats]
    sizes = workloads.INNER_PRODUCT[name]
    if precision == "int32":
        return [partial(_bytes, sizes, device)]
    return [partial(_floats, sizes, normal, transposed) for transposed in (False, True)]


def measure(row: str) -> dict[str, Any]:
    """Each pass takes its better layout."""
    times = [[_milliseconds(step) for step in make()] for make in layouts(row, "cuda")]
    torch.cuda.empty_cache()
    versions = {
        "PyTorch": str(torch.__version__),
        "CUDA": torch.version.cuda,
        "cuDNN": torch.backends.cudnn.version(),
    }
    return {"ms": {"peer": [min(each) for each in zip(*times, strict=True)]}, "versions": versions}


if __name__ == "__main__":
    serve(measure)

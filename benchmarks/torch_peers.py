"""Times cuDNN, cuBLAS and the sampling ops of PyTorch, in an interpreter that has it.

Its argument is the descriptor of the machine's lock (workers.py). It answers each line, a JSON list
for `measure`, with a line.

Each public function returns the passes of one layout, and each pass takes its faster layout.
"""

import fcntl
import json
import statistics
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

Step = Callable[[], Any]


def convolution(normal: Callable[..., Any], other_layout: bool, *sizes: Any) -> list[Step]:
    """The peer is spared the bias, which PyTorch adds in a pass of its own, and causal padding."""
    batch, width, ins, outs, taps, padding, dilation, groups, stride = sizes
    reach = (taps - 1) * dilation
    shapes = (batch, ins, 1, width + reach * (padding == "causal")), (outs, ins // groups, 1, taps)
    layout = torch.channels_last if other_layout else torch.contiguous_format
    tensors = [normal(shape).contiguous(memory_format=layout).requires_grad_() for shape in shapes]
    options = (1, stride), (0, reach // 2 * (padding == "same")), (1, dilation), groups
    forward = partial(torch.nn.functional.conv2d, *tensors, None, *options)
    grad = torch.randn_like(forward())
    return [forward, lambda: torch.autograd.grad(forward(), tensors, grad)]


def transposed(normal: Callable[..., Any], other_layout: bool, *sizes: int) -> list[Step]:
    batch, width, ins, outs, taps, stride = sizes
    layout = torch.channels_last if other_layout else torch.contiguous_format
    shapes = (batch, ins, 1, width), (ins, outs, 1, taps)
    tensors = [normal(shape).contiguous(memory_format=layout).requires_grad_() for shape in shapes]
    tensors.append(normal(outs).requires_grad_())
    options = (1, stride), (0, max(taps - stride, 0) // 2)
    forward = partial(torch.nn.functional.conv_transpose2d, *tensors, *options)
    grad = torch.randn_like(forward())
    return [forward, lambda: torch.autograd.grad(forward(), tensors, grad)]


def product(normal: Callable[..., Any], other_layout: bool, *sizes: int) -> list[Step]:
    rows, depth, outputs = sizes
    inputs, bias, grad = normal(rows, depth), normal(outputs), normal(rows, outputs)
    kernel = (normal(outputs, depth).T if other_layout else normal(depth, outputs)) * depth**-0.5
    forward = partial(torch._addmm_activation, bias, inputs, kernel)

    def both() -> tuple[Any, ...]:
        before = torch.ops.aten.threshold_backward(grad, forward(), 0)
        return before @ kernel.T, inputs.T @ before, before.sum(0)

    return [forward, both]


def int8_product(normal: Callable[..., Any], other_layout: bool, *sizes: int) -> list[Step]:
    """In cuBLAS's one fast layout. PyTorch refuses 16 rows or fewer, so those become 32."""
    rows, depth, outputs = sizes
    counts = rows if rows > 16 else 32, outputs
    inputs, kernel = (normal(n, depth).uniform_(-128, 127).to(torch.int8) for n in counts)
    return [partial(torch._int_mm, inputs, kernel.T)]


def grid_sample(
    normal: Callable[..., Any], other_layout: bool, shape: list[int], mode: str, padding: str
) -> list[Step]:
    """Its grid must have the images' type."""
    images = normal(shape).movedim(-1, 1)
    images = (images if other_layout else images.contiguous()).requires_grad_()
    axes = [torch.arange(size, device="cuda") for size in shape[1:-1]]
    pixels = torch.stack(torch.meshgrid(*axes, indexing="ij")[::-1], -1)
    sizes = torch.tensor(shape[-2:0:-1], device="cuda")
    grid = (pixels + 0.5 + 2 * normal(*shape[:-1], len(axes)).float()) * (2 / sizes) - 1
    grid = grid.to(images.dtype).requires_grad_()
    forward = partial(torch.nn.functional.grid_sample, images, grid, mode, padding, False)
    grad = torch.randn_like(forward())
    return [forward, lambda: torch.autograd.grad(forward(), [images, grid], grad)]


def cube(
    normal: Callable[..., Any], other_layout: bool, points: list[int], side: int, channels: int
) -> list[Step]:
    """`grid_sample` on six faces in a column. It is spared the choice of a face, and the seams."""
    faces = normal(1, 6 * side, side, channels).movedim(-1, 1)
    faces = (faces if other_layout else faces.contiguous()).requires_grad_()
    axes = [torch.linspace(-1.5, 1.5, size, device="cuda") for size in points[1:]]
    plane = torch.stack(torch.meshgrid(*axes, torch.ones(1, device="cuda"), indexing="ij"), -1)
    directions = plane[:, :, 0] @ torch.linalg.qr(normal(points[0], 1, 3, 3).cpu())[0].cuda()
    longest, axis = directions.abs().max(-1, keepdim=True)
    own, s, t = (directions.gather(-1, (axis + k) % 3) / longest for k in range(3))
    grid = torch.cat([s, (t + 4 * axis + own - 4) / 6], -1).flatten(0, 1)[None].requires_grad_()
    forward = partial(torch.nn.functional.grid_sample, faces, grid, "bilinear", "border", False)
    grad = torch.randn_like(forward())
    return [forward, lambda: torch.autograd.grad(forward(), [faces, grid], grad)]


def deform_conv2d(normal: Callable[..., Any], other_layout: bool, *sizes: Any) -> list[Step]:
    """It has only one layout."""
    import torchvision

    (batch, height, width, ins), outs, side, stride, groups, movers = sizes
    sites, points = (-(height // -stride), -(width // -stride)), movers * side**2
    images, offsets = normal(batch, ins, height, width), 2 * normal(batch, 2 * points, *sites)
    tensors = (
        images,
        offsets,
        normal(outs, ins // groups, side, side),
        normal(outs),
        normal(batch, points, *sites),
    )
    *first, mask = (x.requires_grad_() for x in tensors)
    forward = partial(torchvision.ops.deform_conv2d, *first, stride, side // 2, mask=mask)
    grad = torch.randn_like(forward())
    return [forward, lambda: torch.autograd.grad(forward(), tensors, grad)]


def _round(step: Step, calls: int) -> float:
    """As in kernel_timer.cc, the GPU is held until the whole round is queued."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(30_000_000)
    step()
    start.record()
    for _ in range(calls):
        step()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / calls


def _milliseconds(step: Step) -> float:
    step()  # cuDNN chooses its algorithms.
    calls = min(max(int(5 / _round(step, 1)), 1), 10)
    return statistics.median(_round(step, calls) for _ in range(3))


def measure(function: str, precision: str, *sizes: Any) -> list[float]:
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "-tf32"
    dtype = {"-bf16": torch.bfloat16, "-f16": torch.float16}.get(precision, torch.float32)
    make = partial(globals()[function], partial(torch.randn, dtype=dtype, device="cuda"))
    times = [[_milliseconds(step) for step in make(other, *sizes)] for other in (False, True)]
    return [min(each) for each in zip(*times, strict=True)]


if __name__ == "__main__":
    torch.ones(8, 8, device="cuda").square().mm(torch.ones(8, 8, device="cuda"))  # Starts CUDA.
    for line in sys.stdin:
        fcntl.flock(int(sys.argv[1]), fcntl.LOCK_EX)
        print(json.dumps(measure(*json.loads(line))), flush=True)

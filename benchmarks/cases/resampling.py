"""grid_sample near the identity, and DCNv2 with a mask and a bias. Moves deviate by 2 pixels."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from benchmarks.case import PRECISIONS, Case, Dice, Op, Peer, Row, by, normal, require_close
from benchmarks.kernels import KernelTimer
from tests.reference import resampling as reference

_PRECISIONS = PRECISIONS | {"-f16": (np.float16, "float16", 1e-3)}


class Portable(Case):
    """Its stock form is that of `diffops.portable()`."""

    grad: np.ndarray

    def stock(self, xla: bool) -> Callable[..., Any]:
        import diffops

        return diffops.portable()(self.call)


class Warp(Portable):
    def __init__(
        self,
        shape: Sequence[int],
        precision: str = "",
        mode: str = "bilinear",
        padding: str = "zeros",
    ) -> None:
        dtype, name, tolerance = _PRECISIONS[precision]
        sizes = np.array(shape[-2:0:-1], np.float32)
        pixels = np.moveaxis(np.indices(shape[1:-1], np.float32)[::-1], 0, -1)
        grid = (pixels + 0.5 + normal(2, (*shape[:-1], len(sizes)), scale=2)) * (2 / sizes) - 1
        self.inputs, self.grad = [normal(0, shape, dtype), grid], normal(1, shape, dtype)
        self.options: dict[str, Any] = {"mode": mode, "padding_mode": padding}
        self.tolerance = max(tolerance, 1e-3)  # A position's rounding may change its pixels.
        self.description = f"{by(*shape)}, {mode}, {padding}, {name}"
        self.torch = "grid_sample", precision, list(shape), mode, padding

    def call(self, *inputs: Any) -> Any:
        import diffops

        return diffops.grid_sample(*inputs, **self.options)

    def run_kernels(self, timer: KernelTimer) -> list[Any]:
        images, grid, grad = *self.inputs, self.grad
        run = partial(timer.run, **self.options, volume=grid.shape[-1] == 3)
        grid, grad = (x.reshape(len(x), -1, *x.shape[-2:]) for x in (grid, grad))
        found = run("GridSample", images, grid) + run("GridSampleGrad", images, grid, grad)
        # The op has rows of points, where a volume has slices of them.
        shapes = images.shape, images.shape, self.inputs[1].shape
        return [
            x.reshape(y) if isinstance(x, np.ndarray) else x
            for x, y in zip(found, shapes, strict=True)
        ]

    def check(self, results: Sequence[np.ndarray]) -> None:
        """The last example's last rows, or all of it for the gradient to a small one."""
        images, grid, grad = (x[-1:] for x in (*self.inputs, self.grad))
        whole = images.size < 2**21
        rows = slice(0 if whole else -2, None)
        output, to_images, to_grid = reference.grid_sample(
            images, grid[:, rows], grad=grad[:, rows], **self.options
        )
        found = [x[-1:].reshape(*grid.shape[:-1], -1) for x in results]
        require_close(
            self.tolerance, [found[0][:, rows], found[2][:, rows]], output=output, grid=to_grid
        )
        if whole:
            require_close(self.tolerance, found[1:2], images=to_images)


class Convolution(Portable):
    def __init__(
        self,
        shape: Sequence[int],
        filters: int,
        precision: str = "",
        side: int = 3,
        stride: int = 1,
        groups: int = 1,
        movers: int = 1,
    ) -> None:
        dtype, name, tolerance = _PRECISIONS[precision]
        sites, points = (shape[0], *(-(x // -stride) for x in shape[1:3])), movers * side**2
        window = side, side, shape[3] // groups
        kernel = normal(3, (*window, filters), dtype, math.prod(window) ** -0.5)
        offsets, mask = normal(2, (*sites, 2 * points), scale=2), normal(4, (*sites, points))
        self.inputs = [normal(0, shape, dtype), offsets, kernel, normal(5, [filters], dtype), mask]
        self.grad, self.tf32 = normal(1, (*sites, filters), dtype), name == "TF32"
        self.options: dict[str, Any] = {"strides": [stride] * 2, "padding": [side // 2] * 2}
        self.options |= {"dilation_rate": [1, 1], "groups": groups}
        self.tolerance = 2 * tolerance
        words = [by(*shape[:3]), f"{shape[3]} to {filters}", f"{by(side, side)} taps"]
        extras = {"stride": stride, "groups": groups, "offset groups": movers}
        self.description = ", ".join(
            [*words, *(f"{k} {x}" for k, x in extras.items() if x > 1), name]
        )
        self.torch = "deform_conv2d", precision, list(shape), filters, side, stride, groups, movers

    def call(self, *inputs: Any) -> Any:
        import diffops

        return diffops.modulated_deformable_conv2d(*inputs[:4], mask=inputs[4], **self.options)

    def run_kernels(self, timer: KernelTimer) -> list[Any]:
        (*first, bias, mask), run = self.inputs, partial(timer.run, **self.options)
        output = run("ModulatedDeformableConv2D", *first, [mask], [bias])
        *to_first, to_mask = run("ModulatedDeformableConv2DGrad", *first, [mask], self.grad)
        return [
            *output,
            *to_first,
            timer.run("BiasActivationGrad", self.grad, self.grad)[1],
            to_mask,
        ]

    def check(self, results: Sequence[np.ndarray]) -> None:
        """The last example's first rows. The kernel's gradient must give the output's loss."""
        images, offsets, kernel, bias, mask = self.inputs
        top = max(2**12 // offsets.shape[2] // 8, 1)
        cut = [x[-1:, :top] for x in (offsets, mask, self.grad)]
        found = reference.modulated_deformable_conv2d(
            images[-1:], cut[0], kernel, bias, cut[1], grad=cut[2], **self.options
        )
        ours = [results[i][-1:, :top] for i in (0, 2, 5)]
        require_close(self.tolerance, ours, output=found[0], offsets=found[2], mask=found[5])
        # The output is linear in the images and in the kernel.
        terms = (np.float32(results[0]) - np.float32(bias)) * np.float32(self.grad)
        for name, x, gradient in ("images", images, results[1]), ("kernel", kernel, results[3]):
            error = (np.float32(x) * np.float32(gradient)).sum(dtype="f8") - terms.sum(dtype="f8")
            if not abs(error) <= 10 * self.tolerance * np.linalg.norm(terms):
                raise AssertionError(f"The gradient to the {name} misses the loss by {error:.2g}.")


def _row(peer: str, kind: Callable[..., Case], shape: Sequence[int], *rest: Any) -> Row:
    def make(on_gpu: bool) -> Case:
        return kind(shape if on_gpu else [1, *shape[1:]], *rest)

    return Row(make, Peer(peer))


def _random_warp(dice: Dice) -> Case:
    channels = dice.channels([1, 3, 4, 16, 64, 256], [2, 5, 7, 21, 77])
    shape = [*dice.images(8, max(channels, 3)), channels]
    if dice.trait == "volume":
        shape[1:3] = [max(round((shape[1] * shape[2]) ** (1 / 3)), 2)] * 3
    mode = dice.one_of(
        "bilinear", "bilinear", "nearest", "bilinear" if len(shape) == 5 else "bicubic"
    )
    return Warp(
        shape, dice.precision("", "", "-f16"), mode, dice.one_of("zeros", "border", "reflection")
    )


def _random_convolution(dice: Dice) -> Case:
    channels, filters = (dice.channels([16, 32, 64, 128, 256], [3, 21, 45, 77]) for _ in "io")
    groups = movers = 1
    if dice.trait == "groups":
        groups, movers = dice.one_of(2, 4, 16), dice.one_of(1, 2, 8)
    side, stride = dice.one_of(1, 3, 3, 3, 5), dice.one_of(1, 1, 1, 2)
    shape = [*dice.images(7, max(channels, filters, 2 * movers * side**2) * 2), channels]
    return Convolution(
        shape, filters, dice.precision("", "-tf32", "-f16"), side, stride, groups, movers
    )


_WARPS = {
    "features": (16, 128, 256, 64),
    "colour": (16, 512, 512, 3),
    "volume": (2, 160, 192, 160, 4),
}
_LAYERS = {"wide": (8, 50, 84, 256), "large": (16, 128, 128, 64)}
OPS = {
    "grid_sample": Op(
        {f"warp-{name}": _row("PyTorch", Warp, shape) for name, shape in _WARPS.items()},
        _random_warp,
        traits=["non-square", "volume"],
        grown=lambda on_gpu, times: Warp([(4 if on_gpu else 1) * times, 128, 256, 64]),
        small=partial(Warp, [1, 2, 2, 1]),
        has_torch=True,
        gpu_page="warp-features warp-colour warp-volume",
        cpu_page="warp-features warp-colour",
    ),
    "dcnv2": Op(
        {
            f"dcnv2-{name}{precision}": _row("torchvision", Convolution, shape, shape[3], precision)
            for name, shape in _LAYERS.items()
            for precision in ("", "-tf32", "-f16")
        },
        _random_convolution,
        traits=["non-square", "groups"],
        grown=lambda on_gpu, times: Convolution(
            [(4 if on_gpu else 1) * times, 128, 128, 64], 64, "-tf32" * on_gpu
        ),
        small=partial(Convolution, [1, 2, 2, 4], 4),
        has_torch=True,
        gpu_page="dcnv2-wide-tf32 dcnv2-wide-f16 dcnv2-large-tf32 dcnv2-large-f16",
        cpu_page="dcnv2-wide dcnv2-large",
    ),
}

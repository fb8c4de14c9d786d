"""Calls of grid_sample and DCNv2 over every option, and what PyTorch and torchvision make of them.

With those installed, `python -m tests.torch_calls FILE` writes tests/data/torch_sampling.npz anew.
"""

import itertools
import sys
import zlib

import numpy as np

GRIDS = {
    f"{axes}-{mode}-{padding}-{align}": (
        axes,
        {"mode": mode, "padding_mode": padding, "align_corners": align},
    )
    for axes, mode, padding, align in itertools.product(
        (2, 3), ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection"), (False, True)
    )
    if (axes, mode) != (3, "bicubic")
}
# The kernel's size, offset groups, whether it has a mask, the output's size and the options.
CONVOLUTIONS = {
    "plain": ((3, 3), 1, True, (5, 6), {"padding": 1}),
    "unmasked": ((3, 3), 1, False, (3, 4), {"padding": 0}),
    "still": ((3, 3), 1, True, (5, 6), {"padding": 1}),
    "strided": ((3, 2), 2, True, (3, 3), {"padding": (1, 2), "strides": (2, 3)}),
    "dilated": ((2, 3), 3, True, (6, 2), {"padding": (2, 0), "dilation_rate": (3, 2)}),
    "grouped": ((1, 3), 3, True, (3, 2), {"padding": 0, "groups": 2, "strides": 2}),
    "depthwise": ((3, 1), 1, False, (3, 6), {"padding": 0, "groups": 6}),
}


def arrays_of(name):
    """The inputs, and then the gradient to the output. NumPy keeps RandomState's stream fixed."""
    rng = np.random.RandomState(zlib.crc32(name.encode()))
    if name in GRIDS:
        axes = GRIDS[name][0]
        sizes, points = (4, 3, 5)[-axes:], (2, 3, 4)[-axes:]
        grid = rng.randn(2, *points, axes) * 1.5
        grid.reshape(-1)[:6] = -1, 0, 1, 0, 3, -3  # On borders and centres, and ties.
        arrays = rng.randn(2, *sizes, 3), grid, rng.randn(2, *points, 3)
    else:
        window, movers, masked, sites, options = CONVOLUTIONS[name]
        points, each = movers * window[0] * window[1], 6 // options.get("groups", 1)
        offsets = rng.randn(2, *sites, 2 * points) * 2 * (name != "still")
        masks = [rng.rand(2, *sites, points)] * masked
        weights = rng.randn(*window, each, 6), rng.randn(6)
        arrays = rng.randn(2, 5, 6, 6), offsets, *weights, *masks, rng.randn(2, *sites, 6)
    return [np.float32(x) for x in arrays]


def by_torch(name):
    import torch
    import torchvision

    *inputs, grad = map(torch.tensor, arrays_of(name))
    images, points, *rest = (x.requires_grad_() for x in inputs)
    if name in GRIDS:
        output = torch.nn.functional.grid_sample(images.movedim(-1, 1), points, **GRIDS[name][1])
    else:
        (kernel, bias, *masks), options = rest, CONVOLUTIONS[name][-1]
        output = torchvision.ops.deform_conv2d(
            *(images.movedim(-1, 1), points.movedim(-1, 1), kernel.permute(3, 2, 0, 1), bias),
            *(options.get("strides", 1), options["padding"], options.get("dilation_rate", 1)),
            *(x.movedim(-1, 1) for x in masks),
        )
    output = output.movedim(1, -1)
    return [x.detach().numpy() for x in (output, *torch.autograd.grad(output, inputs, grad))]


if __name__ == "__main__":
    found = {
        name: np.concatenate([x.ravel() for x in by_torch(name)]) for name in GRIDS | CONVOLUTIONS
    }
    np.savez_compressed(sys.argv[1], **found)

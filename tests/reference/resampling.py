"""NumPy models of grid_sample and DCNv2, in float64.

Each function returns [output], or with `grad` the output and the gradient to each array.
"""

import itertools

import numpy as np

from tests.reference.sampling import window_layout


def _pad(at, size, padding_mode, align_corners):
    if padding_mode == "reflection":
        low, high = (0, size - 1) if align_corners else (-0.5, size - 0.5)
        if high > low:
            at = high - abs((at - low) % (2 * (high - low)) - (high - low))
    return at if padding_mode == "zeros" else at.clip(0, size - 1)


def _keys(distance, a=-0.75):
    near, far = [a + 2, -a - 3, 0, 1], [a, -5 * a, 8 * a, -4 * a]
    return np.where(distance < 1, np.polyval(near, distance), np.polyval(far, distance))


def _taps(at, size, mode, *padding):
    """Along one axis: each pixel's number and its weight."""
    if mode == "bicubic":
        pixels = [np.floor(at) + step for step in (-1, 0, 1, 2)]
        return [(_pad(x, size, *padding), _keys(abs(at - x))) for x in pixels]
    at = _pad(at, size, *padding)
    if mode == "nearest":
        return [(np.rint(at), np.ones_like(at))]
    return [(x, 1 - abs(at - x)) for x in (np.floor(at), np.floor(at) + 1)]


def _corners(images, at, *options):
    """Yields each corner's index into the images, and its weight."""
    sizes = images.shape[1:-1]
    along = [_taps(at[..., -1 - i], size, *options) for i, size in enumerate(sizes)]
    for corner in itertools.product(*along):
        index, weight = [np.indices(at.shape[:-1])[0]], 1
        for (pixel, share), size in zip(corner, sizes, strict=True):
            index.append(pixel.clip(0, size - 1).astype(int))
            weight = weight * share * (index[-1] == pixel)
        yield tuple(index), weight[..., None]


def resample(
    images, positions, *, mode="bilinear", padding_mode="zeros", align_corners=True, grad=None
):
    """The gradient to the positions is a difference, taken forwards."""
    images, at = np.asarray(images, np.float64), np.asarray(positions, np.float64)
    options = mode, padding_mode, align_corners

    def read(at):
        return sum(weight * images[index] for index, weight in _corners(images, at, *options))

    output = read(at)
    if grad is None:
        return [output]
    grad, to_images = np.asarray(grad, np.float64), np.zeros_like(images)
    for index, weight in _corners(images, at, *options):
        np.add.at(to_images, index, weight * grad)
    slopes = [(read(at + step) - output) * 2.0**27 for step in np.eye(at.shape[-1]) / 2.0**27]
    return [
        output,
        to_images,
        np.stack([(x * grad).sum(-1) for x in slopes], -1) * (mode != "nearest"),
    ]


def grid_sample(images, grid, *, align_corners=False, **options):
    sizes = np.array(np.shape(images)[-2:0:-1])
    scale = (sizes - align_corners) / 2
    at = np.asarray(grid, np.float64) * scale + (sizes - 1) / 2
    found = resample(images, at, align_corners=align_corners, **options)
    return found[:2] + [x * scale for x in found[2:]]


def modulated_deformable_conv2d(
    images, offsets, kernel, bias=None, mask=None, *, groups=1, grad=None, **window
):
    images, offsets, kernel = (np.asarray(x, np.float64) for x in (images, offsets, kernel))
    (*size, each, filters), channels = kernel.shape, images.shape[-1]
    sites, taps = offsets.shape[:3], size[0] * size[1]
    moves = offsets.reshape(*sites, -1, taps, 2)
    weights = np.ones(moves.shape[:-1]) if mask is None else np.float64(mask)
    weights = weights.reshape(*moves.shape[:-1], 1)
    (rows, columns), (down, across) = window_layout(images.shape[1:3], size, **window)
    rows = rows[: sites[1]]  # The first rows may stand for all.
    steps = np.array(list(itertools.product(down, across)))
    centres = np.stack(np.meshgrid(rows, columns, indexing="ij"), -1)[:, :, None, None]
    at = (centres + steps + moves)[..., ::-1]
    dense = np.zeros((taps, channels, filters))
    blocks = [
        (
            slice(None),
            slice(g * each, (g + 1) * each),
            slice(g * filters // groups, (g + 1) * filters // groups),
        )
        for g in range(groups)
    ]
    for block in blocks:
        dense[block] = kernel.reshape(taps, each, filters)[..., block[2]]

    parts = np.split(np.arange(channels), moves.shape[3])
    plain = [resample(images[..., c], at[:, :, :, g])[0] for g, c in enumerate(parts)]
    samples = np.concatenate([x * weights[:, :, :, g] for g, x in enumerate(plain)], -1)
    output = np.tensordot(samples, dense, 2) + (0 if bias is None else np.float64(bias))
    if grad is None:
        return [output]
    grad = np.asarray(grad, np.float64)
    to_samples, to_dense = (
        np.tensordot(grad, dense, (3, 2)),
        np.tensordot(samples, grad, [range(3)] * 2),
    )
    back = [
        resample(images[..., c], at[:, :, :, g], grad=to_samples[..., c] * weights[:, :, :, g])
        for g, c in enumerate(parts)
    ]
    to_mask = np.stack(
        [(to_samples[..., c] * x).sum(-1) for c, x in zip(parts, plain, strict=True)], 3
    )
    return [
        output,
        np.concatenate([x[1] for x in back], -1),
        np.stack([x[2][..., ::-1] for x in back], 3).reshape(offsets.shape),
        np.concatenate([to_dense[block] for block in blocks], -1).reshape(kernel.shape),
        *([] if bias is None else [grad.sum((0, 1, 2))]),
        *([] if mask is None else [to_mask.reshape(np.shape(mask))]),
    ]

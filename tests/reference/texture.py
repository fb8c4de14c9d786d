"""A NumPy model of texture lookups, in float64, for one image."""

import numpy as np


def _halve(size):
    """The matrix that averages a row of `size` over each of `size // 2` equal stretches."""
    edges = np.linspace(0, size, max(size // 2, 1) + 1)[:, None]
    texels = np.arange(size)
    overlap = np.clip(np.minimum(edges[1:], texels + 1) - np.maximum(edges[:-1], texels), 0, 1)
    return overlap / overlap.sum(1, keepdims=True)


def pyramid(image):
    levels = [np.float64(image)]
    while max(levels[-1].shape[:2]) > 1:
        down, across = map(_halve, levels[-1].shape[:2])
        levels.append(np.einsum("ay,bx,yxc->abc", down, across, levels[-1], optimize=True))
    return levels


def _fetch(image, x, y, wrap):
    height, width = image.shape[:2]
    if wrap == "repeat":
        return image[::-1][y % height, x % width]
    return image[::-1][y.clip(0, height - 1), x.clip(0, width - 1)]


def _linear(image, uv, wrap):
    at = uv * image.shape[1::-1] - 0.5
    total = 0
    for corner in (0, 0), (0, 1), (1, 0), (1, 1):
        texel = np.floor(at).astype(int) + corner
        weight = (1 - np.abs(at - texel)).prod(-1, keepdims=True)
        total = total + weight * _fetch(image, texel[..., 0], texel[..., 1], wrap)
    return total


def texture(image, uv, derivatives=None, filter="linear", wrap="repeat"):
    image, uv = np.float64(image), np.float64(uv)
    if filter == "nearest":
        return _fetch(
            image, *np.moveaxis(np.floor(uv * image.shape[1::-1]).astype(int), -1, 0), wrap
        )
    if filter == "linear":
        return _linear(image, uv, wrap)
    levels = pyramid(image)
    step = np.linalg.norm(np.float64(derivatives) * image.shape[1::-1], axis=-1).max(-1)
    level = np.minimum(np.log2(np.maximum(step, 1)), len(levels) - 1)[..., None]
    return sum(
        np.maximum(1 - abs(level - i), 0) * _linear(x, uv, wrap) for i, x in enumerate(levels)
    )

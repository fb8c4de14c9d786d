"""NumPy models of deformable attention and DCNv4, in float64.

Each function returns [output], or with `grad` the output and the gradients to values, positions
and weights.
"""

import itertools

import numpy as np


def _sample(image, x, y, weights, grad):
    """image [B,H,W,M,D]; x, y and weights [B,Q,M,P], in pixels; grad [B,Q,M,D] or None."""
    batch, height, width, heads, channels = image.shape
    output = np.zeros((*x.shape[:3], channels))
    d_image, d_x, d_y, d_weights = (np.zeros(t.shape) for t in (image, x, y, weights))
    with np.errstate(invalid="ignore"):
        near = (np.abs(x) < 1e9) & (np.abs(y) < 1e9)
    x, y = np.where(near, x, -9), np.where(near, y, -9)
    b, _, m, _ = np.indices(x.shape)
    for down, right in itertools.product([0, 1], repeat=2) if height * width else ():
        column, row = np.floor(x).astype(int) + right, np.floor(y).astype(int) + down
        inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
        at = b, row.clip(0, height - 1), column.clip(0, width - 1), m
        values = np.where(inside[..., None], image[at], 0)
        along_x, along_y = 1 - np.abs(x - column), 1 - np.abs(y - row)
        share = inside * weights * along_x * along_y
        output += np.einsum("bqmp,bqmpd->bqmd", share, values)
        if grad is None:
            continue
        dot = np.einsum("bqmd,bqmpd->bqmp", grad, values)
        d_weights += along_x * along_y * dot
        d_x += weights * (2 * right - 1) * along_y * dot
        d_y += weights * (2 * down - 1) * along_x * dot
        flat = np.ravel_multi_index(at, (batch, height, width, heads)).ravel()
        for c in range(channels):
            terms = (share * grad[..., c, None]).ravel()
            d_image[..., c] += np.bincount(flat, terms, d_image[..., c].size).reshape(
                image.shape[:4]
            )
    return output, d_image, np.stack([d_x, d_y], -1), d_weights


def deformable_attention(
    value,
    level_shapes,
    locations,
    weights,
    *,
    softmax=False,
    points_per_level=None,
    sampling="bilinear",
    grad=None,
):
    value, locations, weights = (np.asarray(x, np.float64) for x in (value, locations, weights))
    batch, _, heads, channels = value.shape
    shape, queries = weights.shape, weights.shape[1]
    counts = points_per_level or [shape[-1]] * len(level_shapes)
    weights = weights.reshape(batch, queries, heads, sum(counts))
    locations = locations.reshape(*weights.shape, 2)
    if softmax:
        weights = np.exp(weights - weights.max(-1, keepdims=True, initial=-np.inf))
        weights /= weights.sum(-1, keepdims=True)
    g = None if grad is None else np.float64(grad).reshape(batch, queries, heads, channels)

    output, d_value, d_locations, d_weights = 0, [], [], []
    first_pixel = first_point = 0
    for (height, width), count in zip(level_shapes, counts, strict=True):
        image = value[:, first_pixel : first_pixel + height * width]
        points = slice(first_point, first_point + count)
        first_pixel, first_point = first_pixel + height * width, first_point + count
        size = np.array([width, height])
        at = locations[..., points, :] * size - 0.5
        if sampling == "discrete":
            at, size = np.floor(at + 1).clip(0, size - 1), 0
        grid = image.reshape(batch, height, width, heads, channels)
        found = _sample(grid, at[..., 0], at[..., 1], weights[..., points], g)
        output += found[0]
        d_value.append(found[1].reshape(image.shape))
        d_locations.append(found[2] * size)
        d_weights.append(found[3])
    output = output.reshape(batch, queries, heads * channels)
    if grad is None:
        return [output]
    d_weights = np.concatenate(d_weights, -1)
    if softmax:
        d_weights = weights * (d_weights - (weights * d_weights).sum(-1, keepdims=True))
    d_locations = np.concatenate(d_locations, -2).reshape(*shape, 2)
    return [output, np.concatenate(d_value, 1), d_locations, d_weights.reshape(shape)]


def window_layout(size, kernel_size, strides=1, padding="same", dilation_rate=1):
    """For rows and then columns: each output's centre, and each tap's distance from it."""
    kernel, stride, dilation = (
        np.broadcast_to(x, 2) for x in (kernel_size, strides, dilation_rate)
    )
    radius = dilation * (kernel - 1) // 2
    pad = np.broadcast_to(
        {"same": radius, "valid": 0}[padding] if isinstance(padding, str) else padding, 2
    )
    outputs = (np.array(size) + 2 * pad - dilation * (kernel - 1) - 1) // stride + 1
    centres = [np.arange(outputs[i]) * stride[i] - pad[i] + radius[i] for i in range(2)]
    return centres, [np.arange(kernel[i]) * dilation[i] - radius[i] for i in range(2)]


def deformable_conv2d(
    images,
    offsets,
    weights,
    kernel_size,
    *,
    offset_scale=1.0,
    remove_center=False,
    grad=None,
    **window,
):
    images, offsets, weights = (np.asarray(x, np.float64) for x in (images, offsets, weights))
    batch, height, width, channels = images.shape
    _, out_height, out_width, groups, count = weights.shape
    (rows, columns), (down, across) = window_layout((height, width), kernel_size, **window)
    taps = list(itertools.product(across, down))
    if remove_center:
        taps.remove((across[len(across) // 2], down[len(down) // 2]))
    centres = np.stack(np.meshgrid(columns, rows), -1)[:, :, None, None]
    at = centres + (np.reshape(taps, (-1, 2)) + offsets) * offset_scale

    items = batch, out_height * out_width, groups
    output, d_images, d_at, d_weights = _sample(
        images.reshape(batch, height, width, groups, channels // groups),
        at[..., 0].reshape(*items, count),
        at[..., 1].reshape(*items, count),
        weights.reshape(*items, count),
        None if grad is None else np.float64(grad).reshape(*items, channels // groups),
    )
    results = [
        output.reshape(batch, out_height, out_width, channels),
        d_images.reshape(images.shape),
        offset_scale * d_at.reshape(offsets.shape),
        d_weights.reshape(weights.shape),
    ]
    return results[:1] if grad is None else results

"""The inputs of every benchmark, as seeded NumPy arrays."""

from collections.abc import Sequence

import numpy as np

Arrays = tuple[np.ndarray, ...]

# name: (batch, width, in_channels, out_channels, kernel, dilation, padding)
CONV1D = {
    "large_batch": (100_000, 100, 32, 32, 30, 1, "valid"),
    "sensor": (16_384, 128, 9, 64, 5, 1, "same"),
    "genome": (512, 1000, 4, 320, 26, 1, "valid"),
    "wavenet": (32, 16_000, 64, 64, 3, 64, "causal"),
    "wide": (64, 1024, 256, 256, 7, 1, "same"),
}

# name: (rows, in_features, out_features)
INNER_PRODUCT = {
    "square": (4096, 4096, 4096),
    "ffn": (88_892, 256, 1024),
    "serving": (16, 4096, 4096),
}

# name: (batch, queries); None stands for one query per pixel of every level.
ATTENTION = {"encoder": (4, None), "decoder": (16, 900)}
LEVELS = ((100, 167), (50, 84), (25, 42), (13, 21))  # (height, width)

# name: (batch, height, width, groups, group_channels); 3x3, stride 1, same padding.
DEFORMABLE_CONV = {"stage1": (64, 56, 56, 4, 32), "detection": (2, 200, 320, 4, 32)}

# name: (batch, image size, mesh kind, mesh parameter)
SCENES = {
    "fitting": (64, 256, "blob", 100),  # 20,000 faces
    "dense": (8, 1024, "blob", 708),  # 1,002,528 faces, most under a pixel
    "coarse": (16, 1024, "blob", 10),  # 200 large faces
    "soup": (8, 512, "soup", 10_000),  # heavy overdraw, many intersections
}


def pixel_centres(levels: Sequence[tuple[int, int]]) -> np.ndarray:
    """Returns [S,2] as (x, y), from 0 to 1 across each level."""
    grids = [np.meshgrid((np.arange(w) + 0.5) / w, (np.arange(h) + 0.5) / h) for h, w in levels]
    return np.concatenate([np.stack(grid, -1).reshape(-1, 2) for grid in grids])


def attention(
    name: str, batch: int | None = None, heads: int = 8, channels: int = 32, points: int = 4
) -> Arrays:
    """Returns value [B,S,M,D], locations [B,Q,M,L,P,2] as (x, y), logits [B,Q,M,L,P]."""
    rng = np.random.default_rng(0)
    default_batch, queries = ATTENTION[name]
    batch = batch or default_batch
    centres = pixel_centres(LEVELS)[None] if queries is None else rng.random((batch, queries, 2))
    shape = (batch, centres.shape[1], heads, len(LEVELS), points)
    offsets = 3.0 * rng.standard_normal((*shape, 2), np.float32)  # in pixels of each level
    sizes = np.array(LEVELS)[:, None, ::-1]
    locations = (centres[:, :, None, None, None] + offsets / sizes).astype(np.float32)
    pixels = sum(h * w for h, w in LEVELS)
    value = rng.standard_normal((batch, pixels, heads, channels), np.float32)
    return value, locations, rng.standard_normal(shape, np.float32)


def deformable_conv(name: str, batch: int | None = None) -> Arrays:
    """Returns image [B,H,W,G*C], offsets [B,H,W,G,9,2] in pixels, weights [B,H,W,G,9]."""
    rng = np.random.default_rng(0)
    default_batch, height, width, groups, channels = DEFORMABLE_CONV[name]
    shape = (batch or default_batch, height, width)
    return (
        rng.standard_normal((*shape, groups * channels), np.float32),
        2.0 * rng.standard_normal((*shape, groups, 9, 2), np.float32),
        rng.standard_normal((*shape, groups, 9), np.float32),
    )


def scene(name: str, batch: int | None = None) -> Arrays:
    """Returns background [B,H,W,3], clip-space vertices [B,V,4], colours [B,V,3], faces [F,3]."""
    default_batch, size, kind, count = SCENES[name]
    return dress(batch or default_batch, size, kind, count)


def dress(batch: int, size: int, kind: str, count: int) -> Arrays:
    """A scene of any size, with random colours and backgrounds."""
    rng = np.random.default_rng(0)
    points, faces = blob(count) if kind == "blob" else soup(count, rng)
    vertices = np.stack([project(points, 0.3 + 0.1 * i) for i in range(batch)])
    colours = rng.random((batch, len(points), 3), np.float32)
    background = rng.random((batch, size, size, 3), np.float32)
    return background, vertices.astype(np.float32), colours, faces.astype(np.int32)


def floor(batch: int = 16) -> Arrays:
    """Returns a texture [1024,1024,3], and uv [B,512,512,2] with its derivatives [B,512,512,2,2].

    Each image is a turned floor in perspective, whose pixels span from half a texel to about 50.
    """
    rng = np.random.default_rng(0)
    row, column = np.mgrid[:512, :512] / 512
    ground = np.stack([column - 0.5, np.ones_like(row)], -1) / (0.4 + 3.6 * row[..., None])
    turns = [np.array([[np.cos(a), np.sin(a)], [-np.sin(a), np.cos(a)]]) for a in range(batch)]
    uv = np.stack([ground @ turn for turn in turns])
    derivatives = np.stack(np.gradient(uv, axis=(2, 1)), -2)
    texels = rng.random((1024, 1024, 3), np.float32)
    return texels, uv.astype(np.float32), derivatives.astype(np.float32)


def blob(n: int) -> Arrays:
    """A bumpy sphere of 2 * n * n faces, open by a sliver at each pole."""
    lat, lon = np.meshgrid(
        np.linspace(0.01, np.pi - 0.01, n + 1), np.arange(n) * 2 * np.pi / n, indexing="ij"
    )
    radius = 1 + 0.15 * np.sin(5 * lat) * np.cos(4 * lon)
    unit = np.stack([np.sin(lat) * np.cos(lon), np.cos(lat), np.sin(lat) * np.sin(lon)], -1)
    index = np.arange((n + 1) * n).reshape(n + 1, n)
    right = np.roll(index, -1, axis=1)
    a, b, c, d = index[:-1], right[:-1], index[1:], right[1:]
    faces = np.stack([a, b, c, b, d, c], -1).reshape(-1, 3)
    return (radius[..., None] * unit).reshape(-1, 3), faces


def soup(n: int, rng: np.random.Generator, size: float = 0.08) -> Arrays:
    points = rng.uniform(-0.8, 0.8, (n, 1, 3)) + size * rng.standard_normal((n, 3, 3))
    return points.reshape(-1, 3), np.arange(3 * n).reshape(n, 3)


def project(points: np.ndarray, angle: float) -> np.ndarray:
    distance, focal, near, far = 3.5, 2.5, 1.0, 10.0
    cos, sin = np.cos(angle), np.sin(angle)
    x, y, z = points.T
    x, depth = cos * x + sin * z, distance + sin * x - cos * z
    clip_z = ((far + near) * depth - 2 * far * near) / (far - near)
    return np.stack([focal * x, focal * y, clip_z, depth], -1)

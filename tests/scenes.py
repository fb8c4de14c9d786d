"""Scenes for the rasteriser's tests, as (background, vertices, colors, faces)."""

import functools

import numpy as np

from benchmarks import workloads
from diffops import render
from examples.fox import meshing, model

QUAD = np.array([[0, 1, 2], [0, 2, 3]])


def dress(rng, vertices, faces, height, width, channels=3, dtype=np.float64):
    """Gives batched vertices random colours and backgrounds."""
    background = rng.random((len(vertices), height, width, channels))
    colors = rng.random((*vertices.shape[:2], channels))
    return (*(x.astype(dtype) for x in (background, vertices, colors)), faces)


def soup(rng, count, size, batch=2, clipped=False):
    """Unconnected faces about `size` across. Clipped ones cross every plane of the view."""
    spread = 1.3 if clipped else 0.8
    points = rng.uniform(-spread, spread, (batch, count, 1, 3))
    points = (points + size * rng.standard_normal((batch, count, 3, 3))).reshape(batch, -1, 3)
    x, y, z = np.moveaxis(points, -1, 0)
    near, far, distance = (0.3, 1.7, 0.9) if clipped else (0.5, 10, 3)
    w = distance - z
    depth = ((far + near) * w - 2 * far * near) / (far - near)
    return np.stack([distance * x, distance * y, depth, w], -1), np.arange(3 * count).reshape(-1, 3)


def blob(segments, batch=2):
    points, faces = workloads.blob(segments)
    return np.stack([workloads.project(points, 0.3 + i) for i in range(batch)]), faces


def ball(n):
    """The points and faces of a unit sphere of 4 n^2 faces, which has no gap."""
    down, around = np.meshgrid(
        np.linspace(0, np.pi, n + 1), np.arange(2 * n) * np.pi / n, indexing="ij"
    )
    points = np.stack(
        [np.sin(down) * np.cos(around), np.cos(down), np.sin(down) * np.sin(around)], -1
    )
    points[0], points[-1] = [0, 1, 0], [0, -1, 0]
    index = np.arange(points.size // 3).reshape(n + 1, -1)
    index[0], index[-1] = index[0, 0], index[-1, 0]
    right = np.roll(index, -1, 1)
    quads = np.stack([index[:-1], right[:-1], right[1:], index[1:]], -1)
    return np.float32(points.reshape(-1, 3)), quads.reshape(-1, 4)[:, QUAD].reshape(-1, 3)


def hair(rng, count, width=1e-3):
    """Long, thin faces in the middle of the image."""
    root = rng.uniform(-0.4, 0.4, (count, 3))
    corners = (
        root,
        root + width * rng.normal(size=root.shape),
        root + rng.uniform(-0.5, 0.5, root.shape),
    )
    points = np.stack(corners, 1).reshape(-1, 3)
    return np.c_[points, np.ones(3 * count)], np.arange(3 * count).reshape(-1, 3)


def seen(points):
    """In clip space, for a camera that sees all of the unit ball from above and aside."""
    return render.project(points, render.look_at([2, 1, 3]), render.perspective(0.8))


@functools.cache
def _fox_mesh():
    return meshing.mesh_of(model.distance, model.BOUNDS, spacing=0.05)


def fox(batch=2):
    mesh = _fox_mesh()
    views = [workloads.project(1.2 * mesh.vertices, 0.7 + 2 * i) for i in range(batch)]
    return np.stack(views), np.asarray(mesh.faces)


def sheet(rng, cells, reach=1.3, jitter=0.3):
    """A welded grid of faces in perspective, which fills the image."""
    steps = np.linspace(-reach, reach, cells + 1)
    points = np.stack(np.meshgrid(steps, steps), -1)
    points[1:-1, 1:-1] += rng.uniform(-jitter, jitter, (cells - 1, cells - 1, 2)) * reach / cells
    points = points.reshape(-1, 2)
    w = rng.uniform(1, 2, (len(points), 1)) if jitter else np.ones((len(points), 1))
    vertices = np.concatenate([points * w, rng.uniform(-0.3, 0.3, w.shape), w], -1)
    index = np.arange(len(points)).reshape(cells + 1, -1)
    quads = np.stack([index[:-1, :-1], index[:-1, 1:], index[1:, 1:], index[1:, :-1]], -1)
    return vertices[None], quads.reshape(-1, 4)[:, QUAD].reshape(-1, 3)


def rectangles(size, *shapes, dtype=np.float32):
    """On black, each (left, right, bottom, top, colour, depth); a depth may be a function of x."""
    vertices, colors = [], []
    for left, right, bottom, top, color, depth in shapes:
        for x, y in (left, bottom), (right, bottom), (right, top), (left, top):
            vertices.append([x, y, depth(x) if callable(depth) else depth, 1])
            colors.append([color])
    faces = np.concatenate([QUAD + 4 * i for i in range(len(shapes))])
    return (
        np.zeros((size, size, 1), dtype),
        np.array(vertices, dtype),
        np.array(colors, dtype),
        faces,
    )

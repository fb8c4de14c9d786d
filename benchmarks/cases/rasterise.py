"""The rasteriser: by default, antialiased, and as `shade` with `interpolate`, plain or smooth."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from benchmarks import workloads
from benchmarks.case import Case, Dice, Op, Peer, Row, by, normal, require_close
from benchmarks.kernels import KernelTimer
from tests.reference import antialias, opengl
from tests.reference import rasterise as reference

# name: (batch, image size, mesh, its parameter)
SCENES = {
    "fitting": (64, 256, "blob", 100),
    "dense": (8, 1024, "blob", 708),  # Most faces are under a pixel.
    "coarse": (16, 1024, "blob", 10),
    "soup": (8, 512, "soup", 10_000),  # Heavy overdraw, and many intersections.
}
NVDIFFRAST = {
    "fitting": Peer("nvdiffrast", quoted=(1.47, 1.88)),
    "dense": Peer("nvdiffrast", quoted=(4.53, 5.86), card="H100"),
    "coarse": Peer("nvdiffrast", quoted=(1.55, 4.62)),
    "soup": Peer("nvdiffrast", quoted=(0.514, 0.899)),
}
BEST = NVDIFFRAST | {
    "fitting": Peer("DRTK", quoted=(0.346, 1.02)),
    "dense": Peer("DRTK", quoted=(0.764, 2.12)),
}


class Scene(Case):
    """The reference checks the last image."""

    grad: np.ndarray
    antialias = False
    checked: Any = slice(-1, None)

    def __init__(self, *scene: np.ndarray) -> None:
        *self.inputs, self.faces = scene
        self.grad = normal(1, scene[0].shape)
        self.description = f"{by(*self.grad.shape)}, {len(self.faces):,} faces"

    def call(self, *inputs: Any) -> Any:
        import diffops

        background, vertices, colors = inputs
        return diffops.rasterise(background, vertices, colors, self.faces, antialias=self.antialias)

    def run_kernels(self, timer: KernelTimer) -> list[Any]:
        pixels, ids = timer.run("Rasterise", *self.inputs, self.faces)
        to_background = timer.run("RasteriseBackgroundGrad", self.inputs[0], ids, self.grad)
        to_mesh = timer.run("RasteriseMeshGrad", *self.inputs, self.faces, ids, self.grad)
        return [pixels, *to_background, *to_mesh]

    @cached_property
    def expected(self) -> list[np.ndarray]:
        scene, grad = [*(x[-1:] for x in self.inputs), self.faces], self.grad[-1:]
        ids = reference.face_ids(scene[1][0], self.faces, *grad.shape[1:3])[None]
        shader = [(np.copy, grad)] if isinstance(self, Stages) else []
        return [reference.forward(*scene, ids), *reference.backward(*scene, grad, ids, *shader)]

    def check(self, results: Sequence[np.ndarray]) -> None:
        parts = [x[self.checked] for x in results[:2]] + [x[-1:] for x in results[2:]]
        names = "pixels", "background", "vertices", "colors"
        require_close(2e-3, parts, **dict(zip(names, self.expected, strict=True)))

    def cpu_peer(self) -> Callable[[], Any]:
        return partial(opengl.Renderer(*self.grad.shape[1:3]).draw, *self.inputs, self.faces)


class Antialiased(Scene):
    """The reference is slow, so it checks a window near the edge of the last image.

    That image's gradient is made negligible elsewhere, but not zero, which kernels could skip.
    """

    antialias = True

    def __init__(self, *scene: np.ndarray) -> None:
        super().__init__(*scene)
        vertices, self.size = scene[1][-1], np.array(self.grad.shape[2:0:-1])
        self.points = (vertices[:, :2] / vertices[:, 3:] * [1, -1] + 1) * self.size / 2
        self.side = 12 if len(self.faces) < 100_000 else 4
        chosen = self.points[np.argsort(self.points[:, 0])[len(vertices) // 500]]
        self.corner = (chosen.astype(int) - self.side // 2).clip(0, self.size - self.side)
        self.checked = (slice(-1, None), *(slice(i, i + self.side) for i in self.corner[::-1]))
        self.grad[-1] *= 2**-40
        self.grad[self.checked] *= 2**40

    def run_kernels(self, timer: KernelTimer) -> list[Any]:
        pixels, uncovered = timer.run("Antialias", *self.inputs, self.faces)
        to_background = timer.run("AntialiasBackgroundGrad", self.inputs[0], uncovered, self.grad)
        to_mesh = timer.run("AntialiasGrad", *self.inputs, self.faces, self.grad)
        return [pixels, *to_background, *to_mesh]

    @cached_property
    def expected(self) -> list[np.ndarray]:
        background, vertices, colors = self.inputs
        corners = self.points[self.faces] - self.corner
        near = ((corners.max(1) > -1) & (corners.min(1) < self.side + 1)).all(-1)
        zoom = np.diag([*self.size / self.side, 1, 1])
        zoom[3, :2] = (self.size - self.side - 2 * self.corner) / self.side * [1, -1]
        scene = background[self.checked], vertices[-1:] @ zoom, colors[-1:], self.faces[near]
        to_background, to_vertices, to_colors = antialias.backward(*scene, self.grad[self.checked])
        return [antialias.forward(*scene), to_background, to_vertices @ zoom.T, to_colors]


class Stages(Scene):
    forward_ops = 2

    def call(self, *inputs: Any) -> Any:
        from diffops import render

        background, vertices, colors = inputs
        shader, size = partial(render.interpolate, colors, self.faces), self.grad.shape[1:3]
        return render.shade(
            shader, vertices, self.faces, *size, background=background, antialias=self.antialias
        )

    def run_kernels(self, timer: KernelTimer) -> list[Any]:
        (background, vertices, colors), grad, run = self.inputs, self.grad, timer.run
        mesh, to_depth = (vertices, self.faces), np.zeros(grad.shape[:3], grad.dtype)
        ids, weights, _ = run("Fragments", *mesh, background[0, ..., :0], [], [], [], edges=True)
        [pixels] = run("Interpolate", colors, self.faces, ids, weights, [background])
        [by_image] = run("ShadeByPixelGrad", *mesh, ids, grad, pixels, [], [], [background], [ids])
        [to_background] = run("RasteriseBackgroundGrad", background, ids, grad)
        to_colors, to_weights = run("InterpolateGrad", colors, self.faces, ids, weights, grad)
        [by_weights] = run("FragmentsGrad", *mesh, ids, to_weights, to_depth, [], edges=True)
        to_vertices = timer.download(by_image) + timer.download(by_weights)
        return [pixels, to_background, to_vertices, to_colors]


class Smooth(Stages):
    """The reference checks the last image's coverage, by sampling it four times as finely."""

    antialias, forward_ops = True, 3

    def run_kernels(self, timer: KernelTimer) -> list[Any]:
        (background, vertices, colors), grad, run = self.inputs, self.grad, timer.run
        mesh, to_depth = (vertices, self.faces), np.zeros(grad.shape[:3], grad.dtype)
        ids, weights, _, centres, shares = run("SmoothFragments", *mesh, background[0, ..., :0])
        [layer] = run("Interpolate", colors, self.faces, ids, weights, [])
        [pixels] = run("Blend", layer, background, shares)
        over: list[list[Any]] = [[], [], [background], [centres]]
        [by_image] = run("ShadeByPixelGrad", *mesh, centres, grad, layer, *over)
        to_layer, uncovered = run("BlendGrad", layer, background, shares, grad)
        [to_background] = run("AntialiasBackgroundGrad", background, uncovered, grad)
        to_colors, to_weights = run("InterpolateGrad", colors, self.faces, ids, weights, to_layer)
        [by_weights] = run("FragmentsGrad", *mesh, centres, to_weights, to_depth, [], edges=True)
        to_vertices = timer.download(by_image) + timer.download(by_weights)
        return [pixels, to_background, to_vertices, to_colors]

    def check(self, results: Sequence[np.ndarray]) -> None:
        (background, vertices, colors), (height, width) = self.inputs, self.grad.shape[1:3]
        bare = reference.face_ids(vertices[-1], self.faces, 4 * height, 4 * width) < 0
        bare = bare.reshape(height, 4, width, 4).mean((1, 3))[..., None]
        require_close(0.05, [self.grad[-1] - results[1][-1]], coverage=(1 - bare) * self.grad[-1])
        # The image scales with the colours and the background.
        total = np.vdot(np.float64(results[1]), background) + np.vdot(
            np.float64(results[3]), colors
        )
        require_close(1e-3, [total], colors=np.vdot(np.float64(results[0]), self.grad))


def _scene(kind: type[Scene], shape: Sequence[int], mesh: str, count: int, *soup: float) -> Case:
    """`shape` is the background's. The mesh "huge" is a blob and one face that fills the view."""
    rng = np.random.default_rng(0)
    points, faces = workloads.soup(count, rng, *soup) if mesh == "soup" else workloads.blob(count)
    views = [workloads.project(points, 0.3 + 0.1 * index) for index in range(shape[0])]
    if mesh == "huge":
        corners = [[-1.1, -1.1, 0.99, 1], [3.5, -1.1, 0.99, 1], [-1.1, 3.5, 0.99, 1]]
        views = [np.concatenate([view, corners]) for view in views]
        faces = np.insert(faces, len(faces) // 2, len(points) + np.arange(3), 0)
    colors = rng.random((shape[0], len(views[0]), shape[-1]), np.float32)
    return kind(
        rng.random(shape, np.float32), np.array(views, np.float32), colors, faces.astype(np.int32)
    )


def _random(kind: type[Scene], dice: Dice) -> Case:
    channels, huge = dice.channels([3, 3, 4, 8], [1, 5, 7, 13]), dice.trait == "one huge face"
    batch, height, width = dice.images(96, max(channels, 3))
    faces = min(max(height * width // dice.between(3, 10 if huge else 500), 50), 500_000)
    mesh = "huge" if huge else dice.one_of("blob", "blob", "soup")
    count = faces if mesh == "soup" else math.isqrt(faces // 2)
    return _scene(kind, (batch, height, width, channels), mesh, count, 1.5 / math.sqrt(faces))


def _supersampled(case: Scene) -> Case:
    """The plain picture at 2 by 2 samples a pixel, without the averaging."""
    background, *mesh = case.inputs
    return Stages(background.repeat(2, 1).repeat(2, 2), *mesh, case.faces)


def _op(kind: type[Scene], suffix: str, peers: dict[str, Peer], **page: Any) -> Op:
    def row(name: str, on_gpu: bool) -> Case:
        batch, size, mesh, count = SCENES[name]
        batch //= 8 if kind is Antialiased and not on_gpu else 1
        return _scene(kind, (batch, size, size, 3), mesh, count)

    def grown(on_gpu: bool, times: int) -> Case:
        batch = 32 if on_gpu else 2 if kind.antialias else 8
        return _scene(kind, (batch * times, 256, 256, 3), "blob", 100)

    rows = {name + suffix: Row(partial(row, name), peers.get(name)) for name in SCENES}
    small = None if issubclass(kind, Stages) else partial(_scene, kind, (1, 8, 8, 3), "soup", 1)
    traits = "non-square", "one huge face"
    return Op(rows, partial(_random, kind), traits, grown, small, has_stock=False, **page)


OPS = {
    "rasterise": _op(
        Scene,
        "",
        BEST,
        gpu_page="fitting dense coarse soup",
        cpu_page="fitting dense coarse soup",
        cpu_peer="llvmpipe",
    ),
    "antialias": _op(
        Antialiased,
        "-antialias",
        NVDIFFRAST,
        gpu_page="fitting-antialias dense-antialias coarse-antialias soup-antialias",
        cpu_page="fitting-antialias",
    ),
    "stages": _op(Stages, "-stages", {}, cpu_page="fitting-stages"),
    "smooth": _op(
        Smooth,
        "-smooth",
        NVDIFFRAST,
        gpu_page="fitting-smooth dense-smooth coarse-smooth soup-smooth",
        cpu_page="fitting-smooth",
        rival=_supersampled,
    ),
}

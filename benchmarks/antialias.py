"""The antialiased rasteriser's rows."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from benchmarks import workloads
from benchmarks.case import require_close
from benchmarks.kernels import KernelTimer
from benchmarks.rasterise import Scene
from tests.reference import antialias as reference

SUPERSAMPLED = ("fitting", "soup")  # The others do not fit in memory at 64 times the pixels.


class Antialiased(Scene):
    """The model is slow, so it checks a window near the edge of the last image.

    That image's gradient is made negligible elsewhere, but not zero, which kernels could skip.
    """

    def __init__(self, name: str, on_gpu: bool) -> None:
        super().__init__(name, on_gpu, None if on_gpu else workloads.SCENES[name][0] // 8)
        self.name, self.size = name, self.grad.shape[1]
        self.side = 12 if len(self.faces) < 100_000 else 4
        vertices = self.inputs[1][-1]
        self.points = (vertices[:, :2] / vertices[:, 3:] * [1, -1] + 1) * self.size / 2
        chosen = self.points[np.argsort(self.points[:, 0])[len(vertices) // 500]]
        self.corner = chosen.astype(int) - self.side // 2
        self.window = (slice(-1, None), *(slice(i, i + self.side) for i in self.corner[::-1]))
        self.grad[-1] *= 2**-40
        self.grad[self.window] *= 2**40

    def call(self, *inputs: Any) -> Any:
        import diffops

        background, vertices, colors = inputs
        return diffops.rasterise(background, vertices, colors, self.faces, antialias=True)

    def run_kernels(self, timer: KernelTimer) -> list[np.ndarray]:
        background, vertices, colors = self.inputs
        scene = [*self.inputs, self.faces]
        pixels, uncovered = timer.run("Diffops>Antialias", scene, [background, background[..., 0]])
        to_mesh = timer.run("Diffops>AntialiasGrad", [*scene, self.grad], [vertices, colors])
        to_background = timer.run(
            "Diffops>AntialiasBackgroundGrad", [background, uncovered, self.grad], [background]
        )
        return [pixels, *to_background, *to_mesh]

    @cached_property
    def expected(self) -> list[np.ndarray]:
        background, vertices, colors = self.inputs
        corners = self.points[self.faces] - self.corner
        near = ((corners.max(1) > -1) & (corners.min(1) < self.side + 1)).all(-1)
        zoom = np.diag([self.size / self.side] * 2 + [1, 1])
        zoom[3, :2] = (self.size - self.side - 2 * self.corner) / self.side * [1, -1]
        scene = background[self.window], vertices[-1:] @ zoom, colors[-1:], self.faces[near]
        to_background, to_vertices, to_colors = reference.backward(*scene, self.grad[self.window])
        return [reference.forward(*scene), to_background, to_vertices @ zoom.T, to_colors]

    def check(self, results: Sequence[np.ndarray]) -> None:
        parts = [x[self.window] for x in results[:2]] + [x[-1:] for x in results[2:]]
        names = ["pixels", "background", "vertices", "colors"]
        for name, actual, expected in zip(names, parts, self.expected, strict=True):
            if expected.any() or actual.any():
                require_close(name, actual, expected, 2e-3)

    def tensorflow_peers(self) -> dict[str, tuple[Callable[..., Any], bool]]:
        import tensorflow as tf

        def supersampled(background: Any, *mesh: Any) -> Any:
            larger = tf.image.resize(background, [8 * self.size] * 2, "nearest")
            return tf.nn.avg_pool2d(Scene.call(self, larger, *mesh), 8, 8, "VALID")

        return {"8 x 8 samples": (supersampled, False)} if self.name in SUPERSAMPLED else {}

    def cpu_peers(self) -> dict[str, Callable[[], Any]]:
        return {}


CASES = {f"{name}-antialias": partial(Antialiased, name) for name in workloads.SCENES}

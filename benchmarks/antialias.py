"""The antialiased rasteriser's rows."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from benchmarks import targets, workloads
from benchmarks.case import Case, Peers, require_close
from benchmarks.kernels import KernelTimer
from benchmarks.rasterise import Scene
from tests.reference import antialias as reference


class Antialiased(Scene):
    """The model is slow, so it checks a window near the edge of the last image.

    That image's gradient is made negligible elsewhere, but not zero, which kernels could skip.
    """

    scratch_factor = 4

    def __init__(self, scene: Sequence[np.ndarray], supersampled: bool = False) -> None:
        super().__init__(scene)
        self.supersampled = supersampled
        self.side = 12 if len(self.faces) < 100_000 else 4
        points = self.points
        chosen = points[np.argsort(points[:, 0])[len(points) // 500]]
        self.corner = (chosen.astype(int) - self.side // 2).clip(0, self.size - self.side)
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
        zoom = np.diag([*self.size / self.side, 1, 1])
        zoom[3, :2] = (self.size - self.side - 2 * self.corner) / self.side * [1, -1]
        scene = background[self.window], vertices[-1:] @ zoom, colors[-1:], self.faces[near]
        to_background, to_vertices, to_colors = reference.backward(*scene, self.grad[self.window])
        return [reference.forward(*scene), to_background, to_vertices @ zoom.T, to_colors]

    def check(self, results: Sequence[np.ndarray]) -> None:
        parts = [x[self.window] for x in results[:2]] + [x[-1:] for x in results[2:]]
        names = ["pixels", "background", "vertices", "colors"]
        for name, actual, expected in zip(names, parts, self.expected, strict=True):
            require_close(name, actual, expected, 2e-3)

    def tensorflow_peers(self) -> Peers:
        import tensorflow as tf

        def supersampled(background: Any, *mesh: Any) -> Any:
            larger = tf.image.resize(background, 8 * self.size[::-1], "nearest")
            return tf.nn.avg_pool2d(Scene.call(self, larger, *mesh), 8, 8, "VALID")

        return {"8 x 8 samples": (supersampled, False)} if self.supersampled else {}

    def cpu_peers(self) -> dict[str, Callable[[], Any]]:
        return {}


def _row(name: str, on_gpu: bool) -> Case:
    batch = None if on_gpu else workloads.SCENES[name][0] // 8
    return Antialiased(workloads.scene(name, batch), name in targets.SUPERSAMPLED)


CASES = {f"{name}-antialias": partial(_row, name) for name in workloads.SCENES}

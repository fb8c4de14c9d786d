"""The rasteriser's rows."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from benchmarks import workloads
from benchmarks.case import Case, require_close
from benchmarks.kernels import KernelTimer
from tests.reference import opengl
from tests.reference import rasterise as reference


class Scene(Case):
    grad: np.ndarray

    def __init__(self, name: str, on_gpu: bool, batch: int | None = None) -> None:
        *self.inputs, self.faces = workloads.scene(name, batch)
        self.grad = np.random.default_rng(1).standard_normal(self.inputs[0].shape, np.float32)

    def call(self, *inputs: Any) -> Any:
        import diffops

        background, vertices, colors = inputs
        return diffops.rasterise(background, vertices, colors, self.faces)

    def run_kernels(self, timer: KernelTimer) -> list[np.ndarray]:
        background, vertices, colors = self.inputs
        scene = [*self.inputs, self.faces]
        like_ids = np.empty(background.shape[:3], np.int64)
        pixels, ids = timer.run("Diffops>Rasterise", scene, [background, like_ids])
        return [
            pixels,
            *timer.run(
                "Diffops>RasteriseBackgroundGrad", [background, ids, self.grad], [background]
            ),
            *timer.run("Diffops>RasteriseMeshGrad", [*scene, ids, self.grad], [vertices, colors]),
        ]

    @cached_property
    def expected(self) -> list[np.ndarray]:
        """The results for the last image."""
        scene = [*(x[-1:] for x in self.inputs), self.faces]
        ids = reference.face_ids(scene[1][0], self.faces, *self.grad.shape[1:3])[None]
        return [reference.forward(*scene, ids), *reference.backward(*scene, self.grad[-1:], ids)]

    def check(self, results: Sequence[np.ndarray]) -> None:
        names = ["pixels", "background", "vertices", "colors"]
        for name, actual, expected in zip(names, results, self.expected, strict=True):
            require_close(name, actual[-1:], expected, 2e-3)

    def cpu_peers(self) -> dict[str, Callable[[], Any]]:
        renderer = opengl.Renderer(*self.grad.shape[1:3])
        return {"llvmpipe": partial(renderer.draw, *self.inputs, self.faces)}


CASES = {name: partial(Scene, name) for name in workloads.SCENES}

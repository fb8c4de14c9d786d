"""The rasteriser's rows."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from benchmarks import workloads
from benchmarks.case import Case, normal, require_close
from benchmarks.kernels import KernelTimer
from tests.reference import opengl
from tests.reference import rasterise as reference


class Scene(Case):
    grad: np.ndarray
    batched = (0, 1, 2)
    scratch_factor = 1

    def __init__(self, scene: Sequence[np.ndarray]) -> None:
        *self.inputs, self.faces = scene
        self.grad = normal(1, self.inputs[0].shape, np.float32)

    @property
    def size(self) -> np.ndarray:
        """Width and height."""
        return np.array(self.grad.shape[2:0:-1])

    @property
    def points(self) -> np.ndarray:
        """The vertices of the last image, in pixels."""
        vertices = self.inputs[1][-1]
        return (vertices[:, :2] / vertices[:, 3:] * [1, -1] + 1) * self.size / 2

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

    def work(self) -> list[float]:
        """Bytes, faces, and the pixels in the faces' boxes."""
        a, b, c = self.points.clip(0, self.size)[self.faces.T]
        boxes = np.maximum(np.maximum(a, b), c) - np.minimum(np.minimum(a, b), c)
        batch = len(self.grad)
        return [self.tensor_bytes(), batch * len(self.faces), batch * (boxes[:, 0] @ boxes[:, 1])]

    def scratch_allowed(self, deterministic: bool) -> int:
        batch, height, width, channels = self.grad.shape
        each_face = 64 * self.scratch_factor + 24 * (4 + channels) * deterministic
        return batch * (16 * self.scratch_factor * height * width + each_face * len(self.faces))

    def cpu_peers(self) -> dict[str, Callable[[], Any]]:
        try:
            opengl.connect()
        except Exception as error:
            print(f"llvmpipe is not timed: {error!r}")
            return {}
        renderer = opengl.Renderer(*self.grad.shape[1:3])
        return {"llvmpipe": partial(renderer.draw, *self.inputs, self.faces)}


def _row(name: str, on_gpu: bool) -> Case:
    return Scene(workloads.scene(name))


CASES = {name: partial(_row, name) for name in workloads.SCENES}

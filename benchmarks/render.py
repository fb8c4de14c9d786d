"""The rows of rendering in stages."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from benchmarks import workloads
from benchmarks.case import Case, Peers, normal, require_close
from benchmarks.kernels import KernelTimer
from benchmarks.rasterise import Scene
from tests.reference import rasterise as reference
from tests.reference import texture as texture_reference


class Stages(Scene):
    """The work of `rasterise`, by `shade` and `interpolate`.

    Among the kernels, `interpolate` draws the background, in place of TensorFlow's `where`.
    """

    forward_ops = 2

    def call(self, *inputs: Any) -> Any:
        from diffops import render

        background, vertices, colors = inputs
        shader = partial(render.interpolate, colors, self.faces)
        size = self.grad.shape[1:3]
        return render.shade(shader, vertices, self.faces, *size, background=background)

    def run_kernels(self, timer: KernelTimer) -> list[np.ndarray]:
        background, vertices, colors = self.inputs

        def run(op: str, inputs: list[np.ndarray], *outputs: np.ndarray) -> list[np.ndarray]:
            attributes = "layers=0;masks=0;edges=1;moves=0;backgrounds=1;slopes=0;"
            return timer.run(f"Diffops>{op}", inputs, outputs, attributes)

        flat, mesh = np.zeros(background.shape[:3], background.dtype), [vertices, self.faces]
        likes = np.empty(flat.shape, np.int64), np.empty((*flat.shape, 3), flat.dtype), flat
        ids, weights, _ = run("Fragments", [*mesh, background[0, ..., :0]], *likes)
        samples = [colors, self.faces, ids, weights]
        (pixels,) = run("Interpolate", [*samples, background], background)
        shading = [self.grad, pixels, background, ids]
        (by_image,) = run("ShadeByPixelGrad", [*mesh, ids, *shading], vertices)
        (to_background,) = run("RasteriseBackgroundGrad", [background, ids, self.grad], background)
        to_colors, to_weights = run("InterpolateGrad", [*samples, self.grad], colors, weights)
        (by_weights,) = run("FragmentsGrad", [*mesh, ids, to_weights, flat], vertices)
        return [pixels, to_background, by_image + by_weights, to_colors]

    @cached_property
    def expected(self) -> list[np.ndarray]:
        scene, grad = [*(x[-1:] for x in self.inputs), self.faces], self.grad[-1:]
        ids = reference.face_ids(scene[1][0], self.faces, *grad.shape[1:3])[None]
        image = reference.forward(*scene, ids)
        return [image, *reference.backward(*scene, grad, ids, (np.copy, grad))]

    def tensorflow_peers(self) -> Peers:
        return {"rasterise": (partial(Scene.call, self), False)}

    def cpu_peers(self) -> dict[str, Callable[[], Any]]:
        return {}


class Texture(Case):
    grad: np.ndarray
    batched = (1, 2)

    def __init__(self, lookups: Sequence[np.ndarray], filter: str) -> None:
        self.filter, self.inputs = filter, lookups[: 3 if filter == "mipmap" else 2]
        self.grad = normal(1, (*lookups[1].shape[:3], lookups[0].shape[-1]), np.float32)

    def call(self, *inputs: Any) -> Any:
        from diffops import render

        return render.texture(*inputs[:2], uv_derivatives=inputs[-1], filter=self.filter)

    def run_kernels(self, timer: KernelTimer) -> list[np.ndarray]:
        attributes = f"derivatives={len(self.inputs) - 2};filter={self.filter};wrap=repeat;"
        both = [*self.inputs, self.grad]
        return [
            *timer.run("Diffops>Texture", self.inputs, [self.grad], attributes),
            *timer.run("Diffops>TextureImageGrad", both, self.inputs[:1], attributes),
            *timer.run("Diffops>TextureUvGrad", both, self.inputs[1:], attributes),
        ]

    def check(self, results: Sequence[np.ndarray]) -> None:
        image, *points = self.inputs
        model = partial(texture_reference.texture, filter=self.filter)
        uv, *rest = (x[-1].astype(np.float64) for x in points)
        require_close("colors", results[0][-1], model(image, uv, *rest), 2e-4)
        # The lookup is linear in the texels.
        actual = np.vdot(np.float64(results[1]), image)
        expected = np.vdot(np.float64(results[0]), self.grad)
        require_close("texels", np.asarray(actual), np.asarray(expected), 1e-4)
        step = np.array([1e-9, 0])
        slope = (model(image, uv + step, *rest) - model(image, uv - step, *rest)) / 2e-9
        require_close("u", results[2][-1, ..., 0], (slope * self.grad[-1]).sum(-1), 2e-3)

    def work(self) -> list[float]:
        """The texture's bytes, the points' bytes, and the values read."""
        texels, levels = self.inputs[0].nbytes, 2 if self.filter == "mipmap" else 1
        return [texels, self.tensor_bytes() - texels, levels * self.grad.size]

    def scratch_allowed(self, deterministic: bool) -> int:
        """A pyramid and its gradient."""
        return 2 * sum(4 * level.size for level in texture_reference.pyramid(self.inputs[0]))


def _stages(name: str, on_gpu: bool) -> Case:
    return Stages(workloads.scene(name))


def _texture(filter: str, on_gpu: bool) -> Case:
    return Texture(workloads.floor(), filter)


CASES = {
    **{f"{name}-stages": partial(_stages, name) for name in workloads.SCENES},
    **{f"texture-{filter}": partial(_texture, filter) for filter in ("linear", "mipmap")},
}

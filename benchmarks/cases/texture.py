"""Texture lookups."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from benchmarks.case import Case, Dice, Op, Peer, Row, by, normal, require_close
from benchmarks.kernels import KernelTimer
from tests.reference import texture as reference


class Texture(Case):
    grad: np.ndarray

    def __init__(self, filter: str, image: np.ndarray, uv: Any, derivatives: Any) -> None:
        self.filter, self.inputs = filter, [image, uv, derivatives][: 2 + (filter == "mipmap")]
        self.grad = normal(1, (*uv.shape[:3], image.shape[-1]))
        self.description = f"{by(*uv.shape[:3])} points of {by(*image.shape)}, {filter}"

    def call(self, *inputs: Any) -> Any:
        from diffops import render

        derivatives = inputs[2] if self.filter == "mipmap" else None
        return render.texture(*inputs[:2], uv_derivatives=derivatives, filter=self.filter)

    def run_kernels(self, timer: KernelTimer) -> list[Any]:
        inputs = *self.inputs[:2], list(self.inputs[2:])
        return [
            *timer.run("Texture", *inputs, filter=self.filter),
            *timer.run("TextureImageGrad", *inputs, self.grad, filter=self.filter),
            *timer.run("TextureUvGrad", *inputs, self.grad, filter=self.filter),
        ]

    def check(self, results: Sequence[np.ndarray]) -> None:
        _check_lookup(self, partial(reference.texture, self.inputs[0], filter=self.filter), results)


class Cube(Case):
    """Smooth directions, as a wide camera that turns would see them."""

    grad: np.ndarray

    def __init__(self, points: Sequence[int], side: int, channels: int) -> None:
        batch, height, width = points
        y, x = 3 * np.mgrid[:height, :width] / np.array([height, width])[:, None, None] - 1.5
        rng = np.random.default_rng(0)
        turns = np.linalg.qr(rng.standard_normal((batch, 1, 3, 3)))[0]
        directions = (np.stack([x, y, np.ones_like(x)], -1) @ turns).astype(np.float32)
        self.inputs = [rng.random((6, side, side, channels), np.float32), directions]
        self.grad, self.torch = normal(1, (*points, channels)), ("cube", "", points, side, channels)
        self.description = f"{by(*points)} directions of {by(*self.inputs[0].shape)}, linear"

    def call(self, *inputs: Any) -> Any:
        from diffops import render

        return render.cube_texture(*inputs)

    def run_kernels(self, timer: KernelTimer) -> list[Any]:
        inputs: list[Any] = [*self.inputs, [], []]
        return [
            *timer.run("CubeTexture", *inputs),
            *timer.run("CubeTextureImageGrad", *inputs, self.grad),
            *timer.run("CubeTextureUvGrad", *inputs, self.grad),
        ]

    def check(self, results: Sequence[np.ndarray]) -> None:
        _check_lookup(self, partial(reference.cube_texture, self.inputs[0]), results)


def _check_lookup(
    case: Any, model: Callable[..., np.ndarray], results: Sequence[np.ndarray]
) -> None:
    image, (at, *rest) = case.inputs[0], (x[-1].astype(np.float64) for x in case.inputs[1:])
    require_close(2e-4, [results[0][-1]], colors=model(at, *rest))
    # The lookup is linear in the texels.
    total = np.vdot(np.float64(results[0]), case.grad)
    require_close(1e-4, [np.vdot(np.float64(results[1]), image)], texels=total)
    step = 1e-9 * np.eye(at.shape[-1])[0]
    slope = (model(at + step, *rest) - model(at - step, *rest)) / 2e-9
    require_close(2e-3, [results[2][-1, ..., 0]], u=(slope * case.grad[-1]).sum(-1))


def _floors(filter: str, points: Sequence[int], texels: Sequence[int], zoom: float = 1) -> Case:
    """Rotated floors in perspective. In the table's rows, a pixel spans 0.5 to 50 texels."""
    batch, height, width = points
    row, column = np.mgrid[:height, :width] / np.array([height, width])[:, None, None]
    ground = zoom * np.stack([column - 0.5, np.ones_like(row)], -1) / (0.4 + 3.6 * row[..., None])
    slopes = np.stack(np.gradient(ground, axis=(1, 0)), -2)
    rotations = [np.array([[np.cos(a), np.sin(a)], [-np.sin(a), np.cos(a)]]) for a in range(batch)]
    uv = [
        np.array([np.tensordot(x, t, 1) for t in rotations], np.float32) for x in (ground, slopes)
    ]
    return Texture(filter, np.random.default_rng(0).random(texels, np.float32), *uv)


def _random(dice: Dice) -> Case:
    channels = dice.channels([3, 3, 4, 8], [1, 5, 7, 13])
    rows = columns = dice.one_of(256, 512, 1024, 2048) // (1 if dice.on_gpu else 4)
    if dice.trait == "non-square":
        rows, columns = dice.between(rows / 4, rows), dice.between(columns, 2 * columns)
    filter, points = dice.one_of("linear", "mipmap"), dice.images(96, max(channels, 4))
    return _floors(filter, points, (rows, columns, channels), dice.trait != "one point")


def _random_cube(dice: Dice) -> Case:
    channels = dice.channels([3, 3, 4, 8], [1, 5, 7, 13])
    return Cube(
        dice.images(96, max(channels, 4)), dice.between(16, 1024 if dice.on_gpu else 128), channels
    )


def _usual(filter: str, batch: int) -> Case:
    return _floors(filter, (batch, 512, 512), (1024, 1024, 3))


def _row(filter: str, *quoted: float) -> Row:
    return Row(lambda on_gpu: _usual(filter, 16), Peer("nvdiffrast", quoted=quoted))


OPS = {
    "texture": Op(
        {
            "texture-linear": _row("linear", 0.079, 0.472),
            "texture-mipmap": _row("mipmap", 0.102, 0.713),
        },
        _random,
        traits=["non-square", "one point"],
        grown=lambda on_gpu, times: _usual("mipmap", (8 if on_gpu else 6) * times),
        small=partial(_floors, "linear", (1, 4, 4), (4, 4, 3)),
        gpu_page="texture-linear texture-mipmap",
        cpu_page="texture-mipmap",
        has_stock=False,
    ),
    "cube_texture": Op(
        {
            "cube-linear": Row(
                lambda on_gpu: Cube((16, 512, 512), 512, 3),
                Peer("nvdiffrast", quoted=(0.072, 0.584)),
            )
        },
        _random_cube,
        traits=["non-square"],
        grown=lambda on_gpu, times: Cube((6 * times, 512, 512), 512, 3),
        small=partial(Cube, (1, 4, 4), 4, 3),
        gpu_page="cube-linear",
        cpu_page="cube-linear",
        has_stock=False,
        has_torch=True,
    ),
}

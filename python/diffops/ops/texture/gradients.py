"""The gradients of a texture lookup."""

from collections.abc import Callable
from itertools import islice
from typing import Any

import tensorflow as tf

from diffops._library import kernels
from diffops._tensorflow import is_wanted
from diffops.ops._gradients import (
    attributes_of,
    refuse_gradients,
    sum_like,
)


def _register(
    function: str,
    name: str,
    to_image: Callable[..., Any],
    to_points: Callable[..., Any],
    *lengths: str,
) -> None:
    """`lengths` are the attributes that count the op's optional inputs."""

    @tf.RegisterGradient(f"Diffops>{name}")
    def gradient(op: tf.Operation, grad: tf.Tensor) -> list[tf.Tensor | None]:
        rest = iter(op.inputs[2:])
        lists = [list(islice(rest, op.get_attr(length))) for length in lengths]
        options = attributes_of(
            op, "filter", *([] if name == "CubeTexture" else ["wrap", "max_anisotropy"])
        )
        arguments = *op.inputs[:2], *lists, grad
        points = [i for i, x in enumerate(op.inputs) if i and x.dtype.is_floating]
        gradients: list[tf.Tensor | None] = [None] * len(op.inputs)
        if is_wanted(op, 0):
            gradients[0] = to_image(*arguments, **options)
        if is_wanted(op, *points):
            for i, x in zip(points, tf.nest.flatten(to_points(*arguments, **options)), strict=True):
                gradients[i] = sum_like(x, op.inputs[i])
        return gradients

    refuse_gradients(function, f"{name}ImageGrad", f"{name}UvGrad")


_register(
    "render.texture",
    "Texture",
    kernels.diffops_texture_image_grad,
    kernels.diffops_texture_uv_grad,
    "derivatives",
)
_register(
    "render.texture",
    "Lookup",
    kernels.diffops_lookup_image_grad,
    kernels.diffops_lookup_uv_grad,
    "derivatives",
    "biases",
    "lists",
    "lists",
)
_register(
    "render.cube_texture",
    "CubeTexture",
    kernels.diffops_cube_texture_image_grad,
    kernels.diffops_cube_texture_uv_grad,
    "derivatives",
    "biases",
)

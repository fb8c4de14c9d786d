"""grid_sample's gradients, to any order. Higher orders go through the portable form."""

from functools import partial
from typing import Any

import tensorflow as tf

from diffops._library import kernels
from diffops._tensorflow import is_wanted
from diffops.ops._gradients import attributes_of, gradients_of_gradients
from diffops.ops.grid_sample import portable


def _options(op: tf.Operation) -> dict[str, Any]:
    texts = attributes_of(op, "mode", "padding_mode", "units")
    return {"volume": op.get_attr("volume")} | {name: x.decode() for name, x in texts.items()}


@tf.RegisterGradient("Diffops>GridSample")
def _sample_gradient(op: tf.Operation, grad: tf.Tensor) -> list[tf.Tensor | None]:
    wanted = {"to_images": is_wanted(op, 0), "to_grid": is_wanted(op, 1)}
    found = kernels.diffops_grid_sample_grad(*op.inputs, grad, **_options(op), **wanted)
    return [x if keep else None for x, keep in zip(found, wanted.values(), strict=True)]


@tf.RegisterGradient("Diffops>GridSampleGrad")
def _sample_grad_gradient(op: tf.Operation, *upstream: tf.Tensor) -> list[tf.Tensor]:
    *inputs, grad = op.inputs
    given = [
        x if op.get_attr(name) else tf.zeros_like(like)
        for x, like, name in zip(upstream, inputs, ("to_images", "to_grid"), strict=True)
    ]
    sample = partial(portable.grid_sample, **_options(op), round_once=True)
    return gradients_of_gradients(sample, inputs, grad, given)

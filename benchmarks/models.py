"""Whole models, before and after `accelerate(in_place=True)`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import tensorflow as tf

import diffops
from benchmarks.wall_time import Step
from tests import real_models


def contenders(row: str, batch: int, xla: bool) -> dict[str, list[Step]]:
    """A row is a function of tests/real_models.py, and perhaps `-bf16` or `-int8`."""
    name, _, precision = row.partition("-")
    keras.config.set_dtype_policy("mixed_bfloat16" if precision == "bf16" else "float32")
    model, inputs = getattr(real_models, name)(batch)
    inputs = tf.nest.map_structure(tf.identity, inputs)
    passes: list[Callable[[Any], Any]] = [lambda x: real_models.floats_of(model(x))]
    if precision == "int8":
        model.quantize("int8")
    else:
        passes.append(lambda x: real_models.gradients(model, x))

    def traced() -> list[Step]:
        functions = [tf.function(partial(x), jit_compile=xla, autograph=False) for x in passes]
        return [partial(function.get_concrete_function(inputs), inputs) for function in functions]

    stock = traced()
    diffops.accelerate(model, in_place=True, verbose=False)
    return {"stock" + ", XLA" * xla: stock, "diffops" + ", XLA" * xla: traced()}

"""A whole training step, with diffops's layers and with stock ones."""

import math
from functools import partial

from benchmarks import workloads
from benchmarks.jobs import Job, Settings
from benchmarks.results import Row

METHOD = (
    "Forward, backward and Adam, in float32 with TF32 allowed: the median of up to 5 rounds. Both "
    "models start from the same weights, and their first losses must agree."
)


def _step(network: str, jit_compile: bool, on_gpu: bool) -> Row:
    import keras
    import tensorflow as tf

    from benchmarks import networks, wall_time

    tf.config.experimental.enable_tensor_float_32_execution(True)
    if network == "encoder":
        batch, levels = (2, workloads.LEVELS) if on_gpu else (1, workloads.LEVELS[1:])
        build = partial(networks.encoder, batch=batch, levels=levels)
    else:
        build = partial(networks.convolutions, batch=4096 if on_gpu else 256)
    contenders, losses = {}, []
    for label, ours in {"diffops": True, "stock": False}.items():
        keras.utils.set_random_seed(0)
        task = build(ours)
        step = networks.training_step(task, ours, jit_compile)
        contenders[label] = [step]
        losses.append(float(step()))
    if not math.isclose(losses[0], losses[1], rel_tol=1e-3):
        raise AssertionError(f"The first losses differ: {losses}.")
    times = wall_time.milliseconds(contenders, on_gpu, 5, 0.1, 1.0 if on_gpu else 4.0)
    return {"shape": " x ".join(map(str, task.inputs.shape)), "ms": times}


def jobs(settings: Settings) -> list[Job]:
    return [
        Job(
            "training", f"{network}/{mode}", partial(_step, network, mode == "xla", settings.on_gpu)
        )
        for mode in ("function", "xla")
        for network in ("convolutions", "encoder")
    ]

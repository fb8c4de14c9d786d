"""Every op and layer, for the tests of tests/everywhere. Each op has a module here, with:

CASES      Small calls, which go through every feature, and from which the fuzzer starts.
TOO_LARGE  If the op can be asked for terabytes with small inputs, calls that do so.
HUGE       Functions of a generator that return a call and two examples, each with 2^20 outputs.
"""

import importlib
import pkgutil

import tensorflow as tf

from tests.cases._common import shaped as shaped

_MODULES = [
    importlib.import_module(f"{__name__}.{module.name}")
    for module in pkgutil.iter_modules(__path__)
    if not module.name.startswith("_")
]
CASES, TOO_LARGE, HUGE = (
    {name: row for module in _MODULES for name, row in vars(module).get(table, {}).items()}
    for table in ("CASES", "TOO_LARGE", "HUGE")
)


def names(keep=lambda case: True):
    return [name for name, case in CASES.items() if keep(case)]


def floats_of(tensors):
    return [x for x in tensors if x.dtype.is_floating]


def output_and_gradients(function, *tensors):
    """The gradients are those of a loss that weighs each output differently."""
    with tf.GradientTape() as tape:
        tape.watch(floats_of(tensors))
        output = function(*tensors)
        ramp = tf.reshape(tf.range(tf.size(output, tf.int64)), tf.shape(output))
        loss = tf.reduce_sum(tf.sin(output + tf.cast(ramp, output.dtype)))
    gradients = tape.gradient(loss, floats_of(tensors), unconnected_gradients="zero")
    return [output, *map(tf.convert_to_tensor, gradients)]


def results_of(case, function, *tensors):
    return output_and_gradients(function, *tensors) if case.order else [function(*tensors)]

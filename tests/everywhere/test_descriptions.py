"""What the library says of each op's arguments, on which the batching rules and the fuzzer rely."""

import pytest
import tensorflow as tf

from diffops._descriptions import OP_NAMES, Batch, Operand, describe
from diffops._library import kernels
from tests import fuzzing
from tests.cases import names
from tests.support import refused

every = pytest.mark.parametrize("name", names(lambda case: not case.is_layer))


def test_attributes_decide_lists_and_ranks():
    attributes = {"slopes": False, "backgrounds": 1}
    inputs, [output] = describe("Diffops>Interpolate", attributes)
    assert inputs[-1] == Operand("background", Batch.BROADCAST, ("H", "W", "C"), None)
    assert output == Operand("output", Batch.FULL, ("H", "W", "C"), None)
    inputs, [output] = describe("Diffops>Interpolate", {"slopes": True, "backgrounds": 0})
    assert inputs[-1].name == "weights" and output.axes == ("H", "W", "2", "C")


def test_a_gradient_has_the_axes_of_its_input():
    inputs, outputs = describe("Diffops>AntialiasGrad", {})
    assert outputs[0] == inputs[1]._replace(name="grad_vertices", like="vertices")


@pytest.mark.parametrize(
    ("op", "message"),
    [('No"Such', 'no op named No"Such'), ("Diffops>Interpolate", "The attribute `.*` is missing")],
)
def test_what_cannot_be_described_is_refused(op, message):
    with refused(message):
        describe(op, {})


def test_a_list_that_is_too_long_is_refused(device):
    x = tf.ones([2, 2])
    with refused("`bias` must be a list of 0 or 1 tensors, got 2"):
        kernels.diffops_inner_product(x, x, [x[0], x[1]])


@every
def test_outputs_have_the_stated_axes(device, rng, case):
    calls = fuzzing.calls_of(case, rng)
    assert calls and {call.op for call in calls} <= set(OP_NAMES)
    for call in calls:
        inputs, outputs = call.description
        sizes = {}
        for operand, x in zip(inputs + outputs, call.inputs + call.run(), strict=True):
            for axis, size in zip(fuzzing.axis_names(operand, x.ndim), x.shape, strict=True):
                if axis and not (axis == "B0" and size == 1 and operand.batch is Batch.BROADCAST):
                    stated = int(axis) if axis.isdigit() else sizes.setdefault(axis, size)
                    assert size == stated, f"{call}: {axis} of {operand.name}"

"""Seeded calls of every raw op, most of them mutated: python -m tests.fuzzing COUNT [--write FILE].

The calls are those that tests/cases makes, forward and backward.
"""

import argparse
import collections
import itertools
import struct
from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, execute
from tensorflow.python.framework import op_callbacks, op_def_registry

from diffops._descriptions import OP_NAMES, Batch, attribute_text, describe
from tests.cases import CASES, names, results_of

# In the order of DType in tf_ops/core/base.h.
DTYPES = ["float32", "float64", "float16", "bfloat16", "int32", "int64", "int8", "uint8"]
INTEGERS = [
    0,
    1,
    2,
    -1,
    7,
    2**15,
    2**24 + 1,
    2**31 - 1,
    2**31,
    -(2**31),
    2**62,
    2**63 - 1,
    -(2**63),
]
FLOATS = [np.nan, np.inf, -np.inf, 0, 1, -1, 1e-40, 1e-20, 1e9, -3e9, 1e19, 3e38, -1e300]
HUGE = 2**44  # A size that only an empty tensor can have.


@dataclass
class Call:
    op: str
    attributes: dict
    inputs: list
    output_types: list

    def run(self):
        tensors = list(map(tf.convert_to_tensor, self.inputs))
        attributes = tuple(itertools.chain(*self.attributes.items()))
        outputs = len(self.output_types)
        return execute.execute(self.op.encode(), outputs, tensors, attributes, context.context())

    @property
    def description(self):
        return describe(self.op, self.attributes)

    def __str__(self):
        return f"{self.op}({[(x.dtype.name, x.shape) for x in self.inputs]}, {self.attributes})"

    def __bytes__(self):
        """As tests/replay.cc reads it."""

        def numbers(*values):
            return struct.pack(f"{len(values)}q", *values)

        def counted(data):
            return numbers(len(data)) + data

        text = attribute_text(self.attributes)
        parts = [counted(self.op.encode()), counted(text.encode()), numbers(len(self.inputs))]
        for x in self.inputs:
            parts += [numbers(DTYPES.index(x.dtype.name), x.ndim, *x.shape), counted(x.tobytes())]
        types = [DTYPES.index(name) for name in self.output_types]
        return b"".join([*parts, numbers(len(types), *types)])


def _attributes(op, given):
    """Fills in the defaults, and gives each value a plain type."""
    readers = {
        "int": (int, lambda x: x.i),
        "bool": (bool, lambda x: x.b),
        "float": (float, lambda x: x.f),
        "string": (tf.compat.as_str, lambda x: x.s),
        "type": (lambda x: tf.as_dtype(x).as_datatype_enum, lambda x: x.type),
        "list(int)": (lambda x: list(map(int, x)), lambda x: x.list.i),
    }
    attributes = {}
    for attribute in op_def_registry.get(op).attr:
        convert, default = readers[attribute.type]
        value = given.get(attribute.name)
        attributes[attribute.name] = convert(
            default(attribute.default_value) if value is None else value
        )
    return attributes


def calls_of(case, rng):
    calls = []

    def record(op, inputs, attributes, outputs, *_, **__):
        op = tf.compat.as_str(op)
        if op in OP_NAMES:
            given = dict(zip(attributes[::2], attributes[1::2], strict=True))
            arrays = [np.asarray(tf.convert_to_tensor(x).numpy()) for x in inputs]
            calls.append(Call(op, _attributes(op, given), arrays, [x.dtype.name for x in outputs]))

    function, arrays = case.build(rng, str(rng.choice(case.dtypes)), varies=True)
    op_callbacks.add_op_callback(record)
    try:
        results_of(case, function, *map(tf.constant, arrays))
    finally:
        op_callbacks.remove_op_callback(record)
    return calls


def _pick(rng, choices):
    return choices[rng.integers(len(choices))]


def _resized(array, shape):
    return np.resize(array, shape) if np.prod(shape, dtype=float) else np.zeros(shape, array.dtype)


def _with_input(call, rng, change):
    index = rng.integers(len(call.inputs))
    return replace(call, inputs=[change(x) if i == index else x for i, x in enumerate(call.inputs)])


def _extreme_values(call, rng):
    def change(array):
        pool = np.array(INTEGERS if array.dtype.kind in "iu" else FLOATS)
        values = rng.choice(rng.choice(pool, rng.integers(1, 4)), array.shape)
        chosen = rng.random(array.shape) < _pick(rng, [0.02, 0.3, 1])
        with np.errstate(all="ignore"):
            return np.where(chosen, values.astype(array.dtype), array)

    return _with_input(call, rng, change)


def _wrong_size(call, rng):
    def change(array):
        shape = list(array.shape) or [1]
        axis = rng.integers(len(shape))
        shape[axis] = _pick(rng, [0, 1, shape[axis] + 1, max(shape[axis] - 1, 0)])
        return _resized(array, shape)

    return _with_input(call, rng, change)


def _wrong_rank(call, rng):
    def change(array):
        shape = array.shape
        return _resized(array, _pick(rng, [(), shape[1:], shape[:-1], (1, *shape), (*shape, 2)]))

    return _with_input(call, rng, change)


def _with_shapes(call, shapes):
    if any(np.prod(x, dtype=float) > 2**22 or x.count(HUGE) > 1 for x in shapes):
        return call
    return replace(call, inputs=list(map(_resized, call.inputs, shapes)))


def _changes(rng, keys):
    """New sizes for one or two of the keys."""
    chosen = [keys[i] for i in rng.permutation(len(keys))]
    return dict(zip(chosen, _pick(rng, [[0], [1], [17], [0, 0], [0, HUGE]]), strict=False))


def _other_sizes(call, rng):
    """Changes a size or two wherever they occur, which often leaves the call valid."""
    changes = _changes(rng, sorted({size for x in call.inputs for size in x.shape}))
    return _with_shapes(call, [[changes.get(size, size) for size in x.shape] for x in call.inputs])


def axis_names(operand, rank):
    """The name of each axis, by the op's description. Those that it leaves open have None."""
    if any(name.endswith("...") for name in operand.axes):
        return [None] * rank
    batch_rank = rank - len(operand.axes)
    return [*(f"B{axis}" for axis in range(batch_rank)), *operand.axes]


def _other_named_sizes(call, rng):
    """Changes a named axis or two in every input, and no other axis that has the same size."""
    named = [
        axis_names(*x) for x in zip(call.description.inputs, map(np.ndim, call.inputs), strict=True)
    ]
    changes = _changes(rng, sorted({x for axes in named for x in axes if x and not x.isdigit()}))
    shapes = [
        list(map(changes.get, axes, x.shape)) for axes, x in zip(named, call.inputs, strict=True)
    ]
    return _with_shapes(call, shapes)


def _broadcast_batch(call, rng):
    """Makes the batch axis 1 or absent in some of the inputs that allow it."""
    shapes = []
    for operand, x in zip(call.description.inputs, call.inputs, strict=True):
        example = x.shape[x.ndim - len(operand.axes) :]
        choices = [example, (1, *example)] if operand.batch is Batch.BROADCAST else []
        shapes.append(_pick(rng, [x.shape, *choices]))
    is_changed = shapes != [x.shape for x in call.inputs]
    return _with_shapes(call, shapes) if is_changed else _other_named_sizes(call, rng)


def _wrong_attribute(call, rng):
    schema = op_def_registry.get(call.op)
    lengths = {x.number_attr for x in schema.input_arg}
    free = [x for x in schema.attr if x.type != "type" and x.name not in lengths]
    if not free:
        return _extreme_values(call, rng)
    attribute = _pick(rng, free)
    old = call.attributes[attribute.name]
    choices = {
        "int": INTEGERS,
        "bool": [not old],
        "float": FLOATS[:-1],
        "string": [x.decode() for x in attribute.allowed_values.list.s],
        "list(int)": [[_pick(rng, INTEGERS) for _ in range(n)] for n in (0, 1, 2, 2, 3)],
    }
    new = _pick(rng, choices[attribute.type])
    return replace(call, attributes=call.attributes | {attribute.name: new})


MUTATIONS = [
    *[_extreme_values] * 3,
    *(_wrong_size, _wrong_rank, _wrong_attribute),
    *(_other_sizes, _other_named_sizes, _broadcast_batch),
]


def calls(seed=0):
    """Without end: each case's valid calls, and after each of them some mutated ones."""
    rng = np.random.default_rng(seed)
    for name in itertools.cycle(names(lambda case: not case.is_layer)):
        for call in calls_of(CASES[name], rng):
            yield call
            for _ in range(4):
                mutated = _pick(rng, MUTATIONS)(call, rng)
                yield _extreme_values(mutated, rng) if rng.random() < 0.3 else mutated


def run(count, seed=0):
    """Returns how many calls of each op ran, and how many were refused. Any other end raises."""
    ran, refused = collections.Counter(), collections.Counter()
    for call in itertools.islice(calls(seed), count):
        try:
            # Reading a result waits for the GPU, so that a fault is put down to its own call.
            [output.numpy() for output in call.run() if 0 not in output.shape]
            ran[call.op] += 1
        except (tf.errors.InvalidArgumentError, tf.errors.ResourceExhaustedError):
            refused[call.op] += 1
        except Exception as error:
            raise AssertionError(f"{call} failed.") from error
    return ran, refused


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--write", type=argparse.FileType("wb"), help="for tests/replay.cc")
    args = parser.parse_args()
    if args.write:
        args.write.writelines(map(bytes, itertools.islice(calls(args.seed), args.count)))
        return args.write.close()
    ran, refused = run(args.count, args.seed)
    print(f"{ran.total()} calls of {len(ran)} ops ran, and {refused.total()} were refused.")


if __name__ == "__main__":
    main()

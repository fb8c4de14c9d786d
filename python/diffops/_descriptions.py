"""What the library says of its ops' arguments. Each family's ops.cc states it, in an `Op`."""

import json
from collections.abc import Mapping
from enum import Enum
from typing import Any, NamedTuple

from diffops._library import ask


class Batch(Enum):
    """How an argument holds a batch's examples, as `Axes::Batch` in tf_ops/core/argument.h."""

    NONE = 0  # The whole batch shares it.
    EQUAL = 1  # One axis, of the same size in every argument.
    BROADCAST = 2  # One axis, which may be 1 or absent.
    FULL = 3  # The axis that those broadcast to. It is absent if they all are.
    LEADING = 4  # Any number of axes, the same in every argument.


class Operand(NamedTuple):
    """One tensor of a call.

    Attributes:
        name: That of its argument in the op's schema, which the tensors of a list share.
        batch: The kind of batch axis that it starts with.
        axes: The names of the rest. A number is a fixed size, and a name that ends in "..." is any
            number of axes.
        like: For an output that has the shape of an input, that input's name.
    """

    name: str
    batch: Batch
    axes: tuple[str, ...]
    like: str | None


class Description(NamedTuple):
    inputs: list[Operand]
    outputs: list[Operand]


OP_NAMES: list[str] = json.loads(ask("diffops_op_names"))


def describe(op: str, attributes: Mapping[str, Any]) -> Description:
    """The tensors of a call. The attributes decide the lengths of lists, and some ranks."""
    answer = json.loads(ask("diffops_describe_op", op, attribute_text(attributes)))
    if "error" in answer:
        raise ValueError(answer["error"])
    return Description(*([_operand(**x) for x in answer[side]] for side in Description._fields))


def _operand(name: str, batch: int, axes: list[str], like: str) -> Operand:
    return Operand(name, Batch(batch), tuple(axes), like or None)


def attribute_text(attributes: Mapping[str, Any]) -> str:
    """As `Attributes` in tf_ops/core/attributes.h holds them."""
    return "".join(f"{name}={_text(value)};" for name, value in attributes.items())


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "".join(f"{x}," for x in value)
    if isinstance(value, bytes):
        return value.decode()
    return str(int(value) if isinstance(value, bool) else value)

"""What gradient functions ask of the op that they are given."""

from typing import Any

import tensorflow as tf


def attributes_of(op: tf.Operation, *names: str) -> dict[str, Any]:
    return {name: op.get_attr(name) for name in names}


def is_wanted(op: tf.Operation, *indices: int) -> bool:
    """Whether any of these inputs needs a gradient. Only a tape knows; a graph prunes the rest."""
    skipped = getattr(op, "skip_input_indices", None) or ()
    return any(index not in skipped and index < len(op.inputs) for index in indices)

"""Every private name of Keras that diffops uses. No other module uses one.

Each does something for which Keras has no public way. tests/test_private_names.py says which of
them a release has moved.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import keras
from keras.src.models.functional import Functional

GRAPH_MODELS = keras.Sequential, Functional


def rebuild(model: keras.Model, convert: Callable[[Any], Any]) -> keras.Model:
    """A new model like one of `GRAPH_MODELS`, with `convert(step)` for each layer or operation.

    `clone_model` would drop the inputs' sparse, ragged and optional flags, and fail on a model that
    was compiled with a loss that Keras cannot deserialize.
    """
    if isinstance(model, keras.Sequential):
        # `layers` leaves out the input.
        result = keras.Sequential([convert(layer) for layer in model._layers], name=model.name)
    else:
        outputs = model._run_through_graph(model.input, operation_fn=convert)
        result = keras.Model(model.input, outputs, name=model.name)
    result._trainable = model.trainable  # The setter would overwrite each layer's own flag.
    return result


def inner_layers(layer: keras.Layer) -> list[keras.Layer]:
    """The layers that it holds directly."""
    return layer._flatten_layers(include_self=False, recursive=False)


@contextlib.contextmanager
def unlocked(layer: keras.Layer) -> Iterator[None]:
    """Lets a built layer add weights."""
    layer._tracker.unlock()
    try:
        yield
    finally:
        layer._tracker.lock()


def disable_autocast(variable: keras.Variable) -> None:
    """Makes it keep its own type under mixed precision."""
    variable._autocast = False

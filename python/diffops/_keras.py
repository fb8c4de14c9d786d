"""Every private name of Keras that diffops uses. No other module uses one.

Each does something for which Keras has no public way. tests/test_private_names.py says which of
them a release has moved.
"""

import contextlib
import posixpath
import weakref
from collections.abc import Callable, Iterator, Mapping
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
    carry_remat(model, result)
    return result


def carry_remat(layer: keras.Layer, copy: keras.Layer) -> None:
    """Gives the copy the `keras.RematScope` in which the layer was made."""
    copy._remat_mode = layer._remat_mode


def inner_layers(layer: keras.Layer) -> list[keras.Layer]:
    """The layers that it holds directly."""
    return layer._flatten_layers(include_self=False, recursive=False)


class _Links:
    """A layer's hook for assignments, which repeats them on the layers that are linked to it."""

    def __init__(self, layer: keras.Layer) -> None:
        self.layer = layer
        # Those that share every attribute, and those that share what `_is_of_training` names.
        self.twins, self.trained = weakref.WeakSet([self]), weakref.WeakSet([self])
        self.is_following = False

    def __call__(self, name: str, value: Any) -> tuple[str, Any]:
        # A property assigns in turn.
        if not self.is_following and not isinstance(
            getattr(type(self.layer), name, None), property
        ):
            for other in {*(self.trained if _is_of_training(name) else self.twins)} - {self}:
                other.follow(name, value)
        return name, value

    def follow(self, name: str, value: Any) -> None:
        self.is_following = True
        try:
            with unlocked(self.layer):
                setattr(self.layer, name, value)
        finally:
            self.is_following = False


def _is_of_training(name: str) -> bool:
    return name == "_trainable" or name.startswith("lora_")


def _link(layer: keras.Layer, copy: keras.Layer, *groups: str) -> None:
    """Gives a new layer its hook, which joins those groups of the other's."""
    old = vars(layer).setdefault("_setattr_hook", _Links(layer))
    vars(copy)["_setattr_hook"] = new = _Links(copy)
    for name in groups:
        getattr(old, name).add(new)
        setattr(new, name, getattr(old, name))


def share_training(layer: keras.Layer, copy: keras.Layer) -> None:
    """Makes a new layer on another's weights freeze, thaw and gain LoRA with that one."""
    with unlocked(copy):
        for name in filter(_is_of_training, vars(layer)):
            setattr(copy, name, getattr(layer, name))
    _link(layer, copy, "trained")


def twin(layer: keras.Layer) -> keras.Layer:
    """The same layer in all but its `input` and `output`: it is in no model's graph yet.

    Layers keep state outside their weights, such as a vocabulary, so the two share every attribute.
    """
    kind: Any = type(layer)
    copy = kind.__new__(kind)
    wrappers = {name: x for name, x in vars(copy).items() if callable(x)}  # Bound to the copy.
    vars(copy).update(vars(layer), **wrappers, _inbound_nodes=[], _outbound_nodes=[])
    _link(layer, copy, "twins", "trained")
    return copy


def overrides_computation(layer: keras.Layer, base: type) -> bool:
    """Whether its class has other code for a call than `base`."""
    names = "__call__", "call", "convolution_op", "quantized_call", "_int8_call"
    return any(getattr(type(layer), x, None) is not getattr(base, x, None) for x in names)


def may_make_layers(layer: keras.Layer) -> bool:
    """Whether it has a `build` that is still to run, and that may add layers."""
    is_simple = (
        type(layer).__module__.startswith("keras.") and "Attention" not in type(layer).__name__
    )
    has_build = not getattr(type(layer).build, "_is_default", False)
    return has_build and not (layer.built or layer.weights or is_simple)


def stored_kernel(layer: keras.Layer) -> keras.Variable:
    """Without LoRA's term."""
    return layer._kernel


def rename_on_loading(model: keras.Model, names: Mapping[str, str]) -> None:
    """Reads the model's layers under the other names, from a weights file that has those."""

    def load_own_variables(store: Any) -> None:
        own, get = store._h5_entry_path, store.get
        folder = posixpath.join(own, "layers", "")
        if any(len(get(folder + old).keys()) for old in names.values() if old not in names):
            paths = {folder + new: folder + old for new, old in names.items()}
            store.get = lambda path: get(paths.get(path, path))
        type(model).load_own_variables(model, get(own))

    vars(model)["load_own_variables"] = load_own_variables


@contextlib.contextmanager
def unlocked(layer: keras.Layer) -> Iterator[None]:
    """Lets a built layer add weights."""
    was_locked = layer._tracker.locked
    layer._tracker.unlock()
    try:
        yield
    finally:
        if was_locked:
            layer._tracker.lock()


def disable_autocast(variable: keras.Variable) -> None:
    """Makes it keep its own type under mixed precision."""
    variable._autocast = False

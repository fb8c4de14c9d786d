"""Rebuilds a Sequential or Functional model with other layers, on the same weights."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

import keras

from diffops import _keras
from diffops._acceleration.in_place import add_shortcuts
from diffops._acceleration.kinds import is_ours, kind_of, obstacle
from diffops._acceleration.record import Acceleration
from diffops._acceleration.weight_names import Dense, accept_released_names
from diffops.layers import InnerProduct

_COMMON_ARGUMENTS = "name", "trainable", "autocast", "activity_regularizer"
_USE_IN_PLACE = "Pass in_place=True, which reaches every layer."


def rebuild(
    root: keras.Model, convert: Callable[[keras.Layer, str], keras.Layer | None]
) -> keras.Model:
    """`convert(layer, path)` is called once for each layer, and returns None to leave it."""
    converted: dict[int, keras.Layer] = {}

    def rebuild_model(model: keras.Model, prefix: str) -> keras.Model:
        def convert_once(step: Any) -> Any:
            if not isinstance(step, keras.Layer) or isinstance(step, keras.layers.InputLayer):
                return step
            if id(step) in converted:
                return converted[id(step)]
            if type(step) in _keras.GRAPH_MODELS:
                result = rebuild_model(step, f"{prefix}{step.name}/")
            else:
                result = convert(step, prefix + step.name) or _left(step)
            return converted.setdefault(id(step), result)

        result = _keras.rebuild(model, convert_once)
        result.dtype_policy = model.dtype_policy
        result.activity_regularizer = model.activity_regularizer
        accept_released_names(result)
        if model.built or model.weights:
            _keras.share_training(model, result)
        return result

    return rebuild_model(root, "")


def accelerated_copy(model: keras.Model) -> tuple[keras.Model, Acceleration]:
    record = Acceleration()

    def convert(layer: keras.Layer, path: str) -> keras.Layer | None:
        kind = kind_of(layer)
        if is_ours(layer):
            return None
        if not kind:
            _list_inner_layers(layer, path, record)
            return None
        if why := obstacle(layer, kind) or _obstacle_to_copying(layer, kind.stock):
            record.left[path] = why
            return None
        replacement = _remake(layer, Dense if kind.ours is InnerProduct else kind.ours, kind.stock)
        add_shortcuts(replacement, kind)
        record.replaced[path] = kind.ours.__name__
        return replacement

    return rebuild(model, convert), record


def stock_copy(model: keras.Model) -> keras.Model:
    def convert(layer: keras.Layer, path: str) -> keras.Layer | None:
        kind = kind_of(layer)
        if not (kind and is_ours(layer)) or type(layer) not in (kind.ours, Dense):
            return None
        if not (layer.quantization_mode or getattr(layer, "masking", False)):
            try:
                return _remake(layer, kind.stock, kind.stock)
            except ValueError:  # Keras has no such padding, or no dilation beside a stride.
                pass
        warnings.warn(f"diffops.restore left {path!r}, which Keras has no layer for.", stacklevel=2)
        return None

    return rebuild(model, convert)


def _obstacle_to_copying(layer: keras.Layer, stock: Any) -> str | None:
    if type(layer) is not stock:
        return f"{type(layer).__name__} is a subclass, which may compute otherwise"
    if stock is keras.layers.EinsumDense:
        return "it is an EinsumDense"
    if getattr(layer, "lora_rank", None):
        return "it has LoRA"
    return f"it is quantized to {layer.quantization_mode}" if layer.quantization_mode else None


def _list_inner_layers(layer: keras.Layer, path: str, record: Acceleration) -> None:
    if isinstance(layer, keras.Model) and type(layer) not in _keras.GRAPH_MODELS:
        record.left[path] = f"{type(layer).__name__} is a subclassed model"
        warnings.warn(
            f"diffops.accelerate left the subclassed model {path!r} ({type(layer).__name__}) as it "
            f"is. {_USE_IN_PLACE}",
            stacklevel=2,
        )
        return
    for inner in _keras.inner_layers(layer):
        if is_ours(inner):
            continue
        if kind_of(inner):
            record.left[f"{path}/{inner.name}"] = f"it is inside a {type(layer).__name__}"
        else:
            _list_inner_layers(inner, f"{path}/{inner.name}", record)


def _remake(layer: keras.Layer, wanted: type[keras.Layer], stock: Any) -> keras.Layer:
    # Attributes, unlike a config, also carry functions and classes that Keras has no name for.
    names = [*inspect.signature(stock.__init__).parameters, *_COMMON_ARGUMENTS]
    arguments = {
        name: getattr(layer, name)
        for name in names
        if hasattr(layer, name) and not name.startswith(("lora_", "quantization_"))
    }
    replacement = wanted(**arguments, dtype=layer.dtype_policy)
    replacement.supports_masking = layer.supports_masking
    _keras.carry_remat(layer, replacement)
    if layer.built:
        _build_on_weights_of(layer, replacement)
    return replacement


def _build_on_weights_of(layer: keras.Layer, replacement: keras.Layer) -> None:
    flags = [(weight, weight.trainable) for weight in layer.weights]
    stored = {"kernel": _keras.stored_kernel(layer)} if getattr(layer, "lora_rank", None) else {}
    vars(replacement)["add_weight"] = lambda *, name, **_: stored.get(name, getattr(layer, name))
    try:
        # A layer can only ever unfreeze the weights that were trainable when it got them.
        for weight, _ in flags:
            weight.trainable = True
        replacement.build_from_config(layer.get_build_config())
        _keras.share_training(layer, replacement)
    finally:
        del vars(replacement)["add_weight"]
        for weight, trainable in flags:
            weight.trainable = trainable


def _left(layer: keras.Layer) -> keras.Layer:
    """A layer for the new model, so that its `output` is the new model's."""
    if layer.built or layer.weights:
        return _keras.twin(layer)
    try:  # Lets each model be built for its own inputs.
        copy = type(layer).from_config(layer.get_config())
    except (NotImplementedError, TypeError, ValueError):
        return layer
    _keras.carry_remat(layer, copy)
    return copy

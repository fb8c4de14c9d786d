"""Swaps a Keras model's Conv1D and Dense layers for ours."""

import dataclasses
import warnings
from typing import Any

import keras

from diffops import _keras
from diffops.layers import Conv1D, InnerProduct
from diffops.layers._hosts import refuse_tf_keras, require_tensorflow_backend
from diffops.ops._arguments import FLOATS

_REPLACEMENTS = {keras.layers.Conv1D: Conv1D, keras.layers.Dense: InnerProduct}
_COMMON_ARGUMENTS = (
    *("name", "trainable", "autocast", "activation", "use_bias", "activity_regularizer"),
    *("kernel_initializer", "kernel_regularizer", "kernel_constraint"),
    *("bias_initializer", "bias_regularizer", "bias_constraint"),
)
_OWN_ARGUMENTS = {
    Conv1D: (
        *("filters", "kernel_size", "strides", "padding"),
        *("data_format", "dilation_rate", "groups"),
    ),
    InnerProduct: ("units",),
}


@dataclasses.dataclass
class Acceleration:
    """What `accelerate` did. Layers go by their paths below the model, as `"encoder/dense"`.

    Attributes:
        replaced: The name of each new layer's class. A shared layer is listed once.
        left: Why each other Conv1D, Dense or subclassed model was left as it is.
    """

    replaced: dict[str, str] = dataclasses.field(default_factory=dict)
    left: dict[str, str] = dataclasses.field(default_factory=dict)

    def __str__(self) -> str:
        lines = [f"Replaced {path} with {kind}" for path, kind in self.replaced.items()]
        lines = lines or ["Replaced no layer"]
        return "\n".join(lines + [f"Left {path}: {why}" for path, why in self.left.items()])


def accelerate(model: keras.Model, *, verbose: bool = True) -> keras.Model:
    """Returns a model with the same outputs, whose Conv1D and Dense layers are diffops's.

    The two models share their weights, and the layers that are not replaced: training or freezing
    one does so to the other. Layers that are not built yet get weights of their own.

    Left as they are: subclasses of the two layers, those with LoRA or quantized weights, those
    inside another layer, and, with a warning, nested subclassed models.

    Args:
        model: A Sequential or Functional model, which may hold others. It keeps its layers.
        verbose: Whether to print what was replaced, and what was left and why.

    Returns:
        A new model, not compiled. Its `acceleration.replaced` maps the path of each replaced layer
        to its new class's name, and `acceleration.left` maps the paths of those left to the reason.

    Examples:
        >>> model = keras.Sequential([keras.Input([16]), keras.layers.Dense(4, name="head")])
        >>> fast = accelerate(model)
        Replaced head with InnerProduct
        >>> fast.acceleration.replaced, fast(tf.ones([8, 16])).shape
        ({'head': 'InnerProduct'}, TensorShape([8, 4]))
    """
    require_tensorflow_backend("diffops.accelerate")
    refuse_tf_keras("diffops.accelerate", model)
    if type(model) not in _keras.GRAPH_MODELS:
        need = "`model` must be a Sequential or Functional Keras model"
        if isinstance(model, keras.Model):
            raise ValueError(
                f"{need}, got the subclassed model {type(model).__name__}. Use "
                "diffops.layers.Conv1D and InnerProduct in its code, or accelerate its parts."
            )
        raise ValueError(f"{need}, got {type(model).__name__}.")
    rewriter = _Rewriter()
    result = rewriter.rebuild(model, "")
    result.acceleration = rewriter.record
    for path, kind in rewriter.subclassed.items():
        warnings.warn(
            f"diffops.accelerate left the subclassed model {path!r} ({kind}) as it is. Use "
            "diffops.layers.Conv1D and InnerProduct in its code.",
            stacklevel=2,
        )
    if verbose:
        print(rewriter.record)
    return result


class _Rewriter:
    """Walks nested models, and converts each layer once however often it is used."""

    def __init__(self) -> None:
        self.record = Acceleration()
        self.subclassed: dict[str, str] = {}
        self._converted: dict[int, keras.Layer] = {}

    def rebuild(self, model: keras.Model, prefix: str) -> keras.Model:
        def convert(step: Any) -> Any:
            if not isinstance(step, keras.Layer) or isinstance(step, keras.layers.InputLayer):
                return step
            if id(step) not in self._converted:
                self._converted[id(step)] = self._convert(step, prefix + step.name)
            return self._converted[id(step)]

        result = _keras.rebuild(model, convert)
        result.dtype_policy = model.dtype_policy
        result.activity_regularizer = model.activity_regularizer
        return result

    def _convert(self, layer: keras.Layer, path: str) -> keras.Layer:
        if type(layer) in _keras.GRAPH_MODELS:
            return self.rebuild(layer, f"{path}/")
        if isinstance(layer, keras.Model):
            self._leave_subclassed(layer, path)
            return layer
        if not _is_candidate(layer):
            self._list_inner_layers(layer, path)
        elif obstacle := _obstacle(layer):
            self.record.left[path] = obstacle
        else:
            replacement = _replacement_for(layer)
            self.record.replaced[path] = type(replacement).__name__
            return replacement
        return layer if layer.built or layer.weights else _unbuilt_copy(layer)

    def _leave_subclassed(self, model: keras.Model, path: str) -> None:
        self.subclassed[path] = type(model).__name__
        self.record.left[path] = f"{type(model).__name__} is a subclassed model"

    def _list_inner_layers(self, layer: keras.Layer, path: str) -> None:
        if type(layer).__module__.startswith("diffops."):
            return
        for inner in _keras.inner_layers(layer):
            inner_path = f"{path}/{inner.name}"
            if _is_candidate(inner):
                self.record.left[inner_path] = f"it is inside a {type(layer).__name__}"
            elif isinstance(inner, keras.Model) and type(inner) not in _keras.GRAPH_MODELS:
                self._leave_subclassed(inner, inner_path)
            else:
                self._list_inner_layers(inner, inner_path)


def _is_candidate(layer: keras.Layer) -> bool:
    return isinstance(layer, tuple(_REPLACEMENTS)) and not isinstance(layer, Conv1D | InnerProduct)


def _obstacle(layer: keras.Layer) -> str | None:
    if type(layer) not in _REPLACEMENTS:
        return f"{type(layer).__name__} is a subclass, which may compute otherwise"
    if layer.lora_rank:
        return "it has LoRA"
    # Even in int8: Keras's has a gradient to its inputs, and InnerProduct's has none.
    if layer.quantization_mode:
        return f"it is quantized to {layer.quantization_mode}"
    if layer.compute_dtype not in [dtype.name for dtype in FLOATS]:
        return f"it computes in {layer.compute_dtype}"
    return None


def _replacement_for(layer: keras.Layer) -> keras.Layer:
    kind = _REPLACEMENTS[type(layer)]
    # Attributes, unlike a config, also carry functions and classes that Keras has no name for.
    arguments = {name: getattr(layer, name) for name in _COMMON_ARGUMENTS + _OWN_ARGUMENTS[kind]}
    replacement = kind(**arguments, dtype=layer.dtype_policy)
    replacement.supports_masking = layer.supports_masking
    if layer.built:
        _build_on_weights_of(layer, replacement)
    return replacement


def _build_on_weights_of(layer: keras.Layer, replacement: keras.Layer) -> None:
    flags = [(weight, weight.trainable) for weight in layer.weights]
    vars(replacement)["add_weight"] = lambda *, name, **_: getattr(layer, name)
    try:
        # A layer can only ever unfreeze the weights that were trainable when it got them.
        for weight, _ in flags:
            weight.trainable = True
        replacement.build_from_config(layer.get_build_config())
    finally:
        del vars(replacement)["add_weight"]
        for weight, trainable in flags:
            weight.trainable = trainable


def _unbuilt_copy(layer: keras.Layer) -> keras.Layer:
    """Lets each model be built for its own inputs. A layer with no usable config is shared."""
    try:
        return type(layer).from_config(layer.get_config())
    except (NotImplementedError, TypeError, ValueError):
        return layer

"""Accelerates layers where they are. They keep their classes, configs and weights."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from diffops import _keras
from diffops._acceleration.choice import has_kernels
from diffops._acceleration.kinds import Kind, is_ours, kind_of, obstacle, obstacle_to_bytes
from diffops._acceleration.record import Acceleration
from diffops._portable import is_portable
from diffops.layers._products import multiply_bytes
from diffops.layers._projection import Projection
from diffops.ops._tensors import widen
from diffops.ops.deformable_attention import deformable_attention

_DFINE_CORE = "ms_deformable_attn_core"


class _Shortcut:
    """Stands in a layer's own attribute, and calls `fast` where `applies`, or else `stock`."""

    def __init__(
        self, stock: Callable, fast: Callable, applies: Callable[..., bool], hidden: Any
    ) -> None:
        functools.update_wrapper(self, stock, updated=())  # Keras reads the signature.
        self.stock, self.fast, self.applies, self.hidden = stock, fast, applies, hidden

    @tf.autograph.experimental.do_not_convert
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        is_fast = has_kernels() and not is_portable() and self.applies(*args, **kwargs)
        return (self.fast if is_fast else self.stock)(*args, **kwargs)


def _install(
    layer: keras.Layer, name: str, stock: Callable, fast: Callable, applies: Callable[..., bool]
) -> None:
    vars(layer)[name] = _Shortcut(stock, fast, applies, vars(layer).get(name))


def has_shortcuts(layer: keras.Layer) -> bool:
    return isinstance(vars(layer).get("call"), _Shortcut)


def remove_shortcuts(layer: keras.Layer) -> None:
    for name, value in list(vars(layer).items()):
        if isinstance(value, _Shortcut):
            del vars(layer)[name]
            vars(layer).update({name: value.hidden} if value.hidden else {})


def add_shortcuts(layer: keras.Layer, kind: Kind) -> None:
    """Each call looks at the layer anew, since it may gain LoRA or be quantized later."""

    def is_plain(inputs: Any) -> bool:
        is_dense = isinstance(inputs, tf.Tensor) and inputs.shape.rank is not None
        return is_dense and inputs.dtype == layer.compute_dtype

    _install(
        layer,
        "call",
        kind.stock.call.__get__(layer),
        lambda inputs, *_, **__: kind.compute(layer, inputs),
        lambda inputs, *_, **__: is_plain(inputs) and kind.wins(layer, inputs),
    )
    if not is_ours(layer):
        _install(
            layer,
            "quantized_call",
            layer.quantized_call,
            lambda inputs, *_, **__: multiply_bytes(layer, inputs),
            lambda inputs, *_, **__: is_plain(inputs) and not obstacle_to_bytes(layer),
        )


def _attend_as_dfine(
    value: tf.Tensor,
    dynamic_shapes: Any,
    locations: tf.Tensor,
    weights: tf.Tensor,
    points: Sequence[int],
    areas: Any,
    shapes: Sequence[Sequence[int]],
    levels: int,
    queries: Any,
    method: str = "default",
) -> tf.Tensor:
    """Takes the arguments of keras-hub's `multi_scale_deformable_attention_v2`."""
    is_discrete = method == "discrete"
    return deformable_attention(
        value,
        [tuple(shape) for shape in shapes],
        widen(tf.stop_gradient(locations) if is_discrete else locations),
        tf.cast(weights, value.dtype),
        points_per_level=list(points),
        sampling="discrete" if is_discrete else "bilinear",
    )


def _has_dfine_core(layer: keras.Layer) -> bool:
    core = vars(layer).get(_DFINE_CORE)
    return getattr(core, "__name__", "") == "multi_scale_deformable_attention_v2"


def walk(root: keras.Layer) -> Iterator[tuple[str, keras.Layer]]:
    """Each layer once, with its path below the root. The root goes by its name."""
    seen = {id(root)}

    def below(layer: keras.Layer, prefix: str) -> Iterator[tuple[str, keras.Layer]]:
        taken: set[str] = set()
        for inner in _keras.inner_layers(layer):
            if id(inner) in seen:
                continue
            seen.add(id(inner))
            # Outside a Functional model, layers may share a name.
            path = prefix + inner.name + (f"#{len(taken)}" if inner.name in taken else "")
            taken.add(path.removeprefix(prefix))
            yield path, inner
            yield from below(inner, f"{path}/")

    yield root.name, root
    yield from below(root, "")


def forget_traces(layer: keras.Layer) -> None:
    if isinstance(layer, keras.Model):
        layer.train_function = layer.test_function = layer.predict_function = None
        if getattr(layer, "generate_function", None):  # keras-hub's language models.
            layer.generate_function = None


def accelerate_in_place(root: keras.Layer) -> Acceleration:
    record = Acceleration(in_place=True)
    for path, layer in walk(root):
        forget_traces(layer)
        if is_ours(layer) or isinstance(layer, Projection):
            continue
        remove_shortcuts(layer)
        if _has_dfine_core(layer):
            _install(
                layer, _DFINE_CORE, vars(layer)[_DFINE_CORE], _attend_as_dfine, lambda *_: True
            )
            record.replaced[path] = "DeformableAttention"
        elif kind := kind_of(layer):
            if vars(layer).keys() & {"call", "quantized_call"}:
                record.left[path] = "its `call` has been replaced"
            elif why := obstacle(layer, kind):
                record.left[path] = why
            else:
                add_shortcuts(layer, kind)
                record.replaced[path] = kind.ours.__name__
        elif _keras.may_make_layers(layer):
            record.left[path] = "it is not built, so it may not have made its layers yet"
    return record

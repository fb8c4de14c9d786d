"""Moves a Keras model onto diffops's kernels, and back."""

import keras

from diffops import _keras
from diffops._acceleration.copying import accelerated_copy, stock_copy
from diffops._acceleration.in_place import (
    accelerate_in_place,
    forget_traces,
    has_shortcuts,
    remove_shortcuts,
    walk,
)
from diffops._acceleration.kinds import is_ours, kind_of
from diffops.layers._hosts import refuse_tf_keras, require_tensorflow_backend


def _require_layer(function: str, model: keras.Layer) -> None:
    require_tensorflow_backend(function)
    refuse_tf_keras(function, model)
    if not isinstance(model, keras.Layer):
        raise ValueError(f"`model` must be a Keras model or layer, got {type(model).__name__}.")


def accelerate(model: keras.Layer, *, in_place: bool = False, verbose: bool = True) -> keras.Layer:
    """Runs a model's Dense layers and its Conv1D family on diffops's kernels.

    The outputs stay the same. Where Keras's own code is as fast, a layer still runs that. See
    docs/models.md.

    Args:
        model: With `in_place`, any Keras model or layer. Otherwise a Sequential or Functional
            model, which may hold others.
        in_place: Whether to change the model itself. That reaches layers inside layers, and also
            EinsumDense, int8 layers, LoRA and keras-hub's deformable attention. Otherwise the
            model stays as it is, and shares its weights with a new one that is not compiled.
        verbose: Whether to print what was replaced, and what was left and why.

    Returns:
        The model, or the new one. Its `acceleration.replaced` maps the path of each replaced layer
        to the diffops layer whose work it does, and `acceleration.left` maps the paths of those
        left to the reason.

    Examples:
        >>> model = keras.Sequential([keras.Input([16]), keras.layers.Dense(4, name="head")])
        >>> fast = accelerate(model, in_place=True)
        Replaced head with InnerProduct
        >>> fast.acceleration.replaced, fast(tf.ones([8, 16])).shape
        ({'head': 'InnerProduct'}, TensorShape([8, 4]))
    """
    _require_layer("diffops.accelerate", model)
    if in_place:
        result, record = model, accelerate_in_place(model)
    elif type(model) in _keras.GRAPH_MODELS:
        result, record = accelerated_copy(model)
    else:
        what = "the subclassed model " * isinstance(model, keras.Model) + type(model).__name__
        raise ValueError(
            f"`model` must be a Sequential or Functional Keras model, got {what}. Pass "
            "in_place=True, which takes any model or layer."
        )
    result.acceleration = record
    if verbose:
        print(record)
    return result


def restore(model: keras.Layer) -> keras.Layer:
    """Undoes `accelerate`.

    Args:
        model: What `accelerate` returned.

    Returns:
        The model on Keras's own code again, with the same weights. After `in_place=True` that is
        `model` itself, in which any diffops layers that you made stay. For a copy, also one
        loaded from a file, it is a new model of Keras's layers.

    Examples:
        >>> model = keras.Sequential([keras.Input([16]), keras.layers.Dense(4)])
        >>> restore(accelerate(model, in_place=True, verbose=False)) is model
        True
    """
    _require_layer("diffops.restore", model)
    drop_ins = [layer for _, layer in walk(model) if is_ours(layer) and kind_of(layer)]
    # Those in a copy have shortcuts. The user's own stay, if `accelerate` worked around them.
    in_place = hasattr(model, "acceleration") and model.acceleration.in_place
    are_users = in_place and not any(map(has_shortcuts, drop_ins))
    if drop_ins and not are_users and type(model) in _keras.GRAPH_MODELS:
        model = stock_copy(model)
    for _, layer in walk(model):
        remove_shortcuts(layer)
        forget_traces(layer)
        vars(layer).pop("acceleration", None)
    return model

"""Refuses the frameworks in which a diffops layer would fail obscurely, or silently never train."""

import inspect
import sys
from typing import Any

import keras
import tensorflow as tf

_FUNCTIONS = "The functions of diffops, such as diffops.conv1d, work on any TensorFlow tensors."


def require_tensorflow_backend(user: str) -> None:
    if keras.backend.backend() != "tensorflow":
        raise RuntimeError(
            f"{user} needs Keras's TensorFlow backend, got {keras.backend.backend()!r}. Set "
            f"KERAS_BACKEND=tensorflow before importing Keras. {_FUNCTIONS}"
        )


def refuse_tf_keras(user: str, *values: Any) -> None:
    """Raises if one of the values is tf-keras's, or if a tf-keras layer is the caller."""
    if "tf_keras" not in sys.modules:
        return
    modules = [kind.__module__ for x in tf.nest.flatten(values) for kind in type(x).__mro__]
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "__call__":
            modules.append(frame.f_globals.get("__name__", ""))
    if any(module.startswith("tf_keras.") for module in modules):
        raise TypeError(
            f"{user} is for Keras 3, but is being used with tf-keras (Keras 2), which would never "
            f"train its weights. Build the model with `import keras`. {_FUNCTIONS}"
        )


class TensorFlowLayer(keras.layers.Layer):
    """What every diffops layer starts from."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        require_tensorflow_backend(f"diffops.layers.{type(self).__name__}")
        super().__init__(*args, **kwargs)

    @tf.autograph.experimental.do_not_convert
    def _refuse_tf_keras(self, *values: Any) -> None:
        refuse_tf_keras(f"diffops.layers.{type(self).__name__}", *values)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self._refuse_tf_keras(args, kwargs)
        return super().__call__(*args, **kwargs)

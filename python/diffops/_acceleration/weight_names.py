"""Keras names a layer's weights in a file after its class, so these let files cross over."""

import collections
from typing import Any

import keras

from diffops import _keras
from diffops.layers import InnerProduct


@keras.saving.register_keras_serializable(package="diffops")
class Dense(InnerProduct):
    """The `InnerProduct` that `accelerate` puts in the place of a Dense."""

    def quantize(
        self, mode: str | None = None, type_check: bool = True, config: Any = None
    ) -> None:
        super().quantize(mode, type_check=False, config=config)


def _keys(class_keys: list[str]) -> list[str]:
    counts: collections.Counter[str] = collections.Counter()
    keys = []
    for key in class_keys:
        keys.append(f"{key}_{counts[key]}" if counts[key] else key)
        counts[key] += 1
    return keys


def accept_released_names(model: keras.Model) -> None:
    """Migrates, as it loads, a weights file from 0.1.0. That named each `Dense` "inner_product"."""
    layers = [x for x in model.layers if type(x).__name__ in ("Dense", "InnerProduct")]
    now = ["dense" if type(x).__name__ == "Dense" else "inner_product" for x in layers]
    then = ["inner_product" if isinstance(x, InnerProduct) else "dense" for x in layers]
    if now != then:
        _keras.rename_on_loading(model, dict(zip(_keys(now), _keys(then), strict=True)))

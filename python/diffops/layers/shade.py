"""Deferred shading as a layer."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from diffops._keras import inner_layers
from diffops.layers._coordinates import CoordinateLayer
from diffops.ops.fragments import Fragments
from diffops.ops.shade import shade


@keras.saving.register_keras_serializable(package="diffops")
class Shade(CoordinateLayer):
    """Calls a shader on a mesh's fragments, as `diffops.render.shade` does.

    It computes in float32, under mixed precision too, or in float64 if the vertices or the layer
    are float64. A shader that is a layer is set to do the same.

    Args:
        shader: A function or a layer, whose weights then train with this one. It takes `Fragments`
            and then any further inputs. To reload, it must be registered with Keras.
        height: Of the image.
        width: Of the image.
        background: A number or a colour. With it the shader is called only once.
        antialias: As for `shade`.
        cull: Likewise.

    Call arguments:
        - `inputs`: `[vertices, faces, ...]`, of shapes `[B, V, 4]` and `[B, F, 3]`. The rest go to
            the shader.

    Output shape:
        That of the shader's image.

    Examples:
        >>> from diffops import render
        >>> def shader(fragments, colors):
        ...     return render.interpolate(colors, fragments.faces, fragments)
        >>> faces = keras.Input((None, 3), dtype="int32")
        >>> Shade(shader, 48, 64)([keras.Input((None, 4)), faces, keras.Input((None, 3))]).shape
        (None, 48, 64, 3)
    """

    def __init__(
        self,
        shader: Callable[..., Any],
        height: int,
        width: int,
        *,
        background: float | Sequence[float] | None = None,
        antialias: bool = False,
        cull: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not callable(shader):
            raise ValueError(
                f"`shader` must be a function or a layer, got {type(shader).__name__}."
            )
        self.shader, self.height, self.width = shader, height, width
        self.background, self.antialias, self.cull = background, antialias, cull
        if isinstance(shader, keras.Layer):
            _leave_mixed_precision(shader)

    def build(self, input_shape: Any) -> None:
        """A shader that is a layer builds at its first call."""

    def call(self, inputs: Sequence[tf.Tensor]) -> Any:
        if not isinstance(inputs, Sequence) or len(inputs) < 2:
            raise ValueError("`inputs` must be a list that starts with the vertices and the faces.")
        vertices = self._coordinates("vertices", inputs[0])
        rest = [tf.cast(x, vertices.dtype) if x.dtype.is_floating else x for x in inputs[2:]]

        def shader(found: Fragments) -> Any:
            # Keras refuses an argument that holds both tensors and numbers.
            offset = found.offset and tuple(map(tf.constant, found.offset))
            with _new_layers_unmixed():
                return self.shader(found._replace(offset=offset), *rest)

        options: dict[str, Any] = {
            "background": self.background,
            "antialias": self.antialias,
            "cull": self.cull,
        }
        return shade(shader, vertices, inputs[1], self.height, self.width, **options)

    def get_config(self) -> dict[str, Any]:
        names = "shader", "height", "width", "background", "antialias", "cull"
        own = {name: getattr(self, name) for name in names}
        return {**super().get_config(), **keras.saving.serialize_keras_object(own)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Shade":
        own = {
            x: keras.saving.deserialize_keras_object(config[x]) for x in ("shader", "background")
        }
        return cls(**config | own)


def _leave_mixed_precision(layer: keras.Layer) -> None:
    if layer.compute_dtype != layer.variable_dtype:
        layer.dtype_policy = layer.variable_dtype
    for inner in inner_layers(layer):
        _leave_mixed_precision(inner)


@contextlib.contextmanager
def _new_layers_unmixed() -> Iterator[None]:
    """A layer that is made in another's `build` takes this thread's global policy."""
    policy = keras.config.dtype_policy()
    if policy.compute_dtype != policy.variable_dtype:
        keras.config.set_dtype_policy(policy.variable_dtype)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(policy)

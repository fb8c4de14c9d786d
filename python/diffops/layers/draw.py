"""A mesh under lights, as a layer."""

import json
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from diffops import render
from diffops.layers._coordinates import CoordinateLayer
from diffops.render._colors import to_color
from diffops.render._fields import Fields, map_arrays
from diffops.render._precision import is_far_off
from diffops.render.lights import Light
from diffops.render.mesh import ATTRIBUTES

_PLACES = "points", "normals", "uv", "extra_uv", "position", "direction"


@keras.saving.register_keras_serializable(package="diffops")
class Draw(CoordinateLayer):
    """Draws one mesh for each camera, as `diffops.render.draw` does.

    Its weights are copies of all the arrays of the mesh and the lights. It computes in float32,
    under mixed precision too.

    Args:
        mesh: A `Mesh`.
        height: Of the pictures.
        width: Of the pictures.
        train: The names of the fields to train, of the mesh, its materials or the lights. A name
            trains that field of every material or light. By default the names that hold a variable
            somewhere, or if none does, the colours and their textures.
        lights: As for `draw`.
        background: A number or a colour.
        antialias: As for `draw`.
        cull: Likewise.

    Call arguments:
        - `inputs`: `[view, projection]`, each `[B, 4, 4]`. A third, `[B, V, 3]`, takes the place of
            the mesh's points.

    Output shape:
        `[B, height, width, 4]`.

    Examples:
        >>> mesh = render.Mesh(np.eye(3), [[0, 1, 2]])
        >>> layer = Draw(mesh, 48, 64, train=["points", "roughness"])
        >>> layer([keras.Input((4, 4)), keras.Input((4, 4))]).shape, len(layer.trainable_weights)
        ((None, 48, 64, 4), 2)
    """

    def __init__(
        self,
        mesh: render.Mesh,
        height: int,
        width: int,
        *,
        train: Sequence[str] | None = None,
        lights: Light | Sequence[Light] | None = None,
        background: float | Sequence[float] | None = None,
        antialias: bool = True,
        cull: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not isinstance(mesh, render.Mesh):
            raise ValueError(f"`mesh` must be a Mesh, got {type(mesh).__name__}.")
        for name in ATTRIBUTES:  # As weights, their faces could not be checked.
            if getattr(mesh, name) is not None:
                mesh.attribute(name)
        if mesh.normals is None and mesh.normal_faces is not None:
            # In a graph, `draw` makes room for these rows without seeing them.
            rows = np.asarray(mesh.normal_faces)
            dense = np.unique(rows, return_inverse=True)[1].reshape(rows.shape)
            mesh = mesh.replace(normal_faces=np.where(rows < 0, -1, dense))
        self.height, self.width = height, width
        self.antialias, self.cull = antialias, cull
        self.background = None if background is None else _to_floats(background).tolist()
        self.train = _names_to_train([mesh, lights], train)
        places: dict[Any, int] = {}
        weights: list[keras.Variable] = []

        def place_of(name: str, value: Any) -> int:
            # Materials may share a texture.
            key = id(value) if name.endswith("texture") else object()
            if key not in places:
                places[key] = len(weights)
                weights.append(self._weight_like(name, value, len(weights)))
            return places[key]

        # As text, Keras and TensorFlow leave it alone.
        self._layout = json.dumps(
            [map_arrays(place_of, x) for x in (mesh, lights)], default=_to_json
        )
        self._arrays = weights
        self.built = True

    def _weight_like(self, name: str, given: Any, number: int) -> keras.Variable:
        is_color = "face" not in name and name not in _PLACES
        value = _to_floats(given) if is_color else np.asarray(given)
        dtype = self._coordinate_dtype("float32")
        if "face" in name:
            dtype = "int64"
        elif value.dtype == np.float64 and (
            tf.is_tensor(given) or (name == "points" and is_far_off(value))
        ):
            dtype = "float64"
        options = {"trainable": name in self.train, "autocast": False, "name": f"{name}_{number}"}
        weight = self.add_weight(value.shape, "zeros", dtype, **options)
        weight.assign(value.astype(dtype))
        return weight

    @property
    def mesh(self) -> render.Mesh:
        """With the layer's weights as its fields."""
        return _from_layout(self._layout, self._arrays)[0]

    @property
    def lights(self) -> Any:
        """Likewise."""
        return _from_layout(self._layout, self._arrays)[1]

    def call(self, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        if not isinstance(inputs, Sequence) or len(inputs) not in (2, 3):
            raise ValueError("`inputs` must be a list [view, projection], with or without points.")
        names = "view", "projection", "points"
        view, projection, *points = map(self._coordinates, names, inputs)
        mesh, lights = _from_layout(self._layout, list(map(tf.convert_to_tensor, self._arrays)))
        mesh.points = points[0] if points else mesh.points
        options: dict[str, Any] = {
            "background": self.background,
            "antialias": self.antialias,
            "cull": self.cull,
        }
        image = render.draw(
            mesh, view, projection, self.height, self.width, lights=lights, **options
        )
        return tf.cast(image, self._coordinate_dtype("float32"))

    def compute_output_spec(self, inputs: Sequence[Any]) -> keras.KerasTensor:
        shape = inputs[0].shape[0], self.height, self.width, 4
        return keras.KerasTensor(shape, self._coordinate_dtype("float32"))

    def get_config(self) -> dict[str, Any]:
        names = "height", "width", "train", "background", "antialias", "cull"
        own = {name: getattr(self, name) for name in names}
        arrays = [[list(x.shape), x.dtype] for x in self._arrays]
        return {**super().get_config(), **own, "layout": self._layout, "arrays": arrays}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Draw":
        """The mesh is all zeros until its weights are loaded."""
        options = dict(config)
        arrays = [tf.zeros(*x) for x in options.pop("arrays")]
        mesh, lights = _from_layout(options.pop("layout"), arrays)
        return cls(mesh, lights=lights, **options)


def _names_to_train(parts: Sequence[Any], given: Sequence[str] | None) -> tuple[str, ...]:
    found: list[tuple[str, Any]] = []
    for part in parts:
        map_arrays(lambda name, value: found.append((name, value)), part)
    floats = sorted({name for name, _ in found if "face" not in name})
    if given is None:
        held = {name for name, x in found if isinstance(x, tf.Variable | keras.Variable)}
        return tuple(
            x for x in floats if x in (held or {"colors", "base_color", "base_color_texture"})
        )
    if isinstance(given, str) or not set(given) <= set(floats):
        raise ValueError(
            f"`train` must be a list of names from {', '.join(floats)}, got {given!r}."
        )
    return tuple(given)


def _to_floats(value: Any) -> np.ndarray:
    array = np.asarray(value)
    return array if array.dtype.kind == "f" else to_color(array, tf.float32).numpy()


def _to_json(value: Fields) -> dict[str, Any]:
    return {"class": type(value).__name__, **vars(value)}


def _from_layout(layout: str, arrays: Sequence[Any]) -> list[Any]:
    parts = json.loads(layout, object_hook=lambda x: getattr(render, x.pop("class"))(**x))
    return [map_arrays(lambda _, place: arrays[place], x) for x in parts]

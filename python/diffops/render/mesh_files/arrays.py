"""Takes a mesh's fields, of any type that `draw` accepts, to the arrays that the writers expect."""

from typing import Any

import numpy as np
import tensorflow as tf

from diffops.render._colors import spread_grey, to_color
from diffops.render._fields import map_arrays
from diffops.render.mesh import Mesh

_NUMBERS = "metallic", "roughness", "normal_scale", "alpha", "alpha_cutoff"
_COLORS = "base_color", "emissive"


def to_arrays(mesh: Mesh) -> Mesh:
    """Returns a copy in float64 and integers, with a material for each face and no padding."""
    textures: dict[int, np.ndarray] = {}  # One that materials share stays one.

    def convert(name: str, value: Any) -> np.ndarray:
        array = _to_array(name, np.asarray(value))
        return textures.setdefault(id(value), array) if name.endswith("texture") else array

    mesh = map_arrays(convert, mesh)
    real = (mesh.faces >= 0).all(1)
    mesh = map_arrays(lambda name, x: x[real] if "face" in name else x, mesh)
    if mesh.face_materials is None or len(mesh.materials) == 1:
        mesh.face_materials = np.zeros(len(mesh.faces), int)
    return mesh


def _to_array(name: str, array: np.ndarray) -> np.ndarray:
    is_texture = name.endswith("texture")
    array = array[..., None] if is_texture and array.ndim == 2 else array
    shape = array.shape
    if name in _NUMBERS or name in _COLORS:
        need = () if name in _NUMBERS else (3,)
        if array.size != np.prod(need):
            raise ValueError(f"`{name}` must have shape {list(need)}, got {list(shape)}.")
        array = array.reshape(need)
    elif array.ndim != (rank := 3 if is_texture else 1 if name == "face_materials" else 2):
        if shape[:-rank] != (1,):
            raise ValueError(f"`{name}` must have {rank} axes to be saved, got shape {shape}.")
        array = array[0]
    if "face" in name:
        return array.astype(np.int64)
    if is_texture or name in (*_COLORS, "colors"):
        return spread_grey(to_color(array, tf.float64)).numpy()
    return array.astype(np.float64)

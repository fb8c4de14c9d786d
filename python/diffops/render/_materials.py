"""Finds what a mesh's materials and colours are at each fragment."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from diffops.ops._arguments import TensorLike, require_choice
from diffops.ops.fragments import Fragments
from diffops.ops.interpolate import interpolate
from diffops.render._colors import spread_grey, to_color, to_linear
from diffops.render._mappings import look_up, uv_sets, way_of
from diffops.render._precision import cast
from diffops.render.material import Material
from diffops.render.mesh import Mesh

# What a material without such a texture reads.
_BLANKS = {
    "base_color": (1, 1, 1, 1),
    "metallic_roughness": (1, 1, 1),
    "emissive": (1, 1, 1),
    "occlusion": (1,),
    "normal": (0.5, 0.5, 1),
}


class Paint(NamedTuple):
    """Colours are linear, and the scalars have a last axis of 1."""

    color: tf.Tensor
    glow: tf.Tensor
    metallic: tf.Tensor
    roughness: tf.Tensor
    occlusion: tf.Tensor
    alpha: tf.Tensor
    is_lit: tf.Tensor
    bump: tf.Tensor | None  # The normal map's direction.
    slopes: tf.Tensor | None  # Of its UVs.


class Materials:
    """What is the same for all the fragments of a mesh."""

    def __init__(self, mesh: Mesh, dtype: tf.DType) -> None:
        if not mesh.materials:
            raise ValueError("`mesh.materials` must hold a Material, got none.")
        known = mesh.face_materials
        if isinstance(known, np.ndarray | list) and np.max(known, initial=0) >= len(mesh.materials):
            raise ValueError(
                f"`mesh.face_materials` must be below the number of materials, "
                f"{len(mesh.materials)}, got {np.max(known)}."
            )
        self._mesh, self._dtype = mesh, dtype
        self._factors = tf.stack([self._factors_of(x) for x in mesh.materials])
        self._channels = 3 + is_see_through(mesh)
        colors, color_faces = mesh.attribute("colors")
        colors = None if colors is None else self._linear(colors, True, self._channels)
        self._colors: tuple[Any, Any] = colors, color_faces
        self._uvs = uv_sets(mesh, dtype)
        self._textures = {name: self._textures_of(name) if self._uvs else {} for name in _BLANKS}

    def at(self, fragments: Fragments) -> Paint:
        mesh, channels = self._mesh, self._channels
        factors, material = self._factors[0], tf.minimum(fragments.face_ids, 0)
        if len(mesh.materials) > 1 and mesh.face_materials is not None:
            of_faces = tf.cast(mesh.face_materials, tf.int64)
            factors = interpolate(self._factors, tf.stack([of_faces] * 3, -1), fragments)
            material = tf.gather(
                tf.pad(of_faces, [[1, 0]], constant_values=-1), fragments.face_ids + 1
            )
        color, alpha, glow, metallic, roughness, tilt, cutoff, lit = tf.split(
            factors, [3, 1, 3, 1, 1, 1, 1, 1], -1
        )
        colors, color_faces = self._colors
        if colors is not None:
            colors = interpolate(colors, color_faces, fragments)
        uvs = [interpolate(*x, fragments, derivatives=True) for x in self._uvs]

        base, finish, shine, shadow, bump = (
            self._read(name, material, uvs) if self._textures[name] else None for name in _BLANKS
        )
        slopes = None if bump is None else self._slopes_of_normal_maps(material, uvs)
        if finish is not None:
            roughness, metallic = roughness * finish[..., 1:2], metallic * finish[..., 2:]
        if bump is not None:
            bump = (2 * bump - 1) * tf.concat([tilt, tilt, tf.ones_like(tilt)], -1)
        glow = glow if shine is None else glow * shine
        occlusion = tf.ones([1], self._dtype) if shadow is None else shadow
        for tint in [x for x in (colors, base) if x is not None]:
            color *= tint[..., :3]
            alpha *= tint[..., 3:] if channels == 4 else 1
        # A negative cutoff marks a blend.
        alpha = tf.where(cutoff < 0, alpha, tf.cast(tf.nn.relu(alpha) >= cutoff, self._dtype))
        return Paint(color, glow, metallic, roughness, occlusion, alpha, lit > 0.5, bump, slopes)

    def _factors_of(self, material: Material) -> tf.Tensor:
        require_choice("alpha_mode", material.alpha_mode, ("opaque", "blend", "mask"))
        require_choice("filter", material.filter, ("linear", "nearest"))
        require_choice("shading", material.shading, ("lit", "unlit"))

        def field(name: str, size: int = 1) -> tf.Tensor:
            value = to_color(getattr(material, name), self._dtype)
            if value.shape.num_elements() not in (None, size):
                need = "be one number" if size == 1 else "have shape [3]"
                raise ValueError(f"A material's `{name}` must {need}, got shape {value.shape}.")
            return tf.reshape(value, [size])

        colors = to_linear(field("base_color", 3)), field("alpha"), to_linear(field("emissive", 3))
        numbers = map(field, ("metallic", "roughness", "normal_scale"))
        # An opaque material shows whatever its alpha is.
        cutoffs = {"opaque": [0], "blend": [-1], "mask": field("alpha_cutoff")}
        marks = cutoffs[material.alpha_mode], [material.shading == "lit"]
        return tf.concat([*colors, *numbers, *(cast(x, self._dtype) for x in marks)], 0)

    def _textures_of(self, name: str) -> dict[int, tf.Tensor]:
        """Each texture of one kind, in linear light, by the id of what was given."""
        given = {id(x): x for x in (getattr(m, f"{name}_texture") for m in self._mesh.materials)}
        options = name in ("base_color", "emissive"), len(_BLANKS[name][: self._channels])
        images = {key: self._linear(x, *options) for key, x in given.items() if x is not None}
        for image in images.values():
            if image.shape.rank not in (3, 4):
                raise ValueError(
                    f"`{name}_texture` must have shape [rows, columns, C], got {image.shape}."
                )
        return images

    def _slopes_of_normal_maps(self, material: tf.Tensor, uvs: Sequence[Any]) -> tf.Tensor:
        sets = [way_of(x, "normal").uv_set for x in self._mesh.materials]
        slopes = uvs[0][1]
        for own in set(sets) - {0}:
            has_it = tf.gather(np.equal([0, *sets], own), material + 1)
            slopes = tf.where(has_it[..., None, None], uvs[own][1], slopes)
        return slopes

    def _read(self, name: str, material: tf.Tensor, uvs: Sequence[Any]) -> tf.Tensor:
        """One kind of texture, in one lookup for each way of reading."""
        materials = self._mesh.materials
        given = [getattr(x, f"{name}_texture") for x in materials]
        ways = [
            None if x is None else way_of(m, name) for x, m in zip(given, materials, strict=True)
        ]
        result = tf.constant(_BLANKS[name][: self._channels], self._dtype)
        for way in filter(None, dict.fromkeys(ways)):
            keys = [id(x) if w == way else 0 for x, w in zip(given, ways, strict=True)]
            own = list(filter(None, dict.fromkeys(keys)))
            images = [self._textures[name][key] for key in own]
            places = [own.index(key) if key else -1 for key in keys]
            if len(images) == 1 and min(places) == 0:
                return look_up(images, None, way, *uvs[way.uv_set])
            index = tf.gather(np.array([-1, *places]), material + 1)
            found = look_up(images, index, way, *uvs[way.uv_set])
            result = tf.where(index[..., None] < 0, result, found)
        return result

    def _linear(self, given: TensorLike, is_srgb: bool, channels: int) -> tf.Tensor:
        """Colours are decoded before they are filtered."""
        image = to_color(given, self._dtype)
        if image.shape.rank == 2 and given is not self._mesh.colors:  # A grey picture.
            image = image[..., None]
        if image.shape[-1] is None:
            image = tf.ensure_shape(image[..., :3], [*image.shape[:-1], 3])
        image = spread_grey(image)
        if is_srgb:
            colors = to_linear(image[..., :3])
            image = colors if image.shape[-1] == 3 else tf.concat([colors, image[..., 3:]], -1)
        if image.shape[-1] < channels:
            return tf.concat([image, tf.ones_like(image[..., :1])], -1)
        return image[..., :channels]


def is_see_through(mesh: Mesh) -> bool:
    return any(x.alpha_mode != "opaque" for x in mesh.materials)

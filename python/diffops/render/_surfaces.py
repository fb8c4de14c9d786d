"""Finds the surface that each fragment shows: its place, its normal and its material."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from diffops._geometry import cross, dot, require_shape, unit
from diffops.ops._arguments import TensorLike, require_choice
from diffops.ops.fragments import Fragments
from diffops.ops.interpolate import interpolate
from diffops.ops.texture import texture
from diffops.render._colors import to_linear
from diffops.render._precision import Precision, cast
from diffops.render._reflectance import Surface
from diffops.render.mesh import Material, Mesh

_ANISOTROPY = 4
_SMOOTHEST = 0.045  # A true mirror's highlight would be a point that no pixel finds.


class Surfaces:
    """What is the same for all the fragments of a mesh."""

    def __init__(
        self, mesh: Mesh, view: TensorLike, projection: TensorLike, dtype: tf.DType
    ) -> None:
        if not mesh.materials:
            raise ValueError("`mesh.materials` must hold a Material, got none.")
        self._mesh, self._dtype = mesh, dtype
        widen = Precision().widen
        points = widen("mesh.points", mesh.points)
        finite = tf.reshape(tf.where(tf.math.is_finite(points), points, 0), [-1, 3])
        count = tf.cast(tf.maximum(tf.shape(finite)[0], 1), tf.float64)
        self._origin = tf.stop_gradient(tf.reduce_sum(finite, 0) / count)
        self._points = tf.cast(points - self._origin, dtype)
        eye = _eye(widen("view", view) @ widen("projection", projection))[..., None, None, :]
        self._eye = (
            tf.cast(eye[..., :3] - self._origin * eye[..., 3:], dtype),
            tf.cast(eye[..., 3:], dtype),
        )
        self._normals, self._uv, self._colors = map(self._attribute, ("normals", "uv", "colors"))
        self._factors = tf.stack([self._factors_of(x) for x in mesh.materials])
        self._textures: dict[tuple[int, bool], tf.Tensor] = {}

    def at(self, fragments: Fragments) -> tuple[Surface, tf.Tensor, tf.Tensor]:
        """Returns the surface, the light that it gives off, and its alpha."""
        mesh = self._mesh
        position, along = interpolate(self._points, mesh.faces, fragments, derivatives=True)
        to_eye = unit(self._eye[0] - position * self._eye[1])
        normal, turns = interpolate(*self._normals, fragments, derivatives=True)
        bend = tf.reduce_sum(tf.square(turns), [-2, -1])[..., None] / (dot(normal, normal) + 1e-12)
        # A face is lit on the side that is seen, however it is wound.
        flat = cross(*tf.unstack(unit(tf.stop_gradient(along)), 2, axis=-2))
        normal = unit(tf.where(dot(flat, to_eye) * dot(flat, normal) < 0, -normal, normal))

        factors, material = self._factors[0], tf.minimum(fragments.face_ids, 0)
        if len(mesh.materials) > 1 and mesh.face_materials is not None:
            of_faces = tf.cast(mesh.face_materials, tf.int64)
            factors = interpolate(self._factors, tf.stack([of_faces] * 3, -1), fragments)
            material = tf.gather(
                tf.pad(of_faces, [[1, 0]], constant_values=-1), fragments.face_ids + 1
            )
        color, emissive, metallic, roughness, tilt, alpha, cutoff = tf.split(
            factors, [3, 3, 1, 1, 1, 1, 1], -1
        )
        if self._colors[0] is not None:
            color *= interpolate(to_linear(self._colors[0][..., :3]), self._colors[1], fragments)
        occlusion = tf.ones([1], self._dtype)
        if self._uv[0] is not None:
            uv, slopes = interpolate(*self._uv, fragments, derivatives=True)

            def read(name: str, *blank: float) -> Any:
                return self._read(name, blank, material, uv, slopes)

            base = (
                read("base_color", 1, 1, 1, 1)
                if is_see_through(mesh)
                else read("base_color", 1, 1, 1)
            )
            finish, glow = read("metallic_roughness", 1, 1, 1), read("emissive", 1, 1, 1)
            shadow, bumps = read("occlusion", 1), read("normal", 0.5, 0.5, 1)
            if base is not None:
                color *= base[..., :3]
                alpha *= base[..., 3:] if is_see_through(mesh) else 1
            if finish is not None:
                roughness, metallic = roughness * finish[..., 1:2], metallic * finish[..., 2:]
            emissive = emissive if glow is None else emissive * glow
            occlusion = occlusion if shadow is None else shadow
            normal = normal if bumps is None else _bent(normal, 2 * bumps - 1, tilt, along, slopes)
        # A negative cutoff marks a blend.
        alpha = tf.where(cutoff < 0, alpha, tf.cast(alpha >= cutoff, self._dtype))
        roughness = tf.maximum(roughness, _SMOOTHEST)
        surface = Surface(
            self._origin, position, normal, bend, to_eye, color, metallic, roughness, occlusion
        )
        return surface, emissive, alpha

    def _attribute(self, name: str) -> tuple[Any, TensorLike]:
        values, faces = self._mesh.attribute(name)
        return None if values is None else cast(values, self._dtype), faces

    def _factors_of(self, material: Material) -> tf.Tensor:
        require_choice("alpha_mode", material.alpha_mode, ("opaque", "blend", "mask"))
        cutoff = {"opaque": 0, "blend": -1, "mask": material.alpha_cutoff}[material.alpha_mode]
        colors = [
            to_linear(require_shape(name, cast(getattr(material, name), self._dtype), [3]))
            for name in ("base_color", "emissive")
        ]
        numbers = (
            material.metallic,
            material.roughness,
            material.normal_scale,
            material.alpha,
            cutoff,
        )
        return tf.concat([*colors, *(tf.reshape(cast(x, self._dtype), [1]) for x in numbers)], 0)

    def _read(
        self,
        name: str,
        blank: tuple[float, ...],
        material: tf.Tensor,
        uv: tf.Tensor,
        slopes: tf.Tensor,
    ) -> tf.Tensor | None:
        """One kind of texture, in one lookup for each way of wrapping. Elsewhere it is `blank`."""
        materials = self._mesh.materials
        given = [getattr(x, f"{name}_texture") for x in materials]
        wraps = [
            None if x is None else tuple(m.wrap) for x, m in zip(given, materials, strict=True)
        ]
        result = None
        for wrap in filter(None, dict.fromkeys(wraps)):
            own = {id(x): x for x, w in zip(given, wraps, strict=True) if w == wrap}
            images = [
                self._linear(x, name in ("base_color", "emissive"), len(blank))
                for x in own.values()
            ]
            places = [
                list(own).index(id(x)) if w == wrap else -1
                for x, w in zip(given, wraps, strict=True)
            ]
            look_up = _look_up(wrap, uv, slopes)
            if len(images) == 1 and min(places) == 0:
                return look_up(images[0])
            index = tf.gather(np.array([-1, *places]), material + 1)
            result = tf.constant(blank, self._dtype) if result is None else result
            result = tf.where(index[..., None] < 0, result, look_up(images, index=index))
        return result

    def _linear(self, given: TensorLike, is_srgb: bool, channels: int) -> tf.Tensor:
        """Colours are decoded before they are filtered."""
        if (id(given), is_srgb) not in self._textures:
            image = cast(given, self._dtype)
            if image.shape.rank not in (3, 4):
                raise ValueError(
                    f"A texture must have shape [rows, columns, C], got {image.shape}."
                )
            if image.shape[-1] == 1:
                image = tf.repeat(image, 3, -1)
            if is_srgb:
                colors = to_linear(image[..., :3])
                image = colors if image.shape[-1] == 3 else tf.concat([colors, image[..., 3:]], -1)
            self._textures[id(given), is_srgb] = image
        image = self._textures[id(given), is_srgb]
        if image.shape[-1] < channels:
            return tf.concat([image, tf.ones_like(image[..., :1])], -1)
        return image[..., :channels]


def is_see_through(mesh: Mesh) -> bool:
    return any(x.alpha_mode != "opaque" for x in mesh.materials)


def _look_up(wrap: tuple[str, ...], uv: tf.Tensor, slopes: tf.Tensor) -> Callable[..., tf.Tensor]:
    mode = wrap[0]
    if wrap[0] != wrap[1]:  # `texture` wraps both axes alike.
        folds = {
            "repeat": lambda t: t % 1,
            "mirror": lambda t: 1 - abs(t % 2 - 1),
            "clamp": tf.identity,
        }
        uv, mode = tf.stack([folds[wrap[i]](uv[..., i]) for i in range(2)], -1), "clamp"
    return lambda image, index=None: texture(
        image,
        uv,
        uv_derivatives=slopes,
        index=index,
        filter="mipmap",
        wrap=mode,
        max_anisotropy=_ANISOTROPY,
    )


def _eye(matrix: tf.Tensor) -> tf.Tensor:
    """The homogeneous point that goes to x = y = w = 0. It is a direction without perspective."""
    x, y, z, w = tf.unstack(matrix, 4, axis=-1)
    sides = [cross(a[..., :3], b[..., :3]) for a, b in ((y, w), (w, x), (x, y))]
    place = -(x[..., 3:] * sides[0] + y[..., 3:] * sides[1] + w[..., 3:] * sides[2])
    eye = tf.concat([place, dot(x[..., :3], sides[0])], -1)
    # Its scale keeps float32 from overflowing in any unit.
    scale = tf.where(eye[..., 3:] == 0, tf.norm(place, axis=-1, keepdims=True), abs(eye[..., 3:]))
    return eye * tf.stop_gradient(-tf.sign(dot(eye, z)) / scale)


def _bent(
    normal: tf.Tensor, mapped: tf.Tensor, tilt: tf.Tensor, along: tf.Tensor, slopes: tf.Tensor
) -> tf.Tensor:
    """Applies a normal map, in the frame of the directions in which u and v grow."""
    across, down = tf.unstack(along, 2, axis=-2)
    (u_across, v_across), (u_down, v_down) = (
        tf.split(x, 2, -1) for x in tf.unstack(slopes, 2, axis=-2)
    )
    scale = tf.stop_gradient(tf.math.reciprocal_no_nan(u_across * v_down - u_down * v_across))
    along_u, along_v = (
        scale * (across * v_down - down * v_across),
        scale * (down * u_across - across * u_down),
    )
    tangent = unit(along_u - dot(along_u, normal) * normal)
    bitangent = cross(normal, tangent)
    bitangent *= tf.sign(dot(bitangent, along_v))
    x, y, z = tf.split(mapped, 3, -1)
    return unit(tilt * (x * tangent + y * bitangent) + z * normal)

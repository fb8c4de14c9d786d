"""How each texture of a material lies on the surface: its UVs, its wrap and its filter."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from diffops.ops._arguments import require_choice
from diffops.ops.texture import texture
from diffops.render._precision import cast
from diffops.render.material import Material
from diffops.render.mesh import Mesh

_ANISOTROPY = 4
_MAPPED = "metallic_roughness", "normal", "occlusion", "emissive"
# Into a texture that is clamped. One that repeats is doubled, to have its seam in the middle.
_FOLDS = {
    "repeat": lambda t: (t - 0.5) % 1 + 0.5,
    "mirror": lambda t: 1 - abs(t % 2 - 1),
    "clamp": tf.identity,
}


class Way(NamedTuple):
    uv_set: int  # 0 is `mesh.uv`, and the pairs of `mesh.extra_uv` follow.
    wrap: tuple[str, ...]
    filter: str


def way_of(material: Material, name: str) -> Way:
    """Takes a texture's name, as `TextureMapping` has it."""
    uv_set = next((i for i, x in enumerate(material.mappings, 1) if x.texture == name), 0)
    own = material.mappings[uv_set - 1] if uv_set else material
    if len(own.wrap) != 2:
        raise ValueError(f"A material's `wrap` must be a pair, for u and v, got {own.wrap!r}.")
    for wrap in own.wrap:
        require_choice("wrap", wrap, tuple(_FOLDS))
    require_choice("filter", own.filter, ("linear", "nearest"))
    return Way(uv_set, tuple(own.wrap), own.filter)


def uv_sets(mesh: Mesh, dtype: tf.DType) -> list[tuple[tf.Tensor, Any]]:
    """Those that the materials read, each with its faces. Without `uv`, no texture shows."""
    (uv, faces), (extra, extra_faces) = mesh.attribute("uv"), mesh.attribute("extra_uv")
    if uv is None:
        return []
    for mapping in (x for material in mesh.materials for x in material.mappings):
        require_choice("texture", mapping.texture, _MAPPED)
    need = 2 * max(len(x.mappings) for x in mesh.materials)
    extra = None if extra is None else cast(extra, dtype)
    if need and (extra is None or (extra.shape[-1] or need) < need):
        raise ValueError(
            f"`mesh.extra_uv` must have {need} channels, two for each of a material's `mappings`, "
            f"got {None if extra is None else extra.shape}."
        )
    pairs = [tf.gather(extra, [i, i + 1], axis=-1) for i in range(0, need, 2)]
    return [(cast(uv, dtype), faces), *((x, extra_faces) for x in pairs)]


def look_up(
    images: Sequence[tf.Tensor],
    index: tf.Tensor | None,
    way: Way,
    uv: tf.Tensor,
    slopes: tf.Tensor,
) -> tf.Tensor:
    if way.filter == "nearest":  # At texels' centres, so that a far texture is still averaged.
        sizes = tf.cast([tf.shape(x)[-2:-4:-1] for x in images], uv.dtype)
        size = sizes[0] if index is None else tf.gather(sizes, tf.maximum(index, 0))
        uv = (tf.floor(uv * size) + 0.5) / size
    wrap = way.wrap[0]
    if way.wrap[0] != way.wrap[1]:  # `texture` wraps both axes alike.
        uv, wrap = tf.stack([_FOLDS[way.wrap[i]](uv[..., i]) for i in range(2)], -1), "clamp"
        if "repeat" in way.wrap:
            axis = way.wrap.index("repeat")
            images = [tf.concat([x, x], -2 - axis) for x in images]
            uv, slopes = (x * ([0.5, 1], [1, 0.5])[axis] for x in (uv, slopes))
    return texture(
        images[0] if index is None else images,
        uv,
        uv_derivatives=slopes,
        index=index,
        filter="mipmap",
        wrap=wrap,
        max_anisotropy=_ANISOTROPY,
    )

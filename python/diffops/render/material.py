"""What a mesh's surfaces are made of."""

from dataclasses import dataclass, field

import numpy as np

from diffops.ops._arguments import TensorLike
from diffops.render._fields import Fields


@dataclass(eq=False)
class TextureMapping(Fields):
    """Says that one texture of a material has UVs of its own, as a baked shadow often has.

    Attributes:
        texture: "metallic_roughness", "normal", "occlusion" or "emissive".
        wrap: In place of the material's.
        filter: Likewise.

    Examples:
        >>> Material(occlusion_texture=np.eye(2), mappings=[TextureMapping("occlusion")]).wrap
        ('repeat', 'repeat')
    """

    texture: str
    wrap: tuple[str, str] = ("repeat", "repeat")
    filter: str = "linear"


@dataclass(eq=False)
class Material(Fields):
    """glTF's metallic-roughness material. Colours are sRGB from 0 to 1, as a picture holds them.

    A texture is `[rows, columns, C]` or None, and multiplies the field of its name.

    Attributes:
        base_color: `[3]`.
        base_color_texture: With 3 channels, or 4 for alpha.
        metallic: From 0 to 1.
        roughness: From 0, a mirror, to 1.
        metallic_roughness_texture: Roughness is its green channel, and metallic its blue.
        normal_texture: Along u, along v and outwards, each from -1 to 1 as 0 to 1.
        normal_scale: Multiplies the first two of those.
        occlusion_texture: Its first channel dims ambient and environment light.
        emissive: `[3]`, the colour that it gives off.
        emissive_texture: With 3 channels.
        alpha: From 0 to 1.
        alpha_mode: "opaque" ignores alpha, "blend" uses it, and "mask" cuts it at `alpha_cutoff`.
        alpha_cutoff: From 0 to 1.
        wrap: For u and for v: "repeat", "mirror" or "clamp".
        name: As in its file.
        filter: Between texels: "linear", or "nearest" for pixel art and palettes.
        shading: "lit", or "unlit" to show the base colour whatever the lights are.
        mappings: A `TextureMapping` for each texture that does not read `mesh.uv`. The first reads
            the first two channels of `mesh.extra_uv`, the second the next two, and so on.

    Examples:
        >>> Material(base_color=[1.0, 0.8, 0.3], metallic=1.0).roughness
        0.6
    """

    base_color: TensorLike = field(default_factory=lambda: np.ones(3, np.float32))
    base_color_texture: TensorLike | None = None
    metallic: TensorLike = 0.0
    roughness: TensorLike = 0.6
    metallic_roughness_texture: TensorLike | None = None
    normal_texture: TensorLike | None = None
    normal_scale: TensorLike = 1.0
    occlusion_texture: TensorLike | None = None
    emissive: TensorLike = field(default_factory=lambda: np.zeros(3, np.float32))
    emissive_texture: TensorLike | None = None
    alpha: TensorLike = 1.0
    alpha_mode: str = "opaque"
    alpha_cutoff: TensorLike = 0.5
    wrap: tuple[str, str] = ("repeat", "repeat")
    name: str = ""
    filter: str = "linear"
    shading: str = "lit"
    mappings: list[TextureMapping] = field(default_factory=list)

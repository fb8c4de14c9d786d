"""The textures of an MTL file, to and from those of a `Material`."""

import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from diffops.render._colors import to_linear, to_srgb
from diffops.render.material import Material, TextureMapping
from diffops.render.mesh_files.beside import to_picture

_TEXTURES = {
    "map_kd": "base_color",
    "map_d": "base_color",
    "map_ke": "emissive",
    "norm": "normal",
    "map_pr": "metallic_roughness",
    "map_pm": "metallic_roughness",
}
# An option before a texture's name: one word, or up to three numbers.
_OPTION = re.compile(r"-(?:(?:o|s|t|mm)(?:\s+[-+\d.e]+(?=\s)){1,3}|[a-z]+\s+\S+)\s+")


class Mapping(NamedTuple):
    scale: tuple[float, ...] = (1, 1)
    offset: tuple[float, ...] = (0, 0)


class _Map(NamedTuple):
    texels: np.ndarray
    options: dict[str, list[str]]

    def mapping(self) -> Mapping:
        pairs = zip(("-s", "-o"), Mapping(), strict=True)
        return Mapping(*((*map(float, self.options.get(k, [])), *x)[:2] for k, x in pairs))


def add(
    material: Material, entry: dict[str, str], read: Callable[[str], np.ndarray]
) -> list[Mapping]:
    """Gives a material its entry's textures. Returns how to make each of their sets of UVs."""
    maps = {
        key: x
        for key in (*_TEXTURES, "map_bump", "bump")
        if (x := _parse(entry.get(key, ""), read))
    }
    for key in "map_bump", "bump":
        # Blender writes normal maps as bump maps. A true one, of heights, is grey.
        if (bump := maps.pop(key, None)) and np.ptp(bump.texels[..., :3].mean((0, 1))) > 0.2:
            maps.setdefault("norm", bump)
    moves = _add_mappings(material, maps)
    if "norm" in maps:
        material.normal_texture = maps["norm"].texels
        material.normal_scale = float(*maps["norm"].options.get("-bm", [1]))
    _set_textures(material, {key: x.texels for key, x in maps.items()})
    return moves


def _add_mappings(material: Material, maps: dict[str, _Map]) -> list[Mapping]:
    """The first map decides the material's way of reading. Any other way becomes a mapping."""
    firsts: dict[str, _Map] = {}
    for key, x in list(maps.items()):
        if firsts.setdefault(_TEXTURES[key], x).mapping() != x.mapping():
            warnings.warn(
                f"Material {material.name!r} loses its {key}, whose -s or -o differs from that of "
                f"the map with which it shares `{_TEXTURES[key]}_texture`.",
                stacklevel=6,
            )
            del maps[key]
    moves: list[Mapping] = []
    for name, x in firsts.items():
        wrap = ("clamp", "clamp") if x.options.get("-clamp") == ["on"] else ("repeat", "repeat")
        if not moves:
            moves, material.wrap = [x.mapping()], wrap
        elif (x.mapping(), wrap) != (moves[0], material.wrap):
            moves.append(x.mapping())
            material.mappings.append(TextureMapping(name, wrap))
    return moves


def _parse(text: str, read: Callable[[str], np.ndarray]) -> _Map | None:
    options = {}
    while found := _OPTION.match(text):
        key, *options[key] = found[0].split()
        text = text[found.end() :]
    return _Map(read(text), options) if re.split(r"\s#", text)[0].strip("./\\ ") else None


def _set_textures(material: Material, maps: dict[str, np.ndarray]) -> None:
    """A texture replaces its number, since exporters write any colour beside one, black too."""
    if "map_ke" in maps:
        material.emissive, material.emissive_texture = np.ones(3), maps["map_ke"]
    if (colors := maps.get("map_kd")) is not None:
        material.base_color, material.base_color_texture = np.ones(3), colors
    if (alpha := maps.get("map_d")) is not None:
        if alpha is not colors:
            colors = _stack([*(_channel(colors, i) for i in range(3)), alpha[..., -1]])
        material.base_color_texture = colors
        if colors.shape[-1] == 4:
            material.alpha_mode = "blend"
    rough, metal = maps.get("map_pr"), maps.get("map_pm")
    if rough is not None or metal is not None:
        # A grey picture has its value in each channel, and a packed one as glTF has it.
        channels = [np.ones((1, 1)), _channel(rough, 1), _channel(metal, 2)]
        material.metallic_roughness_texture = _stack(channels)
        material.roughness = material.roughness if rough is None else 1
        material.metallic = material.metallic if metal is None else 1


def _channel(texels: np.ndarray | None, channel: int) -> np.ndarray:
    return np.ones((1, 1)) if texels is None else texels[..., channel]


def _stack(channels: list[np.ndarray]) -> np.ndarray:
    """At the largest one's size."""
    size = np.max([x.shape for x in channels], 0)
    return np.concatenate([tf.image.resize(x[..., None], size) for x in channels], -1)


def write(start: Path, material: Any) -> list[str]:
    """Writes a material's textures under names that begin with `start`. Returns their lines."""
    pictures = {}
    for key, field in ("map_Kd", "base_color"), ("map_Ke", "emissive"):
        if (texture := getattr(material, f"{field}_texture")) is not None:
            colors = to_srgb(to_linear(texture[..., :3]) * to_linear(getattr(material, field)))
            pictures[key] = field, np.concatenate([colors, texture[..., 3:]], -1)
    if material.normal_texture is not None:
        pictures[f"norm -bm {material.normal_scale:.6g}"] = "normal", material.normal_texture
    if (finish := material.metallic_roughness_texture) is not None:
        pictures["map_Pr"] = "roughness", material.roughness * finish[..., 1]
        pictures["map_Pm"] = "metallic", material.metallic * finish[..., 2]
    lines, clamp = [], "-clamp on " * (set(material.wrap) == {"clamp"})
    for key, (name, texture) in pictures.items():
        to_picture(texture).save(picture := Path(f"{start}_{name}.png"))
        # A name that starts with "-" would be an option.
        line = clamp + "./" * picture.name.startswith("-") + picture.name
        lines.append(f"{key} {line}")
        if key == "map_Kd" and material.alpha_mode != "opaque" and texture.shape[-1] == 4:
            lines.append(f"map_d {line}")
    return lines

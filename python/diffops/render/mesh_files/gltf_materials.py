"""glTF's materials. Only their pictures pass through trimesh, which would round their numbers."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from trimesh.visual.material import PBRMaterial

from diffops.render._colors import to_linear, to_srgb
from diffops.render._mappings import Way, way_of
from diffops.render.material import Material, TextureMapping
from diffops.render.mesh_files import gltf_glossiness
from diffops.render.mesh_files.beside import to_picture, to_texture
from diffops.render.mesh_files.gltf_document import Document

TEXTURES = {
    "baseColorTexture": "base_color_texture",
    "metallicRoughnessTexture": "metallic_roughness_texture",
    "normalTexture": "normal_texture",
    "emissiveTexture": "emissive_texture",
    "occlusionTexture": "occlusion_texture",
}
_KEYS = {name.removesuffix("_texture"): key for key, name in TEXTURES.items()}
_WRAPS = {10497: "repeat", 33071: "clamp", 33648: "mirror"}
_NEAREST, _NEAREST_LEVEL = 9728, 9984
_STRENGTH, _UNLIT = "KHR_materials_emissive_strength", "KHR_materials_unlit"


class Reader:
    def __init__(self, document: Document) -> None:
        self.materials: list[Material] = []
        self._document, self._tree = document, document.tree
        self._numbers: dict[tuple[Any, ...], int] = {}
        self._textures: dict[int, np.ndarray] = {}

    def add(self, index: int, attribute: Callable[[str], Any]) -> tuple[int, list[np.ndarray]]:
        """Returns a primitive's place in `materials`, or -1, and its sets of UVs."""
        decoded = self._document.pictures(index)
        given = {} if decoded is None else self._tree["materials"][index]
        given = given | given.get("pbrMetallicRoughness", {})
        uv_set = cache(lambda number: attribute(f"TEXCOORD_{number}"))
        places = {key: _mapping(given[key]) for key in TEXTURES if given.get(key)}
        shown = {key: given[key] for key, x in places.items() if uv_set(x[0]) is not None}
        key = index, *shown
        if decoded is not None and key not in self._numbers:
            self._numbers[key] = len(self.materials)
            self.materials.append(_numbers_of(given))
            self._add_textures(self.materials[-1], shown, decoded)
            pair = [places[x] for x in gltf_glossiness.SLOTS.values() if x in shown]
            gltf_glossiness.convert_textures(self.materials[-1], given, pair[:1] == pair[-1:])
        number, infos = self._numbers.get(key, -1), list(shown.values())[:1] or [{}]
        if number >= 0:
            infos += [shown[_KEYS[x.texture]] for x in self.materials[number].mappings]
        found = [(uv_set(x[0]), *x[1:]) for x in map(_mapping, infos)]
        return number, [_transformed(*x) for x in found if x[0] is not None]

    def _add_textures(self, material: Material, textures: Any, decoded: Any) -> None:
        """The first decides the material's way of reading. Any other way becomes a mapping."""
        first = None
        for key, info in textures.items():
            if (picture := getattr(decoded, key)) is None:
                self._document.require_files(info["index"])
                raise ValueError(f"the {key} of {material.name!r} is no picture that Pillow reads.")
            if id(picture) not in self._textures:
                self._textures[id(picture)] = to_texture(picture)
            texture, strength = self._textures[id(picture)], info.get("strength", 1)
            setattr(
                material, TEXTURES[key], texture if strength == 1 else 1 + strength * (texture - 1)
            )
            number = self._tree["textures"][info["index"]].get("sampler")
            sampler = {} if number is None else self._tree["samplers"][number]
            wrap = _WRAPS[sampler.get("wrapS", 10497)], _WRAPS[sampler.get("wrapT", 10497)]
            filter = "nearest" if sampler.get("magFilter") == _NEAREST else "linear"
            if first is None:
                first, material.wrap, material.filter = (_mapping(info), wrap, filter), wrap, filter
            elif (_mapping(info), wrap, filter) != first:
                name = TEXTURES[key].removesuffix("_texture")
                material.mappings.append(TextureMapping(name, wrap, filter))


def _mapping(info: Any) -> tuple[Any, ...]:
    """A texture's set of UVs, and their offset, rotation and scale."""
    moved = info.get("extensions", {}).get("KHR_texture_transform", {})
    number = moved.get("texCoord", info.get("texCoord", 0))
    return number, moved.get("offset", [0, 0]), moved.get("rotation", 0), moved.get("scale", [1, 1])


def _transformed(uv: np.ndarray, offset: Any, angle: float, scale: Any) -> np.ndarray:
    """glTF's v runs down the picture."""
    turn = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    return [0, 1] + ((uv * scale) @ turn + offset) * [1, -1]


def _numbers_of(given: Any) -> Material:
    color = np.array(given.get("baseColorFactor", [1] * 4), float)
    strength = given.get("extensions", {}).get(_STRENGTH, {}).get("emissiveStrength", 1)
    return Material(
        base_color=to_srgb(color[:3]),
        metallic=given.get("metallicFactor", 1),
        roughness=given.get("roughnessFactor", 1),
        normal_scale=given.get("normalTexture", {}).get("scale", 1),
        emissive=to_srgb(strength * np.array(given.get("emissiveFactor", [0] * 3), float)),
        alpha=color[3],
        alpha_mode=given.get("alphaMode", "opaque").lower(),
        alpha_cutoff=given.get("alphaCutoff", 0.5),
        name=given.get("name", ""),
        shading="unlit" if _UNLIT in given.get("extensions", {}) else "lit",
    )


class Writer:
    def __init__(self, materials: Sequence[Material]) -> None:
        self._materials = materials

    def pictures_of(self, number: int) -> PBRMaterial:
        """Its name keeps trimesh from merging it with another."""
        found = {key: getattr(self._materials[number], name) for key, name in TEXTURES.items()}
        pictures = {key: to_picture(x) for key, x in found.items() if x is not None}
        return PBRMaterial(name=str(number), alphaCutoff=number, **pictures)

    def finish(self, tree: Any, primitives: Sequence[Any], numbers: Sequence[int]) -> None:
        for primitive, number in zip(primitives, numbers, strict=True):
            material, entry = self._materials[number], tree["materials"][primitive["material"]]
            pbr = entry.setdefault("pbrMetallicRoughness", {})
            color = [*to_linear(material.base_color).numpy(), material.alpha]
            pbr["baseColorFactor"] = np.clip(color, 0, 1).tolist()
            pbr["metallicFactor"] = np.clip(material.metallic, 0, 1).item()
            pbr["roughnessFactor"] = np.clip(material.roughness, 0, 1).item()
            emissive = to_linear(material.emissive).numpy().clip(0)
            extensions: dict[str, Any] = {_UNLIT: {}} if material.shading == "unlit" else {}
            if (strength := max(emissive.max(), 1)) > 1:
                extensions[_STRENGTH] = {"emissiveStrength": strength}
            if extensions:
                entry["extensions"] = extensions
                tree["extensionsUsed"] = sorted({*tree.get("extensionsUsed", []), *extensions})
            entry["emissiveFactor"] = (emissive / strength).tolist()
            entry.update(
                name=material.name, alphaMode=material.alpha_mode.upper(), doubleSided=True
            )
            entry["alphaCutoff"] = material.alpha_cutoff.item()
            if material.alpha_mode != "mask":
                del entry["alphaCutoff"]
            if "normalTexture" in entry:
                entry["normalTexture"]["scale"] = material.normal_scale.item()
            for name, key in _KEYS.items():
                if info := (entry | pbr).get(key):
                    _write_way(tree, info, way_of(material, name))


def _write_way(tree: Any, info: Any, way: Way) -> None:
    codes = {name: code for code, name in _WRAPS.items()}
    sampler = {"wrapS": codes[way.wrap[0]], "wrapT": codes[way.wrap[1]]}
    if way.filter == "nearest":
        sampler |= {"magFilter": _NEAREST, "minFilter": _NEAREST_LEVEL}
    if sampler not in (samplers := tree.setdefault("samplers", [])):
        samplers.append(sampler)
    tree["textures"][info["index"]]["sampler"] = samplers.index(sampler)
    info["texCoord"] = way.uv_set

"""The materials of an OBJ file."""

import functools
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from diffops.render._colors import to_srgb
from diffops.render.material import Material
from diffops.render.mesh_files import mtl_textures
from diffops.render.mesh_files.beside import decode, find, read_texture, without_comment

_NO_MATERIAL = "", "None", "(null)"  # The last two are Blender's.
# Programs differ in what the numbers mean, and a file's first line says which one wrote it.
_BLENDER, _DIFFOPS = "# Blender", "# diffops"
_BLENDER_KEYS = {"map_ns": "map_pr", "map_refl": "map_pm", "refl": "map_pm"}


class _Entry(NamedTuple):
    """The rest of each of a material's lines, by its first word in lower case."""

    name: str
    file: Path
    heading: str
    lines: dict[str, str]

    def numbers(self, key: str, *default: float) -> np.ndarray:
        text = self.lines.get(key, "").partition("#")[0]
        try:
            return np.resize(np.array(text.split()[:3] or default, float), len(default))
        except ValueError:
            raise ValueError(
                f"{key} of {self.name} in {self.file} is no number: {text!r}."
            ) from None


class Library:
    """Reads a texture only when a material that is in use names it."""

    def __init__(self, lines: Sequence[str], named_by: Path) -> None:
        self._entries: dict[str, _Entry] = {}
        self._read_texture, self._has_file = functools.cache(read_texture), False
        for line in (without_comment(x, named_by) for x in lines):
            # One name with spaces, or several names.
            names = re.findall(r"(?i)\S.*?\.mtl(?![\w.])[\"']?", line) or [line]
            for name in names:
                try:
                    self._add(find(name, named_by))
                    self._has_file = True
                except FileNotFoundError as error:
                    warnings.warn(f"{error} Its faces are plain grey.", stacklevel=4)

    def _add(self, file: Path) -> None:
        text, lines = decode(file.read_bytes()).lstrip(), dict[str, str]()
        heading = next((x for x in (_BLENDER, _DIFFOPS) if text.startswith(x)), "")
        aliases = _BLENDER_KEYS if heading == _BLENDER else {}
        for line in text.splitlines():
            key, rest = [*line.split(None, 1), "", ""][:2]
            if (key := key.lower()) == "newmtl":
                name, lines = " ".join(rest.split()), {}
                self._entries[name] = _Entry(name, file, heading, lines)
            lines[aliases.get(key, key)] = rest.strip()

    def material(
        self, name: str, textured: bool, colored: bool
    ) -> tuple[Material | None, list[mtl_textures.Mapping]]:
        """Also returns how to make each of its sets of UVs."""
        if not name and len(self._entries) == 1:  # Scanners leave out usemtl.
            (name,) = self._entries
        if name not in self._entries:
            if self._has_file and name not in _NO_MATERIAL:
                message = f"No MTL file defines the material {name!r}. Its faces are plain grey."
                warnings.warn(message, stacklevel=4)
            return None, []
        entry = self._entries[name]
        material = _numbers_of(entry, colored)
        if not textured:
            return material, []
        return material, mtl_textures.add(
            material,
            entry.lines,
            lambda x: self._read_texture(without_comment(x, entry.file), entry.file),
        )


def _numbers_of(entry: _Entry, colored: bool) -> Material:
    numbers = entry.numbers
    color, glow = numbers("kd", 0.8, 0.8, 0.8), numbers("ke", 0, 0, 0)
    if entry.heading == _BLENDER:
        # Where vertex colours feed the base colour, it writes the default in its place.
        color = np.ones(3) if colored and np.allclose(color, 0.8) else to_srgb(color)
        glow, roughness = to_srgb(glow), 1 - np.sqrt(numbers("ns", 250)[0].clip(0, 1000) / 1000)
        metallic = numbers("ka", 1)[0] * (numbers("illum", 2)[0] in (3, 6))
    else:
        # A Phong lobe as wide as the microfacets'.
        shine = numbers("ns", 14)[0].clip(0) * numbers("ks", 1, 1, 1).any()
        roughness, metallic = (2 / (shine + 2)) ** 0.25, 0
    material = Material(color, emissive=glow, name=entry.name)
    (material.roughness,), (material.metallic,) = numbers("pr", roughness), numbers("pm", metallic)
    # Other exporters disagree on whether 0 is clear or opaque, and nobody models what is unseen.
    # Before 2.8, Blender also wrote 0 beside a map of opacity.
    is_sure = entry.heading == _DIFFOPS or (entry.heading and "map_d" not in entry.lines)
    (alpha,) = numbers("d", 1 - numbers("tr", 0)[0])
    if 0 < alpha < 1 or (alpha == 0 and is_sure):
        material.alpha, material.alpha_mode = alpha, "blend"
    # Others also write this for surfaces that are meant to be lit.
    if entry.heading == _DIFFOPS and numbers("illum", 2)[0] == 0:
        material.shading = "unlit"
    return material


def write(file: Path, materials: Sequence[Material]) -> list[str]:
    """Also writes their textures, and returns their names."""
    names, lines = [f"{x.name or 'material'}_{i}" for i, x in enumerate(materials)], [_DIFFOPS]
    for i, material in enumerate(materials):
        lines += [
            f"newmtl {names[i]}",
            "Kd {:.6g} {:.6g} {:.6g}".format(*material.base_color),
            "Ke {:.6g} {:.6g} {:.6g}".format(*material.emissive),
            f"Pr {material.roughness:.6g}\nPm {material.metallic:.6g}",
            f"d {1 if material.alpha_mode == 'opaque' else np.clip(material.alpha, 0, 1):.6g}",
            f"illum {0 if material.shading == 'unlit' else 2}",
        ]
        lines += mtl_textures.write(file.with_name(f"{file.stem}_{i}"), material)
    file.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return names

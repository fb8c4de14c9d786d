"""The materials of an OBJ file."""

import functools
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from diffops.render.mesh import Material
from diffops.render.mesh_files import mtl_textures
from diffops.render.mesh_files.beside import decode, find, read_texture

_NO_MATERIAL = "", "None", "(null)"  # The last two are Blender's.


class Library:
    """Reads a texture only when a material that is in use names it."""

    def __init__(self, lines: Sequence[str], named_by: Path) -> None:
        self._entries: dict[str, tuple[Path, dict[str, str]]] = {}
        self._read_texture, self._has_file = functools.cache(read_texture), False
        for line in lines:
            # One name with spaces, or several names.
            names = re.findall(r"(?i)\S.*?\.mtl\b[\"']?", line) or [line]
            for name in names:
                try:
                    self._add(find(name, named_by))
                    self._has_file = True
                except FileNotFoundError as error:
                    warnings.warn(f"{error} Its faces are plain grey.", stacklevel=4)

    def _add(self, file: Path) -> None:
        entry: dict[str, str] = {}
        for line in decode(file.read_bytes()).splitlines():
            key, rest = [*line.split(None, 1), "", ""][:2]
            if key.lower() == "newmtl":
                entry = {}
                self._entries[" ".join(rest.split())] = file, entry
            entry[key.lower()] = re.sub(r"\s#.*", "", rest).strip()

    def material(self, name: str, textured: bool) -> tuple[Material | None, mtl_textures.Mapping]:
        """Also returns how its textures move the UVs."""
        if not name and len(self._entries) == 1:  # Scanners leave out usemtl.
            (name,) = self._entries
        if name not in self._entries:
            if self._has_file and name not in _NO_MATERIAL:
                message = f"No MTL file defines the material {name!r}. Its faces are plain grey."
                warnings.warn(message, stacklevel=4)
            return None, mtl_textures.Mapping()
        file, entry = self._entries[name]

        def numbers(key: str, *default: float) -> np.ndarray:
            try:
                return np.resize(
                    np.array(entry.get(key, "").split()[:3] or default, float), len(default)
                )
            except ValueError:
                raise ValueError(
                    f"{key} of {name} in {file} is no number: {entry[key]!r}."
                ) from None

        material = Material(
            numbers("kd", 0.8, 0.8, 0.8), emissive=numbers("ke", 0, 0, 0), name=name
        )
        # A Phong lobe as wide as the microfacets'.
        shine = numbers("ns", 14)[0].clip(0) * numbers("ks", 1, 1, 1).any()
        (material.roughness,) = numbers("pr", (2 / (shine + 2)) ** 0.25)
        (material.metallic,) = numbers("pm", 0)
        # Exporters disagree on whether 0 is clear or opaque, and nobody models what is unseen.
        (alpha,) = numbers("d", 1 - numbers("tr", 0)[0])
        if 0 < alpha < 1:
            material.alpha, material.alpha_mode = alpha, "blend"
        if not textured:
            return material, mtl_textures.Mapping()
        return material, mtl_textures.add(material, entry, lambda x: self._read_texture(x, file))


def write(file: Path, materials: Sequence[Material]) -> list[str]:
    """Also writes their textures, and returns their names."""
    names, lines = [f"{x.name or 'material'}_{i}" for i, x in enumerate(materials)], []
    for i, material in enumerate(materials):
        lines += [
            f"newmtl {names[i]}",
            "Kd {:.6g} {:.6g} {:.6g}".format(*material.base_color),
            "Ke {:.6g} {:.6g} {:.6g}".format(*material.emissive),
            f"Pr {material.roughness:.6g}\nPm {material.metallic:.6g}",
            f"d {1 if material.alpha_mode == 'opaque' else material.alpha:.6g}",
        ]
        lines += mtl_textures.write(file.with_name(f"{file.stem}_{i}"), material)
    file.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return names

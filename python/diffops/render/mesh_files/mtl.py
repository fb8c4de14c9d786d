"""The materials of an OBJ file."""

import functools
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from diffops.render._colors import to_linear, to_srgb
from diffops.render.mesh import Material
from diffops.render.mesh_files.beside import decode, find, read_texture, to_picture

_MAPS = {"map_Kd": "base_color_texture", "map_Ke": "emissive_texture", "norm": "normal_texture"}
# An option before a texture's name: one word, or up to three numbers.
_OPTION = r"-(?:(?:o|s|t|mm)(?:\s+[-+\d.e]+(?=\s)){1,3}|[a-z]+\s+\S+)\s+"


class Library:
    """Reads a texture only when a material that is in use names it."""

    def __init__(self, lines: Sequence[str], named_by: Path) -> None:
        self._entries: dict[str, tuple[Path, dict[str, str]]] = {}
        self._read_texture = functools.cache(read_texture)
        for line in lines:
            # One name with spaces, or several names.
            names = re.findall(r"(?i)\S.*?\.mtl\b[\"']?", line) or [line]
            for name in names:
                try:
                    self._add(find(name, named_by))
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

    def material(self, name: str, textured: bool) -> Material | None:
        if not name and len(self._entries) == 1:  # Scanners leave out usemtl.
            (name,) = self._entries
        if name not in self._entries:
            return None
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
        if textured:
            self._add_textures(material, file, entry)
        return material

    def _add_textures(self, material: Material, file: Path, entry: dict[str, str]) -> None:
        def texture(*keys: str) -> np.ndarray | None:
            name = re.sub(f"^(?:{_OPTION})*", "", next(filter(None, map(entry.get, keys)), ""))
            return self._read_texture(name, file) if name.strip("./\\") else None

        for key, field in _MAPS.items():
            setattr(material, field, texture(key.lower()))
        # Blender writes normal maps as bump maps. A true one, of heights, is grey.
        bump = texture("map_bump", "bump")
        if (
            material.normal_texture is None
            and bump is not None
            and np.ptp(bump[..., :3].mean((0, 1))) > 0.2
        ):
            material.normal_texture = bump
        # Exporters write any colour beside a texture, black too.
        if material.emissive_texture is not None:
            material.emissive = np.ones(3)
        if material.base_color_texture is None:
            return
        material.base_color = np.ones(3)
        if material.base_color_texture.shape[-1] == 4 and entry.get("map_d"):
            material.alpha_mode = "blend"
        if re.search(r"-clamp\s+on", entry["map_kd"]):
            material.wrap = "clamp", "clamp"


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
        for key, field in _MAPS.items():
            if (texture := getattr(material, field)) is None:
                continue
            if field != "normal_texture":
                factor = to_linear(getattr(material, field.removesuffix("_texture")))
                colors = to_srgb(to_linear(texture[..., :3]) * factor)
                texture = np.concatenate([colors, texture[..., 3:]], -1)
            picture = file.with_name(f"{file.stem}_{i}_{field}.png")
            to_picture(texture).save(picture)
            lines.append(f"{key} {'-clamp on ' * (material.wrap[0] == 'clamp')}{picture.name}")
            if key == "map_Kd" and material.alpha_mode != "opaque" and texture.shape[-1] == 4:
                lines.append(f"map_d {picture.name}")
    file.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return names

"""transforms.json, as NeRF, Instant NGP and nerfstudio write it."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from diffops.render._paths import finder
from diffops.render.camera_files.view import Lens, View

_MODELS = "OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL", "FULL_OPENCV"
# Instant NGP has a key for each of its other models.
_FLAGS = {
    "is_fisheye": "fisheye",
    "latlong": "latlong",
    "equirectangular": "equirectangular",
    "orthographic": "orthographic",
    **{f"ftheta_p{i}": "ftheta" for i in range(5)},
}
_FOCALS = "fl_x", "fl_y", "camera_angle_x", "camera_angle_y"
_NUMBERS = "w", "h", "cx", "cy", *_FOCALS
_DISTORTION_PARAMS = "k1", "k2", "k3", "k4", "p1", "p2"
_SUFFIXES = ".png", ".jpg", ".jpeg"


def read(file: Path) -> list[View]:
    shared = json.loads(file.read_bytes(), object_hook=_entries)
    find = finder(file.parent)
    return [_view(find, _merge(shared, frame)) for frame in shared["frames"]]


def _entries(given: dict[str, Any]) -> dict[str, Any]:
    """Leaves out nulls, and names the coefficients in nerfstudio's list."""
    entries = {name: value for name, value in given.items() if value is not None}
    if len(entries.get("distortion_params", [])) == len(_DISTORTION_PARAMS):
        entries.update(zip(_DISTORTION_PARAMS, entries.pop("distortion_params"), strict=True))
    return entries


def _merge(shared: dict[str, Any], frame: dict[str, Any]) -> dict[str, Any]:
    """A frame's own angle replaces the shared focal lengths, which would otherwise come first."""
    replaced = _FOCALS if {"camera_angle_x", "camera_angle_y"} & set(frame) else ()
    return {name: value for name, value in shared.items() if name not in replaced} | frame


def _view(find: Callable[[str], Path], frame: dict[str, Any]) -> View:
    name = frame["file_path"]
    # NeRF's synthetic scenes leave out the suffix.
    paths = (find(name + suffix) for suffix in ("", *_SUFFIXES))
    path = next(filter(Path.is_file, paths), None) or find(name)
    to_world = np.array(frame["transform_matrix"], np.float64)
    if to_world.shape not in ((3, 4), (4, 4)):
        raise ValueError(f"the transform_matrix of {path.name} has shape {to_world.shape}.")
    if to_world[3:, :3].round(4).any():
        raise ValueError(
            f"the transform_matrix of {path.name} must end in the row [0, 0, 0, 1], got "
            f"{to_world[3].tolist()}. Is it transposed?"
        )
    # The camera has y up, and looks down -z. Some exporters leave a scale in its axes.
    axes = to_world[:3, :3] * [1, -1, -1] / np.linalg.norm(to_world[:3, :3], axis=0).clip(1e-300)
    if not np.allclose(axes.T @ axes, np.eye(3), atol=1e-2):
        raise ValueError(f"the transform_matrix of {path.name} is no rotation and translation.")
    mask_path = find(frame["mask_path"]) if frame.get("mask_path") else None
    return View(path, np.linalg.inv(axes), to_world[:3, 3], _lens(frame, path), mask_path)


def _lens(frame: dict[str, Any], path: Path) -> Lens:
    flagged = (model for key, model in _FLAGS.items() if frame.get(key))
    model = next(flagged, frame.get("camera_model", "OPENCV"))
    # Elsewhere k4 belongs to a fisheye, or multiplies the radius to the eighth power.
    if model not in _MODELS or (frame.get("k4") and model != "FULL_OPENCV"):
        what = "k4" if model in _MODELS else f"the camera model {model}"
        raise ValueError(f"{what} is not supported. Undistort the photographs first.")
    if listed := frame.get("distortion_params"):
        raise ValueError(
            f"distortion_params must be {', '.join(_DISTORTION_PARAMS)}, got {listed}."
        )
    for name in _NUMBERS:
        if isinstance(frame.get(name), str):
            raise ValueError(f"{name} must be a number, got the text {frame[name]!r}.")
    width, height = (round(frame["w"]), round(frame["h"])) if "w" in frame else _size_of(path)

    def focal(axis: str, side: int) -> float | None:
        angle = frame.get(f"camera_angle_{axis}")
        if angle is None or f"fl_{axis}" in frame:
            return frame.get(f"fl_{axis}")
        if not 0 < angle < math.pi:
            raise ValueError(f"camera_angle_{axis} must be in radians, from 0 to pi, got {angle}.")
        return side / 2 / math.tan(angle / 2)

    along_x, along_y = focal("x", width), focal("y", height)
    if (either := along_y if along_x is None else along_x) is None:
        raise KeyError("fl_x or camera_angle_x")
    centre = frame.get("cx", width / 2), frame.get("cy", height / 2)
    return Lens((height, width), (either, along_y or either), centre, Lens.coefficients(frame))


def _size_of(path: Path) -> tuple[int, int]:
    from PIL import Image

    if not path.is_file():
        raise ValueError(f"it has no w and h, and {path} is not there to give them.")
    with Image.open(path) as image:
        return image.size

"""transforms.json, as NeRF, Instant NGP and nerfstudio write it."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from diffops.render._paths import finder
from diffops.render.camera_files.view import Lens, View

_MODELS = "OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL"
_NUMBERS = "w", "h", "fl_x", "fl_y", "camera_angle_x", "camera_angle_y", "cx", "cy"
_SUFFIXES = ".png", ".jpg", ".jpeg"


def read(file: Path) -> list[View]:
    shared = json.loads(file.read_bytes())
    find = finder(file.parent)
    return [_view(find, shared | frame) for frame in shared["frames"]]


def _view(find: Callable[[str], Path], frame: dict[str, Any]) -> View:
    name = frame["file_path"]
    # NeRF's synthetic scenes leave out the suffix.
    paths = (find(name + suffix) for suffix in ("", *_SUFFIXES))
    path = next(filter(Path.is_file, paths), None) or find(name)
    to_world = np.array(frame["transform_matrix"], np.float64)
    if to_world.shape not in ((3, 4), (4, 4)):
        raise ValueError(f"the transform_matrix of {path.name} has shape {to_world.shape}.")
    # The camera has y up, and looks down -z. Some exporters leave a scale in its axes.
    axes = to_world[:3, :3] * [1, -1, -1] / np.linalg.norm(to_world[:3, :3], axis=0).clip(1e-300)
    if not np.allclose(axes.T @ axes, np.eye(3), atol=1e-2):
        raise ValueError(f"the transform_matrix of {path.name} is no rotation and translation.")
    return View(path, np.linalg.inv(axes), to_world[:3, 3], _lens(frame, path))


def _lens(frame: dict[str, Any], path: Path) -> Lens:
    model = "fisheye" if frame.get("is_fisheye") else frame.get("camera_model", "OPENCV")
    if model not in _MODELS or frame.get("k4"):
        what = "k4" if model in _MODELS else f"the camera model {model}"
        raise ValueError(f"{what} is not supported. Undistort the photographs first.")
    for name in _NUMBERS:
        if isinstance(frame.get(name), str):
            raise ValueError(f"{name} must be a number, got the text {frame[name]!r}.")
    width, height = (round(frame["w"]), round(frame["h"])) if "w" in frame else _size_of(path)

    def focal(axis: str, side: int) -> float | None:
        angle = frame.get(f"camera_angle_{axis}")
        return frame.get(f"fl_{axis}", angle and side / 2 / math.tan(angle / 2))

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

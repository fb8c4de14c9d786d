"""Reads calibrated cameras from the files that reconstruction tools write."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from diffops.render._paths import below
from diffops.render.camera_files import colmap, nerf
from diffops.render.camera_files.view import View
from diffops.render.cameras import opencv_projection, opencv_view

_PLACES = "", "sparse/0", "sparse", "0", "colmap/sparse/0"


class Cameras(NamedTuple):
    """What `load_cameras` returns: NumPy arrays with a row for each photograph.

    Attributes:
        views: `[N, 4, 4]`, as from `opencv_view`, in the file's own coordinates.
        projections: `[N, 4, 4]`, as from `opencv_projection`, without the distortion.
        sizes: `[N, 2]`, each photograph's height and width.
        distortion: `[N, 5]`, OpenCV's `k1, k2, p1, p2, k3`. If a camera has `k4` to `k6`, `[N, 8]`.
        image_paths: Where the file says that the photographs are.
        intrinsics: `[N, 3, 3]`, OpenCV's camera matrices, with pixel centres at whole numbers.
        mask_paths: Each frame's `mask_path`, or None where the file names no mask.

    Examples:
        >>> Cameras._fields[:2]
        ('views', 'projections')
    """

    views: np.ndarray
    projections: np.ndarray
    sizes: np.ndarray
    distortion: np.ndarray
    image_paths: list[Path]
    intrinsics: np.ndarray
    mask_paths: list[Path | None]


def load_cameras(path: str | os.PathLike[str]) -> Cameras:
    """Reads a `transforms.json`, or a COLMAP model in text or binary files.

    The former may be nerfstudio's, Instant NGP's or that of NeRF's synthetic scenes. Its frames
    keep their order, and COLMAP's images are sorted by name. Only pinhole cameras with OpenCV's
    radial and tangential distortion are read. Any other model is refused, such as a fisheye, a
    panorama or an orthographic camera.

    Args:
        path: The JSON file or one of the model's, or a folder that holds those, also in `sparse/0`.

    Returns:
        The cameras. Their near planes are a hundredth of their mean distance from their middle.

    Examples:
        >>> import json, tempfile
        >>> frames = [{"file_path": "a.png", "transform_matrix": np.eye(4).tolist()}]
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     text = json.dumps({"w": 640, "h": 480, "fl_x": 500, "frames": frames})
        ...     _ = Path(folder, "transforms.json").write_text(text)
        ...     load_cameras(folder).sizes.tolist()
        [[480, 640]]
    """
    file = _find(Path(path))
    try:
        return _stack((nerf if file.suffix.lower() == ".json" else colmap).read(file))
    except KeyError as error:
        raise ValueError(f"Cannot read the cameras of {file}: {error} is missing.") from None
    except (ValueError, TypeError) as error:
        raise ValueError(f"Cannot read the cameras of {file}: {error}") from None


def _find(path: Path) -> Path:
    if path.is_file():
        return path
    names = "transforms.json", "transforms_train.json", "cameras.bin", "cameras.txt"
    for file in (below(path / place, name) for place in _PLACES for name in names):
        if file.is_file():
            return file
    what = f"holds none of {', '.join(names)}" if path.is_dir() else "does not exist"
    raise FileNotFoundError(f"`path` must lead to cameras, but {path} {what}.")


def _stack(views: list[View]) -> Cameras:
    if not views:
        raise ValueError("it has no photographs.")
    for view in views:
        view.check()
    paths, rotations, places, lenses, mask_paths = zip(*views, strict=True)
    sizes, focals, centres, distortion = map(np.array, zip(*lenses, strict=True))
    intrinsics = np.tile(np.eye(3), (len(views), 1, 1))
    # Both formats have a pixel's corner at a whole number.
    intrinsics[:, [0, 1], [0, 1]], intrinsics[:, :2, 2] = focals, centres - 0.5
    spread = np.linalg.norm(places - np.mean(places, 0), axis=1).mean()
    shifts = -np.einsum("nij,nj->ni", rotations, places)
    return Cameras(
        opencv_view(np.array(rotations), shifts).numpy(),
        opencv_projection(intrinsics, sizes[:, 0], sizes[:, 1], spread / 100 or 0.1).numpy(),
        sizes,
        np.float64(distortion if distortion[:, 5:].any() else distortion[:, :5]),  # type: ignore[arg-type]
        list(paths),
        intrinsics,
        list(mask_paths),
    )

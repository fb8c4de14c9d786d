"""Reads photographs with their masks, and takes their lenses' distortion out."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from diffops import render

_LONGEST_SIDE = 1600
_TURNS = {6: -90, 8: 90}  # By EXIF's orientation: the degrees that set a photograph upright.


class Photo(NamedTuple):
    pixels: Image.Image  # Its mask is its alpha.
    view: np.ndarray  # From the world to OpenCV's camera, [4, 4] for rows.
    focal: np.ndarray  # As parts of the width and the height, and so is `centre`.
    centre: np.ndarray
    distortion: np.ndarray

    def slopes(self, points: np.ndarray) -> np.ndarray:
        """x / z and y / z in the camera. They are NaN behind it."""
        seen = points @ self.view[:3, :3] + self.view[3, :3]
        return seen[..., :2] / np.where(seen[..., 2:] > 0, seen[..., 2:], np.nan)

    def places(self, slopes: np.ndarray) -> np.ndarray:
        """Where those are in the photograph, from 0 to 1, by OpenCV's model of a lens."""
        k1, k2, p1, p2, k3, k4, k5, k6 = np.pad(self.distortion, (0, 8 - len(self.distortion)))
        square = (slopes**2).sum(-1, keepdims=True)
        radial = np.polyval([k3, k2, k1, 1], square) / np.polyval([k6, k5, k4, 1], square)
        bent = slopes * (radial + 2 * slopes @ [[p2], [p1]]) + square * [p2, p1]
        # Far outside the frame, the polynomial turns back into it.
        limit = 3 * ((np.maximum(self.centre, 1 - self.centre) / self.focal) ** 2).sum()
        return np.where(square < limit, bent * self.focal + self.centre, np.nan)

    def window(self, points: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
        """A square around the points, as a lens without distortion would see it.

        Returns its camera matrix, and `[side, side, 5]`: the colour times the mask, the mask, and
        whether the photograph reaches there.
        """
        slopes = self.slopes(points)
        low, high = np.nanmin(slopes, 0), np.nanmax(slopes, 0)
        step = 1.2 * (high - low).max() / side
        first = (low + high) / 2 - step * (side - 1) / 2
        grid = first + step * np.stack(np.meshgrid(np.arange(side), np.arange(side)), -1)
        places = self.places(grid)
        rgba = np.asarray(self.pixels, np.float32) / 255
        rgba[..., :3] *= rgba[..., 3:]
        level = np.log2(step * self.focal[0] * self.pixels.width) - 0.5
        uv = [0, 1] + places * [1, -1]
        found = render.texture(rgba, uv, filter="mipmap", wrap="clamp", level_bias=level)
        inside = ((places > 0) & (places < 1)).all(-1, keepdims=True)
        camera = np.array([[1, 0, -first[0]], [0, 1, -first[1]], [0, 0, step]]) / step
        return camera, np.concatenate([found * inside, inside], -1, dtype=np.float32)


def load_photos(folder: Path) -> list[Photo]:
    cameras, photos = render.load_cameras(folder), []
    for i, path in enumerate(cameras.image_paths):
        size, intrinsics = cameras.sizes[i, ::-1], cameras.intrinsics[i]
        pixels = read_photo(path, tuple(size.tolist()))
        pixels.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        view = cameras.views[i].astype(np.float64)
        lens = np.diag(intrinsics)[:2] / size, (intrinsics[:2, 2] + 0.5) / size
        photos.append(Photo(pixels, view, *lens, cameras.distortion[i]))
    return photos


def read_photo(path: Path, size: tuple[int, int]) -> Image.Image:
    """With its mask as its alpha, and turned as its camera of that width and height has it.

    A phone stores an upright photograph on its side, and only some programs turn it.
    """
    with Image.open(path) as stored:
        turn = _TURNS.get(stored.getexif().get(ExifTags.Base.Orientation, 1), 0)
        pixels = stored.convert("RGBA")
    if file := _find_mask(path):
        mask = _turned(_read_mask(file), -turn, pixels.size, file, "photograph")
        pixels.putalpha(mask.resize(pixels.size))
    least, greatest = pixels.getchannel("A").getextrema()
    if least == 255:
        raise ValueError(
            f"{path} has no mask: give it alpha, or put masks/{path.stem}.png beside its folder"
        )
    if greatest == 0:
        raise ValueError(f"the mask of {path} is empty")
    return _turned(pixels, turn, size, path, "camera")


def _find_mask(path: Path) -> Path | None:
    folders = [x / name for x in path.parents[:2] for name in ("masks", "mask")]
    names = f"{path.name}.png", f"{path.stem}.png", path.name
    return next((x / name for x in folders for name in names if (x / name).is_file()), None)


def _read_mask(file: Path) -> Image.Image:
    """A picture whose white may be 1, or a cut-out."""
    with Image.open(file) as picture:
        mask = np.asarray(picture.convert("RGBA").getchannel("A"), float)
        if mask.min() == 255:
            mask = np.asarray(picture.convert("RGB"), float).max(-1)
    return Image.fromarray(np.uint8(255 * mask / max(mask.max(), 1)))


def _turned(
    picture: Image.Image, turn: int, size: tuple[int, int], file: Path, other: str
) -> Image.Image:
    """Turns it by that many degrees, if that gives it the proportions of `size`."""
    for turned in (picture.rotate(x, expand=True) for x in (0, turn)):
        if abs(turned.width / turned.height * size[1] / size[0] - 1) <= 0.02:
            return turned
    raise ValueError(f"{file} is {picture.size} pixels, but its {other} has {size}")

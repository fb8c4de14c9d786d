"""Reads photographs with their masks, and takes their lenses' distortion out."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from diffops import render

from .masks import mask_finder, read_mask

_LONGEST_SIDE = 1600
# By EXIF's orientation: what sets a photograph upright.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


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


def load_photos(folder: Path, upright: str | None = None) -> list[Photo]:
    cameras, find_mask, photos = render.load_cameras(folder), mask_finder(), []
    for i, path in enumerate(cameras.image_paths):
        size, intrinsics = cameras.sizes[i, ::-1], cameras.intrinsics[i]
        mask_path = cameras.mask_paths[i] or find_mask(path)
        pixels = read_photo(path, mask_path, tuple(size.tolist()), upright)
        view = cameras.views[i].astype(np.float64)
        lens = np.diag(intrinsics)[:2] / size, (intrinsics[:2, 2] + 0.5) / size
        photos.append(Photo(pixels, view, *lens, cameras.distortion[i]))
    return photos


def read_photo(
    path: Path, mask_path: Path | None, size: tuple[int, int], upright: str | None = None
) -> Image.Image:
    """With its mask as its alpha, and turned as its camera of that width and height has it.

    A phone stores a photograph as its sensor lay, and only some programs turn it. Where proportions
    cannot tell, `upright` says which were made for the turned one: "cameras", "masks", "both" or
    "neither".
    """
    with Image.open(path) as stored:
        pixels = stored.convert("RGBA")
        if stored.mode.startswith("I"):  # Pillow clips 16 bits of grey at 255.
            pixels = Image.fromarray((np.asarray(stored) >> 8).astype(np.uint8)).convert("RGBA")
        orientation: int = stored.getexif().get(ExifTags.Base.Orientation, 1)
    if not mask_path and not np.ptp(np.asarray(pixels.getchannel("A"))):
        raise ValueError(
            f"{path} has no mask: give it alpha that outlines the object, or put "
            f"masks/{path.stem}.png beside its folder"
        )

    def is_upright(other: tuple[int, int], what: str) -> bool:
        sizes = [pixels.size]
        if orientation in _TURNS:
            sizes.append(pixels.size[::-1] if orientation > 4 else pixels.size)
        fits = [abs(width / height * other[1] / other[0] - 1) <= 0.02 for width, height in sizes]
        if not any(fits):
            raise ValueError(f"{path} is {pixels.size} pixels, but its {what} has {other}")
        if sum(fits) == 1:
            return not fits[0]
        if upright is None:
            raise ValueError(
                f"{path} has EXIF orientation {orientation}, and its proportions do not tell "
                f"whether its {what} is for the stored picture or the upright one. Say which are "
                "for the upright one: --upright cameras, masks, both or neither"
            )
        return upright in ("both", "cameras" if what == "camera" else "masks")

    mask = read_mask(mask_path or path)
    if mask_path and is_upright(mask.size, f"mask {mask_path}"):
        mask = mask.transpose(_TURNS[{6: 8, 8: 6}.get(orientation, orientation)])
    pixels.putalpha(mask.resize(pixels.size))
    if is_upright(size, "camera"):
        pixels = pixels.transpose(_TURNS[orientation])
    pixels.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    if np.asarray(pixels.getchannel("A")).max() <= 127:
        raise ValueError(f"the mask of {path} is empty")
    return pixels

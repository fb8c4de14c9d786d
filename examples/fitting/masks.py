"""Finds a photograph's mask, and reads it however it was saved."""

import functools
import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops
from scipy import ndimage

_SUFFIXES = ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".pgm"
_MOST_LABELS = 32


def mask_finder() -> Callable[[Path], Path | None]:
    """Takes images/a/b.jpg to masks/a/b.jpg.png or masks/a/b.png, in any case or format."""

    @functools.cache
    def listing(folder: Path) -> dict[str, Path]:
        return {x.name.lower(): x for x in folder.glob("*")}

    def find(photo: Path) -> Path | None:
        names = [(x + suffix).lower() for x in (photo.name, photo.stem) for suffix in _SUFFIXES]
        for root, name in itertools.product(photo.absolute().parents[:4], ("masks", "mask")):
            if folder := listing(root).get(name):
                files = listing(folder.joinpath(*photo.absolute().relative_to(root).parts[1:-1]))
                if found := next(filter(None, map(files.get, names)), None):
                    return found
        return None

    return find


def read_mask(file: Path) -> Image.Image:
    """From 0 to 255: a picture's alpha, or else how far it is from its darkest colour."""
    with Image.open(file) as picture:
        levels = np.asarray(picture.convert("RGBA").getchannel("A"))
        if not np.ptp(levels):
            levels = np.asarray(picture.convert("F"))
            if Image.getmodebase(picture.mode) != "L":
                colors = picture.convert("RGB")
                darkest = tuple(np.asarray(colors).reshape(-1, 3)[levels.argmin()])
                apart = ImageChops.difference(colors, Image.new("RGB", colors.size, darkest))
                levels = functools.reduce(np.maximum, map(np.asarray, apart.split()))
    if not np.ptp(levels):
        raise ValueError(f"the mask {file} is all one colour, so it shows no outline")
    mask = (levels - levels.min()) / np.float32(np.ptp(levels))
    # The labels of an object's parts fill areas, while the greys of a soft edge do not.
    is_grey = (mask > 0) & (mask < 1)
    if 0 < len(np.unique(mask[is_grey])) <= _MOST_LABELS:
        is_flat = ndimage.morphological_gradient(levels, 3)[is_grey] == 0
        mask = np.ceil(mask) if is_flat.mean() > 0.5 else mask
    if np.r_[mask[0], mask[-1], mask[:, 0], mask[:, -1]].mean() > 0.75:
        raise ValueError(
            f"the mask in {file} covers most of the picture's border. If it is inverted, make the "
            "object white on black. If the object fills the picture, leave the photograph out"
        )
    return Image.fromarray((255 * mask).round().astype(np.uint8))

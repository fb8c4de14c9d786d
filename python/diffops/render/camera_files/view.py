"""One photograph's camera, as every format's reader returns it."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

COEFFICIENTS = "k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6"


class Lens(NamedTuple):
    size: tuple[int, int]  # The height and the width.
    focal: tuple[float, float]
    centre: tuple[float, float]  # From the image's corner.
    distortion: list[float]

    @staticmethod
    def coefficients(named: Mapping[str, float]) -> list[float]:
        return [float(named.get(name, 0)) for name in COEFFICIENTS]


class View(NamedTuple):
    path: Path
    rotation: np.ndarray  # From the world to OpenCV's camera, for columns.
    place: np.ndarray
    lens: Lens
    mask_path: Path | None = None

    def check(self) -> None:
        if not np.isfinite(np.concatenate([*self.rotation, self.place, *self.lens])).all():
            raise ValueError(f"the camera of {self.path.name} has a number that is not finite.")
        if min(*self.lens.size, *self.lens.focal) <= 0:
            raise ValueError(f"the size and the focal length of {self.path.name} must be positive.")

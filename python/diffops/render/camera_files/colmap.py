"""COLMAP's sparse models, in text and in binary."""

import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from diffops.render._paths import below, finder
from diffops.render.camera_files.view import Lens, View

# By the number that binary files have for each: its name, and those of its parameters.
_MODELS = {
    0: ("SIMPLE_PINHOLE", "f cx cy"),
    1: ("PINHOLE", "fx fy cx cy"),
    2: ("SIMPLE_RADIAL", "f cx cy k1"),
    3: ("RADIAL", "f cx cy k1 k2"),
    4: ("OPENCV", "fx fy cx cy k1 k2 p1 p2"),
    6: ("FULL_OPENCV", "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6"),
}
_REFUSED = {
    5: "OPENCV_FISHEYE",
    7: "FOV",
    8: "SIMPLE_RADIAL_FISHEYE",
    9: "RADIAL_FISHEYE",
    10: "THIN_PRISM_FISHEYE",
    11: "RAD_TAN_THIN_PRISM_FISHEYE",
    12: "SIMPLE_DIVISION",
    13: "DIVISION",
    14: "SIMPLE_FISHEYE",
    15: "FISHEYE",
    16: "EUCM",
    17: "EQUIRECTANGULAR",
}
# A photograph's name, its camera's number, and its quaternion and translation.
_Image = tuple[str, int, Sequence[float]]


def read(file: Path) -> list[View]:
    from scipy.spatial.transform import Rotation  # It is slow to import.

    readers = {".bin": (_binary_lenses, _binary_images), ".txt": (_text_lenses, _text_images)}
    if (suffix := file.suffix.lower()) not in readers:
        raise ValueError("its name must end in .json, .bin or .txt.")
    read_lenses, read_images = readers[suffix]
    lenses = dict(read_lenses(below(file.parent, f"cameras{suffix}")))
    images = read_images(below(file.parent, f"images{suffix}"))
    folders = [below(folder, "images") for folder in file.absolute().parents[:4]]
    find = finder(next(filter(Path.is_dir, folders), folders[0]))
    views = []
    for name, camera, (w, x, y, z, *shift) in sorted(images):
        if camera not in lenses:
            raise KeyError(f"camera {camera}")
        rotation = Rotation.from_quat([x, y, z, w]).as_matrix()
        views.append(View(find(name), rotation, -rotation.T @ shift, lenses[camera]))
    return views


def _parameters_of(model: int | str) -> list[str]:
    for number, (name, parameters) in _MODELS.items():
        if model in (number, name):
            return parameters.split()
    what = _REFUSED.get(model, model) if isinstance(model, int) else model
    raise ValueError(f"the camera model {what} is not supported. Run colmap image_undistorter.")


def _lens(model: int | str, width: int, height: int, values: Sequence[float]) -> Lens:
    names = _parameters_of(model)
    if len(values) != len(names):
        raise ValueError(f"a {model} camera must have {len(names)} parameters, got {len(values)}.")
    named = dict(zip(names, values, strict=True))
    focal = (named["f"], named["f"]) if "f" in named else (named["fx"], named["fy"])
    return Lens((height, width), focal, (named["cx"], named["cy"]), Lens.coefficients(named))


def _lines(file: Path) -> Iterator[str]:
    return map(str.strip, file.read_text("utf-8-sig").splitlines())


def _text_lenses(file: Path) -> Iterator[tuple[int, Lens]]:
    for line in _lines(file):
        if line and not line.startswith("#"):
            number, model, width, height, *values = line.split()
            yield int(number), _lens(model, int(width), int(height), list(map(float, values)))


def _text_images(file: Path) -> Iterator[_Image]:
    for line in (lines := _lines(file)):
        if not line or line.startswith("#"):
            continue
        _, *pose, camera, name = line.split(maxsplit=9)
        # Its points follow in threes. Files that people write often leave that empty line out.
        if len(pose) != 7 or len(next(lines, "").split()) % 3:
            raise ValueError(
                f"an image needs a line of 10 fields and then one of its points, got {line!r:.80}."
            )
        yield name, int(camera), list(map(float, pose))


def _take(stream: BinaryIO, layout: str) -> tuple[Any, ...]:
    data = stream.read(size := struct.calcsize(f"<{layout}"))
    if len(data) < size:
        raise ValueError(f"{Path(stream.name).name} is cut short.")
    return struct.unpack(f"<{layout}", data)


def _binary_lenses(file: Path) -> Iterator[tuple[int, Lens]]:
    with file.open("rb") as stream:
        for _ in range(*_take(stream, "Q")):
            number, model, width, height = _take(stream, "IiQQ")
            values = _take(stream, f"{len(_parameters_of(model))}d")
            yield number, _lens(model, width, height, values)


def _binary_images(file: Path) -> Iterator[_Image]:
    with file.open("rb") as stream:
        for _ in range(*_take(stream, "Q")):
            _, *pose, camera = _take(stream, "I7dI")
            name = b"".join(iter(lambda: _take(stream, "c")[0], b"\0")).decode()
            stream.seek(struct.calcsize("<ddQ") * _take(stream, "Q")[0], 1)
            yield name, camera, pose

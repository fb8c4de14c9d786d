"""The files that a mesh file names: finding them, and reading and writing their pictures."""

import contextlib
import re
from pathlib import Path

import numpy as np
from charset_normalizer import from_bytes
from PIL import Image

from diffops.render._paths import below


def decode(data: bytes) -> str:
    return str(from_bytes(data).best() or "")


def find(name: str, named_by: Path) -> Path:
    """Takes a path as any machine wrote it, and tries ever shorter tails of it, in any case."""
    parts = [x for x in re.split(r"[\\/]+", name.strip("\"'")) if x not in ("", ".")]
    tails = [parts[i:] for i in range(len(parts))] + [["textures", *parts[-1:]]]
    if Path(name).is_absolute() and Path(name).is_file():
        return Path(name)
    for tail in tails:
        if (found := below(named_by.parent, "/".join(tail))).is_file():
            return found
    raise FileNotFoundError(f"{named_by} names the file {name}, which is missing.")


def without_comment(text: str, named_by: Path) -> str:
    """A "#" after a file's name starts a comment, but one may also be part of the name."""
    for mark in re.finditer(r"\s+#", text):
        with contextlib.suppress(FileNotFoundError):
            find(text[: mark.start()], named_by)
            return text[: mark.start()]
    return text


def read_texture(name: str, named_by: Path) -> np.ndarray:
    try:
        with Image.open(find(name, named_by)) as image:
            return to_texture(image)
    except FileNotFoundError as error:
        raise missing_texture(error) from None
    except OSError as error:
        raise ValueError(
            f"its texture {name} is not a picture that Pillow reads: {error}"
        ) from None


def missing_texture(error: FileNotFoundError) -> FileNotFoundError:
    return FileNotFoundError(f"{error} Put that texture beside it, or load with materials=False.")


def to_texture(image: Image.Image) -> np.ndarray:
    """Returns three channels, or four if it has transparent texels."""
    if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8.
        return np.repeat(np.asarray(image, np.float32)[..., None] / 65535, 3, -1)
    texels = np.asarray(image.convert("RGBA"))
    return np.divide(
        texels[..., :3] if texels[..., 3].min() == 255 else texels, 255, dtype=np.float32
    )


def to_bytes(colors: np.ndarray) -> np.ndarray:
    return (255 * colors.clip(0, 1)).round().astype(np.uint8)


def to_picture(texture: np.ndarray) -> Image.Image:
    return Image.fromarray(to_bytes(texture))

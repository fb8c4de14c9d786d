"""How examples/fit_photos.py reads a photograph and its mask."""

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from examples.fitting.photos import read_photo
from tests.support import refused


@pytest.fixture
def rgba(rng, tmp_path):
    (tmp_path / "masks").mkdir()
    pixels = rng.integers(0, 256, (6, 10, 4), np.uint8)
    pixels[..., 3] = 255 * (pixels[..., 3] > 127)
    return pixels


@pytest.mark.parametrize(
    "mask",
    [
        lambda x: x[..., 3],
        lambda x: x[..., 3] // 255,
        lambda x: x[..., 3] > 0,
        lambda x: x[..., 3].astype(np.uint16) * 257,
        lambda x: x[..., 3:] * np.uint8([0, 0, 1]),
        lambda x: x,
    ],
    ids=["white", "ones", "one bit", "16 bits", "blue", "cut-out"],
)
def test_any_kind_of_mask(tmp_path, rgba, mask):
    Image.fromarray(rgba[..., :3]).save(tmp_path / "a.png")
    Image.fromarray(mask(rgba)).save(tmp_path / "masks/a.png")
    assert (np.asarray(read_photo(tmp_path / "a.png", (10, 6))) == rgba).all()


@pytest.mark.parametrize("orientation", [6, 8])
@pytest.mark.parametrize("upright_mask", [False, True])
@pytest.mark.parametrize("upright_camera", [False, True])
def test_a_photograph_on_its_side(tmp_path, rgba, orientation, upright_mask, upright_camera):
    stored = Image.fromarray(rgba)
    stored.getexif()[ExifTags.Base.Orientation] = orientation
    stored.convert("RGB").save(tmp_path / "a.png", exif=stored.getexif())
    both = stored, ImageOps.exif_transpose(stored)
    both[upright_mask].getchannel("A").save(tmp_path / "masks/a.png")
    expected = both[upright_camera]
    assert np.array_equal(read_photo(tmp_path / "a.png", expected.size), expected)


def test_other_proportions_are_refused(tmp_path, rgba):
    Image.fromarray(rgba).save(tmp_path / "a.png")
    with refused(r"a.png is \(10, 6\) pixels, but its camera has \(6, 10\)"):
        read_photo(tmp_path / "a.png", (6, 10))
    Image.fromarray(rgba[..., 3].T).save(tmp_path / "masks/a.png")
    with refused(r"masks/a.png is \(6, 10\) pixels, but its photograph has \(10, 6\)"):
        read_photo(tmp_path / "a.png", (10, 6))

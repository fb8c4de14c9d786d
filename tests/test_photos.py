"""How examples/fit_photos.py finds and reads a photograph and its mask."""

import json
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from examples.fitting.masks import mask_finder
from examples.fitting.photos import load_photos, read_photo
from tests.support import refused

# Matplotlib's default colours for 0 and 1.
VIRIDIS = np.uint8([[68, 1, 84, 255], [253, 231, 36, 255]])


@pytest.fixture
def rgba(rng):
    pixels = rng.integers(0, 256, (12, 20, 4), np.uint8)
    pixels[..., 3] = 0
    pixels[:10, 2:18, 3] = 255
    return pixels


def read(folder, photo, mask=None, size=(20, 12)):
    Image.fromarray(photo).save(folder / "a.png")
    if mask is not None:
        Image.fromarray(mask).save(folder / "m.png")
    return np.asarray(
        read_photo(folder / "a.png", None if mask is None else folder / "m.png", size)
    )


@pytest.mark.parametrize(
    "mask",
    [
        lambda x: x[..., 3],
        lambda x: x[..., 3] // 255,
        lambda x: x[..., 3] > 0,
        lambda x: x[..., 3].astype(np.uint16) * 257,
        lambda x: x[..., 3:] * np.uint8([0, 0, 1]),
        lambda x: x,
        lambda x: VIRIDIS[x[..., 3] // 255],
        lambda x: x[..., 3] // 255 * np.uint8([1, 3]).repeat(10),
        lambda x: x[..., 3:] // 255 * np.uint8([[128, 0, 0], [0, 255, 64]]).repeat(10, 0),
    ],
    ids=["white", "ones", "one bit", "16 bits", "blue", "cut-out", "viridis", "labels", "colours"],
)
def test_any_kind_of_mask(tmp_path, rgba, mask):
    assert (read(tmp_path, rgba[..., :3], mask(rgba)) == rgba).all()


def test_a_mask_with_a_palette(tmp_path, rgba):
    Image.fromarray(rgba[..., :3]).save(tmp_path / "a.png")
    mask = Image.fromarray(rgba[..., 3] // 255 * np.uint8([1, 2]).repeat(10))
    mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    mask.save(tmp_path / "m.png")
    assert np.array_equal(read_photo(tmp_path / "a.png", tmp_path / "m.png", (20, 12)), rgba)


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_a_soft_mask_and_a_grey_photograph_keep_their_greys(tmp_path, rgba, scale):
    rgba[10, 2:18, 3] = 64
    found = read(tmp_path, rgba[..., 0] * scale, rgba[..., 3] * scale)
    assert (found == rgba[..., [0, 0, 0, 3]]).all()


def test_faint_alpha_is_a_mask(tmp_path, rgba):
    assert (read(tmp_path, rgba // np.uint8([1, 1, 1, 3])) == rgba).all()


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (lambda x: 255 - x, "m.png covers most of the picture's border. If it is inverted"),
        (lambda x: x | 255, "m.png is all one colour"),
        (lambda x: x & 0, "m.png is all one colour"),
        (lambda x: None, "a.png has no mask"),
        (lambda x: x.T, r"a.png is \(20, 12\) pixels, but its mask .*m.png has \(12, 20\)"),
    ],
)
def test_a_bad_mask_names_the_cause(tmp_path, rgba, mask, message):
    rgba[0] = 0
    with refused(message):
        read(tmp_path, rgba[..., :3], mask(rgba[..., 3]))


def test_a_camera_of_other_proportions_is_refused(tmp_path, rgba):
    with refused(r"a.png is \(20, 12\) pixels, but its camera has \(12, 20\)"):
        read(tmp_path, rgba, size=(12, 20))


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("width", [12, 20])
@pytest.mark.parametrize("upright", ["neither", "masks", "cameras", "both"])
def test_a_photograph_that_is_not_stored_upright(tmp_path, rgba, orientation, width, upright):
    stored, files = Image.fromarray(rgba[:, :width]), (tmp_path / "a.png", tmp_path / "m.png")
    stored.getexif()[ExifTags.Base.Orientation] = orientation
    stored.convert("RGB").save(files[0], exif=stored.getexif())
    both = stored, ImageOps.exif_transpose(stored)
    both[upright in ("masks", "both")].getchannel("A").save(files[1])
    expected = both[upright in ("cameras", "both")]
    assert np.array_equal(read_photo(*files, expected.size, upright), expected)
    if both[0].size == both[1].size:
        with refused(f"a.png has EXIF orientation {orientation}.*--upright"):
            read_photo(*files, expected.size)
    else:
        assert np.array_equal(read_photo(*files, expected.size), expected)


@pytest.mark.parametrize(
    ("photo", "mask", "named"),
    [
        ("a.png", "masks/a.png", False),
        ("images/a.png", "Mask/A.PNG", False),
        ("images/a.png", "masks/a.jpg", False),
        ("images/cam0/a.png", "masks/cam0/a.png.png", False),
        ("images/a.png", "other/b.png", True),
    ],
)
def test_where_a_mask_may_be(tmp_path, rgba, photo, mask, named):
    for name, pixels in (photo, rgba[..., :3]), (mask, rgba[..., 3]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / name, quality=100)
    (tmp_path / mask).with_suffix(".json").touch()
    frame = {"file_path": photo, "transform_matrix": np.eye(4).tolist()}
    frames = [frame | {"mask_path": mask} if named else frame]
    (tmp_path / "transforms.json").write_text(json.dumps({"fl_x": 9, "frames": frames}))
    (found,) = load_photos(tmp_path)
    assert abs(np.int32(found.pixels) - rgba).max() <= (2 if mask.endswith("jpg") else 0)


def test_a_folder_is_listed_once(tmp_path):
    (tmp_path / "masks").mkdir()
    for mask in (masks := [tmp_path / f"masks/{i}.PNG" for i in range(30)]):
        mask.touch()
    with mock.patch.object(Path, "glob", autospec=True, side_effect=Path.glob) as glob:
        assert list(map(mask_finder(), (tmp_path / f"{i}.jpg" for i in range(30)))) == masks
    assert glob.call_count == 2

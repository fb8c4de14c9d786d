"""load_cameras, on files that are written here from known cameras."""

import json
import struct
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from diffops import render
from tests.support import assert_close, refused

TURNS = Rotation.from_rotvec([[0.1, -0.2, 0.3], [0.4, 0.1, -0.2]])
SHIFTS, POINTS = (
    np.array([[0.1, 0.2, 5], [-0.3, 0.1, 6]]),
    np.array([[0.3, -0.2, 0.1], [-0.5, 0.4, 1]]),
)
LENS = {
    "fl_x": 50.0,
    "fl_y": 55.0,
    "cx": 30.5,
    "cy": 26.0,
    "k1": 0.1,
    "k2": -0.02,
    "p1": 1e-3,
    "p2": 0.0,
}
NAMES = ["a b.png", "sub/c.png"]


def assert_sees_as_written(cameras, folder, focal=(50, 55), centre=(30.5, 26)):
    seen = POINTS @ TURNS.as_matrix().swapaxes(1, 2) + SHIFTS[:, None]
    clip = render.project(POINTS, cameras.views, cameras.projections).numpy()
    pixels = (clip[..., :2] / clip[..., 3:] * [1, -1] + 1) * [32, 24]
    assert_close(pixels, seen[..., :2] / seen[..., 2:] * focal + centre, 1e-5)
    assert (np.abs(clip[..., 2]) < clip[..., 3]).all()
    assert cameras.sizes.tolist() == [[48, 64]] * 2
    assert cameras.image_paths == [folder / "images" / name for name in NAMES]


def frames(scale=1):
    found = []
    for turn, shift, name in zip(TURNS.as_matrix(), SHIFTS, NAMES, strict=True):
        to_world = np.r_[np.c_[scale * turn.T * [1, -1, -1], -turn.T @ shift], [[0, 0, 0, 1]]]
        found.append({"file_path": f"images/{name}", "transform_matrix": to_world.tolist()})
    return found


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("per_frame", [False, True])
def test_nerfstudio(tmp_path, encoding, per_frame):
    lens = {"w": 64.0, "h": 48, **LENS}
    content = (
        {"frames": [x | lens for x in frames(2)]} if per_frame else {"frames": frames(), **lens}
    )
    text = json.dumps(content, indent=1).replace("/", "\\\\" if per_frame else "/")
    (tmp_path / "transforms.json").write_text(text, encoding, newline="\r\n")
    cameras = render.load_cameras(tmp_path)
    assert_sees_as_written(cameras, tmp_path)
    assert cameras.distortion.tolist() == [[0.1, -0.02, 1e-3, 0, 0]] * 2
    assert cameras.intrinsics[0].tolist() == [[50, 0, 30], [0, 55, 25.5], [0, 0, 1]]


def test_a_synthetic_scene_has_only_an_angle(tmp_path):
    (tmp_path / "images/sub").mkdir(parents=True)
    for name in NAMES:
        Image.new("RGBA", (64, 48)).save(tmp_path / "images" / name)
    text = json.dumps({"camera_angle_x": 2 * np.arctan(32 / 50), "frames": frames()})
    (tmp_path / "transforms_train.json").write_text(text.replace(".png", ""))
    assert_sees_as_written(render.load_cameras(str(tmp_path)), tmp_path, 50, (32, 24))


def test_many_frames_without_a_suffix_list_their_folder_once(tmp_path):
    for i in range(30):
        (tmp_path / f"R_{i}.PNG").touch()
    many = [frames()[0] | {"file_path": f"r_{i}"} for i in range(30)]
    (tmp_path / "transforms.json").write_text(
        json.dumps({"frames": many, "w": 64, "h": 48, **LENS})
    )
    with mock.patch.object(Path, "glob", autospec=True, side_effect=Path.glob) as glob:
        paths = render.load_cameras(tmp_path).image_paths
    assert paths == [tmp_path / f"R_{i}.PNG" for i in range(30)] and glob.call_count == 1


def load_json(folder, **change):
    content = {"w": 64, "h": 48, "frames": frames(), **LENS, **change}
    (folder / "transforms.json").write_text(json.dumps(content))
    return render.load_cameras(folder)


@pytest.mark.parametrize(
    ("change", "distortion"),
    [
        ({"distortion_params": [1, 2, 3, 0, 4, 5]}, [1, 2, 4, 5, 3]),
        ({"k1": None, "camera_model": None, "latlong": False}, [0, -0.02, 1e-3, 0, 0]),
        ({"camera_model": "FULL_OPENCV", "k4": 4, "k6": 6}, [0.1, -0.02, 1e-3, 0, 0, 4, 0, 6]),
    ],
)
@pytest.mark.parametrize("per_frame", [False, True])
def test_other_ways_to_write_distortion(tmp_path, change, distortion, per_frame):
    if per_frame:
        change = {"k1": None, "frames": [x | {"k1": 0.1} | change for x in frames()]}
    assert load_json(tmp_path, **change).distortion.tolist() == [distortion] * 2


def test_a_frame_may_have_its_own_angle_and_mask(tmp_path):
    own = {"camera_angle_x": 2 * np.arctan(32 / 80), "mask_path": "masks\\m.png"}
    cameras = load_json(tmp_path, frames=[frames()[0] | own, frames()[1]])
    assert_close(cameras.intrinsics[:, [0, 1], [0, 1]], np.array([[80.0, 80], [50, 55]]), 1e-12)
    assert cameras.mask_paths == [tmp_path / "masks/m.png", None]


def write_colmap(root, binary, model=(4, "OPENCV"), values=(50, 55, 30.5, 26, 0.1, -0.02, 1e-3, 0)):
    (root / "images").mkdir()
    (folder := root / "sparse/0").mkdir(parents=True)
    poses = np.c_[np.roll(TURNS.as_quat(), 1, 1), SHIFTS]
    images = list(zip(poses, NAMES, [2, 0], strict=True))[::-1]
    if binary:
        lens = struct.pack(f"<QIiQQ{len(values)}d", 1, 7, model[0], 64, 48, *values)
        (folder / "cameras.bin").write_bytes(lens)
        parts = [
            struct.pack(f"<I7dI{len(name) + 1}sQ{24 * points}x", 3, *pose, 7, name.encode(), points)
            for pose, name, points in images
        ]
        (folder / "images.bin").write_bytes(struct.pack("<Q", 2) + b"".join(parts))
    else:
        lens = f"# Cameras\n7 {model[1]} 64 48 {' '.join(map(str, values))}\n"
        (folder / "cameras.txt").write_text(lens, "utf-8-sig", newline="\r\n")
        lines = [
            f"3 {' '.join(map(str, x))} 7 {name}\n{'1.5 2 -1 ' * n}\n" for x, name, n in images
        ]
        (folder / "images.txt").write_text("# Images\n" + "".join(lines), newline="\r\n")
    return folder


@pytest.mark.parametrize("binary", [False, True])
def test_colmap(tmp_path, binary):
    folder = write_colmap(tmp_path, binary)
    for path in tmp_path, folder, next(folder.glob("images.*")):
        cameras = render.load_cameras(path)
        assert_sees_as_written(cameras, tmp_path)
        assert cameras.distortion.tolist() == [[0.1, -0.02, 1e-3, 0, 0]] * 2


@pytest.mark.parametrize("kind", ["json", "text", "binary"])
def test_names_may_be_in_another_case(tmp_path, kind):
    write_colmap(tmp_path, kind == "binary")
    if kind == "json":
        content = {"w": 64, "h": 48, "frames": frames(), **LENS}
        (tmp_path / "transforms.json").write_text(json.dumps(content))
    clean = render.load_cameras(tmp_path)
    (tmp_path / "images/sub").mkdir()
    for path in clean.image_paths:
        path.touch()
    for file in [x for x in tmp_path.rglob("*") if x.is_file()]:
        file.rename(file.with_name(file.name.upper()))
    cameras = render.load_cameras(tmp_path)
    assert (cameras.views == clean.views).all()
    assert [x.name for x in cameras.image_paths if x.is_file()] == ["A B.PNG", "C.PNG"]


@pytest.mark.parametrize(
    ("model", "values", "distortion"),
    [
        ((2, "SIMPLE_RADIAL"), (50, 32, 24, 0.2), [0.2, 0, 0, 0, 0]),
        ((6, "FULL_OPENCV"), (50, 50, 32, 24, *range(1, 9)), list(range(1, 9))),
    ],
)
def test_other_lenses(tmp_path, model, values, distortion):
    cameras = render.load_cameras(write_colmap(tmp_path, True, model, values))
    assert_sees_as_written(cameras, tmp_path, 50, (32, 24))
    assert cameras.distortion[0].tolist() == distortion


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"camera_model": "OPENCV_FISHEYE"}, "camera model OPENCV_FISHEYE is not supported"),
        ({"latlong": True}, "camera model latlong is not supported"),
        ({"equirectangular": True}, "camera model equirectangular is not supported"),
        ({"orthographic": True}, "camera model orthographic is not supported"),
        ({"ftheta_p0": 0, "ftheta_p1": 1e-3}, "camera model ftheta is not supported"),
        ({"distortion_params": [0, 0, 0, 1, 0, 0]}, "k4 is not supported"),
        ({"distortion_params": [0.1] * 5}, "distortion_params must be k1, k2, k3, k4, p1, p2"),
        ({"fl_x": None, "camera_angle_x": 39.6}, "camera_angle_x must be in radians.*got 39.6"),
        (
            {
                "frames": [
                    frames()[0] | {"transform_matrix": (np.eye(4) + np.eye(4, k=-3)).tolist()}
                ]
            },
            "Is it transposed",
        ),
        ({"frames": []}, "it has no photographs"),
        ({"frames": [{"file_path": "a"}]}, "'transform_matrix' is missing"),
        ({"frames": frames(0)}, "is no rotation and translation"),
        ({"cx": float("nan")}, "a b.png has a number that is not finite"),
        ({"w": "64"}, "w must be a number, got the text '64'"),
        ({"fl_x": 0}, "focal length of a b.png must be positive"),
    ],
)
def test_a_bad_json_file_names_the_cause(tmp_path, change, message):
    with refused(message):
        load_json(tmp_path, **change)


@pytest.mark.parametrize("binary", [False, True])
def test_a_refused_model_is_named(tmp_path, binary):
    with refused("camera model OPENCV_FISHEYE is not supported"):
        render.load_cameras(write_colmap(tmp_path, binary, (5, "OPENCV_FISHEYE")))


def test_a_bad_model_names_the_cause(tmp_path):
    with pytest.raises(FileNotFoundError, match="holds none of"):
        render.load_cameras(tmp_path)
    for name in "ab":
        (tmp_path / name).mkdir()
    file = write_colmap(tmp_path / "a", True) / "images.bin"
    file.write_bytes(file.read_bytes()[:100])
    with refused("images.bin is cut short"):
        render.load_cameras(file)
    file = write_colmap(tmp_path / "b", False) / "images.txt"
    file.write_text(file.read_text().replace("\n\n", "\n"))
    with refused("and then one of its points"):
        render.load_cameras(file)

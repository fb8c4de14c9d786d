"""The examples, run as a user runs them."""

import re

import numpy as np
import pytest
import trimesh
from PIL import Image

from diffops import render
from tests import photographs
from tests.support import ROOT, run_python

pytestmark = pytest.mark.slow


def run_example(name, device, folder, *arguments, **options):
    hidden = {"CUDA_VISIBLE_DEVICES": "-1"} if device == "cpu" else {}
    return run_python(ROOT / "examples" / name, *arguments, cwd=folder, **hidden, **options)


def figure(result, label):
    return float(re.search(rf"{label}.*: ([\d.]+)", result.stdout).group(1))


def test_every_example_has_a_test_that_runs_it():
    tests = "".join(path.read_text() for path in (ROOT / "tests").glob("test_*.py"))
    programs = {path.name for path in (ROOT / "examples").glob("*.py")}
    assert set(re.findall(r'run_example\("(.*?)"', tests)) == programs


def test_fit_mesh_turns_a_sphere_into_the_fox(device, tmp_path):
    result = run_example("fit_mesh.py", device, tmp_path)
    assert f"on the {device.upper()}" in result.stdout
    assert figure(result, "IoU") >= 0.95
    assert Image.open(tmp_path / "out/fit_mesh.png").size == (800, 400)
    assert Image.open(tmp_path / "out/fit_mesh.gif").n_frames > 20


def test_fit_mesh_takes_a_colourless_mesh_of_any_size_and_place(tmp_path):
    box = trimesh.creation.box([30, 20, 10]).apply_translation([500_000, 4_000_000, 0])
    box.export(tmp_path / "box.stl", "stl_ascii")
    result = run_example("fit_mesh.py", "cpu", tmp_path, "box.stl", "--steps=300", "--size=64")
    assert figure(result, "IoU") >= 0.9
    fitted = trimesh.load_mesh(tmp_path / "out/fit_mesh.ply")
    np.testing.assert_allclose(fitted.bounds, box.bounds, rtol=0, atol=2)
    assert len(np.unique(fitted.vertices[:, 1])) > 1000


def test_fit_mesh_explains_a_file_it_cannot_use(tmp_path):
    (tmp_path / "empty.obj").write_text("v 0 0 0\n")
    result = run_example("fit_mesh.py", "cpu", tmp_path, "empty.obj", check=False)
    assert result.returncode == 2 and "empty.obj: it has no faces" in result.stderr


def test_fit_photos_finds_an_object_anywhere_through_a_distorting_lens(device, tmp_path):
    truth = photographs.take(tmp_path / "shots")
    arguments = "shots", "--steps=150", "--size=96", "--output=fitted"
    result = run_example("fit_photos.py", device, tmp_path, *arguments)
    assert figure(result, "IoU") >= 0.95 and figure(result, "PSNR") >= 22
    fitted = render.load(tmp_path / "fitted/fit_photos.glb")
    (centre, radius), found = truth.bounding_ball(), fitted.bounding_ball()
    np.testing.assert_allclose([*found[0], found[1]], [*centre, radius], rtol=0, atol=0.05 * radius)
    assert fitted.materials[0].base_color_texture.std() > 0.05
    assert Image.open(tmp_path / "fitted/fit_photos.png").width == 288


def test_fit_reflections_recovers_the_light_and_the_material(device, tmp_path):
    result = run_example("fit_reflections.py", device, tmp_path, "--size=80", "--steps=300")
    assert figure(result, "PSNR") >= 20 and figure(result, "error of the colour") < 0.03
    assert figure(result, "Roughness") == pytest.approx(0.3, abs=0.03)


def test_register_images_finds_the_measured_disparities(device, tmp_path):
    result = run_example("register_images.py", device, tmp_path)
    assert figure(result, "before") > 30 and figure(result, "after") < 1.5
    assert Image.open(tmp_path / "out/register_images.png").size == (1482, 500)


def test_fit_texture_recovers_the_foxs_texture(device, tmp_path):
    result = run_example("fit_texture.py", device, tmp_path)
    assert figure(result, "PSNR") >= 30
    assert Image.open(tmp_path / "out/fit_texture.png").size == (960, 320)


def test_fit_pose_recovers_the_pose_and_the_light(device, tmp_path):
    result = run_example("fit_pose.py", device, tmp_path)
    for name in "Pose", "Light":
        assert figure(result, f"{name} error at the start") > 20
        assert figure(result, f"{name} error at the end") < 1
    assert Image.open(tmp_path / "out/fit_pose.png").size == (960, 320)


def test_detect_digits_reads_held_out_digits(device, tmp_path):
    result = run_example("detect_digits.py", device, tmp_path, "--epochs=4")
    assert figure(result, "accuracy") >= 0.85 and figure(result, "False") <= 0.2
    assert Image.open(tmp_path / "out/detect_digits.png").height == 320


def test_classify_motions_gets_the_same_accuracy_from_both_layers(device, tmp_path):
    result = run_example("classify_motions.py", device, tmp_path)
    assert figure(result, "keras.layers.Conv1D accuracy") >= 0.95
    assert figure(result, "diffops.layers.Conv1D accuracy") >= 0.95


@pytest.mark.network
def test_quantize_minilm_keeps_the_embeddings_in_a_quarter_of_the_size(device, tmp_path):
    result = run_example("quantize_minilm.py", device, tmp_path)
    assert figure(result, "float32, least cosine") >= 0.99999
    assert figure(result, "int8, least cosine") >= 0.99
    assert figure(result, "int8, same nearest") == 1
    assert figure(result, "int8, megabytes") < 0.26 * figure(result, "float32, megabytes")

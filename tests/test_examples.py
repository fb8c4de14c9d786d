"""The examples, run as a user runs them."""

import re

import numpy as np
import pytest
import trimesh
from PIL import Image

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
    box = trimesh.creation.box([30, 20, 10]).apply_translation([100, 0, 0])
    box.export(tmp_path / "box.stl")
    result = run_example("fit_mesh.py", "cpu", tmp_path, "box.stl", "--steps=500", "--size=128")
    assert figure(result, "IoU") >= 0.9
    fitted = trimesh.load_mesh(tmp_path / "out/fit_mesh.ply")
    np.testing.assert_allclose(fitted.bounds, box.bounds, atol=2)


def test_fit_mesh_explains_a_file_it_cannot_use(tmp_path):
    (tmp_path / "empty.obj").write_text("v 0 0 0\n")
    result = run_example("fit_mesh.py", "cpu", tmp_path, "empty.obj", check=False)
    assert result.returncode == 2 and "cannot read empty.obj" in result.stderr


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

"""python -m diffops."""

import re

import keras
import numpy as np
import pytest
import tensorflow as tf

import diffops
from diffops import __main__ as report
from diffops.__main__ import CHECKS
from tests.support import run_python


def test_prints_versions_and_checks_each_op(device, tmp_path):
    hidden = {"CUDA_VISIBLE_DEVICES": "-1"} if device == "cpu" else {}
    text = run_python("-m", "diffops", cwd=tmp_path, **hidden).stdout
    for name, module in {"diffops": diffops, "TensorFlow": tf, "Keras": keras, "NumPy": np}.items():
        assert f"{name}: {module.__version__}" in text
    assert re.search(r"^CPU target: \w+$", text, re.MULTILINE)
    assert re.search(r"^GPU architectures built: \w", text, re.MULTILINE)
    seen = "none" if device == "cpu" else r".+ \(compute capability \d+\.\d\)"
    assert re.search(f"^GPUs seen: {seen}$", text, re.MULTILINE)
    assert all(f"{device.upper()}:0 {name}: ok\n" in text for name in CHECKS)
    assert re.search(r"^(\d+) of \1 checks passed$", text, re.MULTILINE)


def test_every_op_has_a_check():
    functions = {name: getattr(diffops, name) for name in diffops.__all__}
    ops = {
        n for n, f in functions.items() if getattr(f, "__module__", "").startswith("diffops.ops")
    }
    assert "rasterise" in ops and ops <= {re.split("[, ]", name)[0] for name in CHECKS}


def broken(*inputs):
    raise RuntimeError("no kernel\nimage")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"function": broken}, "RuntimeError: no kernel image"),
        ({"output": [1, 4]}, "ArithmeticError: the output must be [1, 4], got [1.0, 3.0]"),
        ({"output": [1, np.nan]}, "ArithmeticError: the output must be [1, nan]"),
        ({"gradients": [[0, 0], [4], [1, 0.5, 0.5]]}, "ArithmeticError: the gradient to input 1"),
    ],
)
def test_goes_on_after_a_failure(monkeypatch, capsys, fault, message):
    monkeypatch.setitem(CHECKS, "rasterise", CHECKS["rasterise"]._replace(**fault))
    assert report.main() == 1
    text = capsys.readouterr().out
    assert f"CPU:0 rasterise: FAILED, {message}" in text
    assert text.count("CPU:0") == len(CHECKS) and "CPU:0 inner_product: ok" in text

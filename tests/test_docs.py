"""The examples in docstrings and in docs/."""

import doctest
import re
import sys

import keras
import pytest
import tensorflow as tf

import diffops
from tests.support import ROOT


@pytest.mark.parametrize(
    "public",
    [
        public
        for module in (diffops, diffops.layers, diffops.render, diffops.dirt)
        for name in module.__all__
        if callable(public := getattr(module, name))
    ],
)
def test_docstring_example(public):
    names = {**vars(sys.modules[public.__module__]), "tf": tf, "keras": keras}
    example = doctest.DocTestParser().get_doctest(public.__doc__, names, public.__name__, None, 0)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted and not result.failed


@pytest.mark.parametrize(
    ("page", "name", "shape"),
    [
        ("rasterise", "depth", (64, 64)),
        ("antialias", "pixels", (64, 64, 1)),
        ("render", "image", (120, 160, 3)),
        ("deformable", "output", (2, 300, 256)),
        ("conv1d", "output", (1000, 100, 16)),
        ("inner-product", "output", (8, 20, 1536)),
        ("models", "output", (8, 92, 4)),
    ],
)
def test_page_examples(page, name, shape):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)
    names = {}
    for block in blocks:
        if ", *," not in block:  # Not a signature.
            exec(block, names)
    assert names[name].shape == shape

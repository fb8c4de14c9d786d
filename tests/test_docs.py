"""The examples in docstrings, in the README and in docs/, and that the manual lacks nothing."""

import doctest
import re
import sys
from inspect import ismodule

import keras
import pytest
import tensorflow as tf

import diffops
from tests.support import ROOT


def public_names(module):
    """Maps the full name of everything in `__all__`, and in that of the modules there, to it."""
    found = {}
    for name in module.__all__:
        member = getattr(module, name)
        found |= public_names(member) if ismodule(member) else {f"{module.__name__}.{name}": member}
    return found


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


PUBLIC = public_names(diffops)
PAGES = sorted(str(path.relative_to(ROOT)) for path in (ROOT / "docs").glob("*.md"))
README = (ROOT / "README.md").read_text()


@pytest.mark.parametrize("name", [name for name in PUBLIC if "raw_ops" not in name])
def test_docstring_example(name):
    public = PUBLIC[name]
    names = {**vars(sys.modules[public.__module__]), "tf": tf, "keras": keras}
    example = doctest.DocTestParser().get_doctest(public.__doc__, names, public.__name__, None, 0)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted and not result.failed


@pytest.mark.parametrize("page", [x for x in ["README.md", *PAGES] if blocks(x, "python")])
def test_page_prints_what_its_comments_say(page, rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source, printed = "".join(blocks(page, "python")), []
    exec(source, {"print": lambda *values: printed.append(" ".join(map(str, values)))})
    assert printed and printed == re.findall(r"^print\(.*\)  # (.*)", source, re.M)


def test_ci_runs_every_block_of_the_readme():
    assert set(re.findall(r"^```(.*)\n(?s:.*?)^```", README, re.M)) == {"sh", "python"}
    in_ci = (ROOT / ".ci/run").read_text().splitlines()
    for line in "".join(blocks("README.md", "sh")).splitlines():
        command = line.partition("#")[0].strip()
        assert any(f"{step} ".startswith(f"{command} ") for step in in_ci), command


def test_the_readme_links_every_page():
    assert [page for page in PAGES if f"]({page})" not in README] == []


def test_the_api_reference_has_every_public_name():
    reference = "".join(path.read_text() for path in (ROOT / "docs/api").glob("*.md"))
    assert sorted(re.findall(r"^::: (.*)", reference, re.M)) == sorted(PUBLIC)

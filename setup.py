"""Has Bazel build the op library when pip builds the package."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
PACKAGE_FILES = ("_diffops.so", "_build_info.json")


class BuildWithBazel(build_ext):
    def run(self) -> None:
        subprocess.run(
            ["bash", ROOT / "scripts/bazel.sh", "build", "//:package_files"],
            env={**os.environ, "DIFFOPS_PYTHON": sys.executable},
            check=True,
        )
        in_source = self.inplace or self.editable_mode
        package = (ROOT / "python" if in_source else Path(self.build_lib)) / "diffops"
        package.mkdir(parents=True, exist_ok=True)
        for name in PACKAGE_FILES:
            (package / name).unlink(missing_ok=True)
            shutil.copyfile(ROOT / "bazel-bin" / name, package / name)
        archs = json.loads((package / "_build_info.json").read_text())["cuda_archs"]
        gpus = "and " + ", ".join(f"sm_{arch}" for arch in archs) if archs else "only"
        print(f"diffops: built for the CPU {gpus}.")

    def get_ext_filename(self, fullname: str) -> str:
        return fullname.replace(".", os.sep) + ".so"


class AnyPythonWheel(bdist_wheel):
    """The library uses none of Python's C API, so one wheel serves every Python."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    ext_modules=[Extension("diffops._diffops", sources=[])],
    cmdclass={"build_ext": BuildWithBazel, "bdist_wheel": AnyPythonWheel},
)

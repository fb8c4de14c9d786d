"""Has Bazel build the op library when pip builds the package."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
RELEASES = runpy.run_path(str(ROOT / "python/diffops/_releases.py"))
# pip hides the user's packages from an isolated build through these two variables.
UNISOLATED = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONNOUSERSITE")}
# Folders that each hold a TensorFlow, for a wheel that serves several.
SERVED = os.environ.get("DIFFOPS_TENSORFLOWS", "").split(os.pathsep)


def users_tensorflow() -> str:
    """The version in the environment that is being installed into, or "" if it has none."""
    command = [sys.executable, str(ROOT / "tf_ops/build_defs/locate_tensorflow.py")]
    lines = subprocess.check_output(command, env=UNISOLATED, text=True).splitlines()
    if lines and RELEASES["release_of"](lines[-1]) not in RELEASES["SUPPORTED"]:
        sys.exit(RELEASES["unsupported"](lines[-1]))
    return lines[-1] if lines else ""


# Without one, the build takes the newest, which is also what the extras install.
HAS_TENSORFLOW = any(SERVED) or bool(users_tensorflow())
FETCHED_TENSORFLOW = [
    f"{name}=={RELEASES['SUPPORTED'][-1]}.*; platform_machine {comparison} 'x86_64'"
    for name, comparison in (("tensorflow-cpu", "=="), ("tensorflow", "!="))
]


class BuildWithBazel(build_ext):
    def run(self) -> None:
        in_source = self.inplace or self.editable_mode
        package = (ROOT / "python" if in_source else Path(self.build_lib)) / "diffops"
        package.mkdir(parents=True, exist_ok=True)
        for stale in package.glob("*.so"):
            stale.unlink()
        built = ROOT / "bazel-bin"
        for folder in SERVED:
            subprocess.run(
                ["bash", ROOT / "scripts/bazel.sh", "build", "//:package_files"],
                env={
                    **(UNISOLATED if HAS_TENSORFLOW else os.environ),
                    **({"PYTHONPATH": folder} if folder else {}),
                    "DIFFOPS_PYTHON": sys.executable,
                },
                check=True,
            )
            info = json.loads((built / "_build_info.json").read_text())
            glue = RELEASES["glue_of"](RELEASES["release_of"](info["tensorflow"]))
            shutil.copyfile(built / "_glue.so", package / glue)
        shutil.copyfile(built / "libdiffops_kernels.so", package / "libdiffops_kernels.so")
        archs = info["cuda_archs"]
        (package / "_build_info.json").write_text(json.dumps({"cuda_archs": archs}))
        gpus = "and " + ", ".join(f"sm_{arch}" for arch in archs) if archs else "only"
        print(f"diffops: built for the CPU {gpus}.")

    def get_ext_filename(self, fullname: str) -> str:
        return fullname.replace(".", os.sep) + ".so"


class AnyPythonWheel(bdist_wheel):
    """The library uses none of Python's C API, so one wheel serves every Python."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    setup_requires=[] if HAS_TENSORFLOW else FETCHED_TENSORFLOW,
    ext_modules=[Extension("diffops.libdiffops_kernels", sources=[])],
    cmdclass={"build_ext": BuildWithBazel, "bdist_wheel": AnyPythonWheel},
)

"""Describes the hardware and software of a run."""

import importlib.metadata
import os
import platform
import re
import subprocess
from pathlib import Path

_PACKAGES = ("tensorflow", "tensorflow-cpu", "keras", "numpy")
_EXTENSIONS = {"avx512f": "AVX-512", "avx2": "AVX2", "asimd": "NEON"}


def _output(*command: str) -> str:
    """Empty if the program is missing or fails."""
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return ""


def _query_gpu(field: str) -> str:
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    return _output("nvidia-smi", f"--id={first}", f"--query-gpu={field}", "--format=csv,noheader")


def gpu() -> str:
    return _query_gpu("name") or "Unknown GPU"


def _siblings(core: int) -> str:
    path = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")
    return path.read_text() if path.exists() else str(core)


def cores() -> list[int]:
    """Those that this process may use. Second threads of a physical core come last."""
    allowed = sorted(os.sched_getaffinity(0))
    firsts = {_siblings(core): core for core in reversed(allowed)}.values()
    return sorted(allowed, key=lambda core: core not in firsts)


def processor(info: str) -> str:
    """Its name, from the text of /proc/cpuinfo.

    Virtual machines give several generations one name, so the family and model are added.
    """
    fields = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)", info, re.MULTILINE))
    name = re.sub(r"\((R|TM)\)", "", fields.get("model name", platform.machine()))
    if "cpu family" in fields:
        name += f", family {fields['cpu family']} model {fields['model']}"
    extensions = [label for flag, label in _EXTENSIONS.items() if flag in info.split()]
    return ", ".join([name, *extensions[:1]])


def cpu() -> str:
    name = processor(Path("/proc/cpuinfo").read_text())
    threads, physical = len(cores()), len(set(map(_siblings, cores())))
    count = f"{physical} core{'s' * (physical > 1)}"
    return f"{name}, {count}" if threads == physical else f"{name}, {threads} threads on {count}"


def versions(on_gpu: bool) -> dict[str, str]:
    found = {"Python": platform.python_version()}
    for package in _PACKAGES:
        for distribution in importlib.metadata.distributions(name=package):
            found.setdefault(package, distribution.version)
    if on_gpu:
        release = re.search(r"release ([\d.]+)", _output("nvcc", "--version"))
        found |= {"driver": _query_gpu("driver_version"), "nvcc": release[1] if release else ""}
    return {name: version for name, version in found.items() if version}

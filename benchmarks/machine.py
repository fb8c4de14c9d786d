"""Describes the hardware and software of a run."""

import importlib.metadata
import os
import platform
import re
import subprocess
from pathlib import Path

_EXTENSIONS = {"avx512f": "AVX-512", "avx2": "AVX2", "asimd": "NEON"}


def gpu() -> str:
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    query = ["--query-gpu=name,driver_version", "--format=csv,noheader"]
    return subprocess.check_output(["nvidia-smi", f"--id={first}", *query], text=True).strip()


def cpu() -> str:
    """Virtual machines give several generations one name, so the family and model are added."""
    info = Path("/proc/cpuinfo").read_text()
    fields = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)", info, re.MULTILINE))
    words = [re.sub(r"\((R|TM)\)", "", fields.get("model name", platform.machine()))]
    words += [f"family {fields['cpu family']} model {fields['model']}"] if "model" in fields else []
    words += [label for flag, label in _EXTENSIONS.items() if flag in info.split()][:1]
    return ", ".join([*words, f"{len(os.sched_getaffinity(0))} threads"])


def versions() -> str:
    names = "tensorflow", "tensorflow-cpu", "keras"
    found = (x for name in names for x in importlib.metadata.distributions(name=name))
    return ", ".join(f"{x.name} {x.version}" for x in found)

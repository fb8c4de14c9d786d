"""Prints what a bug report needs: versions, devices, and a check of each op on each device."""

import argparse
import importlib
import os
import pkgutil
import platform
import sys

import keras
import numpy as np
import tensorflow as tf

import diffops.ops
from diffops._library import BUILD_INFO, BUILT_FOR, ask
from diffops.ops._checks import Check


def _find_checks() -> dict[str, Check]:
    checks: dict[str, Check] = {}
    for op in pkgutil.iter_modules(diffops.ops.__path__):
        if op.ispkg:
            checks |= importlib.import_module(f"diffops.ops.{op.name}.check").CHECKS
    return checks


CHECKS = _find_checks()


def _describe(gpu: tf.config.PhysicalDevice) -> str:
    details = tf.config.experimental.get_device_details(gpu)
    capability = ".".join(map(str, details.get("compute_capability", ["unknown"])))
    return f"{details.get('device_name', gpu.name)} (compute capability {capability})"


def _check(device: str) -> list[bool]:
    passed = []
    for name, check in CHECKS.items():
        # First, so that a crash shows which op it came from.
        print(f"{device} {name}: ", end="", flush=True)
        try:
            check.run(device)
        except Exception as error:
            print(f"FAILED, {type(error).__name__}: {' '.join(str(error).split())}")
            passed.append(False)
        else:
            print("ok")
            passed.append(True)
    return passed


def main() -> int:
    """Returns the exit status: 1 if a check failed."""
    print(f"diffops: {diffops.__version__}")
    print(f"Python: {platform.python_version()}")
    print(f"TensorFlow: {tf.__version__} (diffops was built for {', '.join(BUILT_FOR)})")
    print(f"Keras: {keras.__version__} ({keras.backend.backend()} backend)")
    print(f"NumPy: {np.__version__}")
    print(f"Platform: {platform.platform()}")
    print(f"CPU target: {ask('diffops_cpu_target')}")
    print(f"GPU architectures built: {', '.join(BUILD_INFO['cuda_archs']) or 'none'}", flush=True)
    gpus = tf.config.list_physical_devices("GPU")
    print(f"GPUs seen: {', '.join(map(_describe, gpus)) or 'none'}")
    if gpus and not BUILD_INFO["cuda_archs"]:
        print("The GPUs are not checked, since this build is CPU-only.")
        gpus = []
    devices = ["CPU:0", *(f"GPU:{index}" for index in range(len(gpus)))]
    passed = [result for device in devices for result in _check(device)]
    print(f"{sum(passed)} of {len(passed)} checks passed")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    argparse.ArgumentParser(prog="python -m diffops", description=__doc__).parse_args()
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # The GPU may be in use.
    sys.exit(main())

"""Loads the op library. It does so on import, since a SavedModel needs its ops registered."""

import json
import warnings
from pathlib import Path
from typing import Any

try:
    import tensorflow as tf
except ModuleNotFoundError as error:
    if error.name != "tensorflow":
        raise
    raise ImportError(
        "diffops needs TensorFlow. Install diffops with one of the extras [cuda] (for NVIDIA "
        "GPUs), [cpu] or [tensorflow], or install tensorflow or tensorflow-cpu yourself."
    ) from None

_PACKAGE = Path(__file__).parent


def _read_build_info() -> dict[str, Any]:
    try:
        return json.loads((_PACKAGE / "_build_info.json").read_text())
    except FileNotFoundError:
        raise ImportError(
            f"The diffops in {_PACKAGE} has not been built. Run `pip install .` in its checkout."
        ) from None


def _minor_release(version: str) -> str:
    return ".".join(version.split(".")[:2])


def _load(built_for: str) -> Any:
    # TensorFlow's C++ interface changes with each minor release.
    if _minor_release(tf.__version__) != _minor_release(built_for):
        raise ImportError(
            f"diffops was built for TensorFlow {_minor_release(built_for)}, but {tf.__version__} "
            f"is installed. Install TensorFlow {_minor_release(built_for)}, or rebuild diffops "
            "against yours by running `pip install --no-build-isolation .` in its checkout."
        )
    return tf.load_op_library(str(_PACKAGE / "_diffops.so"))


BUILD_INFO = _read_build_info()
kernels = _load(BUILD_INFO["tensorflow"])

# Asking TensorFlow for its GPUs would start CUDA, so the driver's own file stands in.
if (
    not BUILD_INFO["cuda_archs"]
    and tf.test.is_built_with_cuda()
    and Path("/dev/nvidiactl").exists()
):
    warnings.warn(
        "This build of diffops is CPU-only. To use the GPU, install the CUDA toolkit (nvcc) and "
        "build diffops again.",
        stacklevel=2,
    )

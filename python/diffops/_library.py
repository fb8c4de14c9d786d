"""Loads the op library. It does so on import, since a SavedModel needs its ops registered."""

import ctypes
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
_LIBRARY = str(_PACKAGE / "_diffops.so")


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
    return tf.load_op_library(_LIBRARY)


BUILD_INFO = _read_build_info()
kernels = _load(BUILD_INFO["tensorflow"])
_exports = ctypes.CDLL(_LIBRARY)


def ask(function: str, *arguments: str) -> str:
    """Calls one of the library's C functions, which take and return text."""
    exported = _exports[function]
    exported.restype = ctypes.c_char_p
    return exported(*(x.encode() for x in arguments)).decode()


# Asking TensorFlow for its GPUs would start CUDA, so this looks for the driver's own file.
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

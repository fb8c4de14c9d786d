"""Loads the op library. It does so on import, since a SavedModel needs its ops registered."""

import ctypes
import json
import warnings
from pathlib import Path
from typing import Any

from diffops._releases import SUPPORTED, glue_of, release_of, unsupported

try:
    import tensorflow as tf
except ModuleNotFoundError as error:
    if error.name != "tensorflow":
        raise
    raise ImportError(
        "diffops needs TensorFlow. Install diffops with one of the extras [cuda] (for NVIDIA "
        "GPUs), [cpu] or [tensorflow], or install tensorflow or tensorflow-cpu yourself."
    ) from None

RELEASE = release_of(tf.__version__)
_PACKAGE = Path(__file__).parent
BUILT_FOR = [release for release in SUPPORTED if (_PACKAGE / glue_of(release)).exists()]


def _read_build_info() -> dict[str, Any]:
    try:
        return json.loads((_PACKAGE / "_build_info.json").read_text())
    except FileNotFoundError:
        raise ImportError(
            f"The diffops in {_PACKAGE} has not been built. Run `pip install .` in its checkout."
        ) from None


def _load() -> Any:
    if RELEASE not in SUPPORTED:
        raise ImportError(unsupported(tf.__version__))
    if RELEASE not in BUILT_FOR:
        raise ImportError(
            f"diffops was built for TensorFlow {', '.join(BUILT_FOR)}, but TensorFlow "
            f"{tf.__version__} is installed. Build it again: in its checkout, or with its URL for "
            "the dot, run `python -m pip install --force-reinstall --no-deps --no-cache-dir .`"
        )
    return tf.load_op_library(str(_PACKAGE / glue_of(RELEASE)))


BUILD_INFO = _read_build_info()
kernels = _load()
_exports = ctypes.CDLL(str(_PACKAGE / "libdiffops_kernels.so"))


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
        "This build of diffops is CPU-only. To use the GPU, install diffops again on this machine, "
        "from its source.",
        stacklevel=2,
    )

"""Times GPU kernels through kernel_timer.cc, without TensorFlow."""

import ctypes
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

# In the order of DType in tf_ops/core/base.h.
_DTYPES = ["float32", "float64", "float16", "bfloat16", "int32", "int64", "int8", "uint8"]
GPU_LOCK = threading.Lock()  # Held while anything is timed.


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("bytes", ctypes.c_int64),
        ("dtype", ctypes.c_int64),
        ("rank", ctypes.c_int64),
        ("sizes", ctypes.POINTER(ctypes.c_int64)),
    )


class _Timing(ctypes.Structure):
    _fields_ = (
        ("op", ctypes.c_char_p),
        ("attributes", ctypes.c_char_p),
        ("tensors", ctypes.POINTER(_Tensor)),
        ("inputs", ctypes.c_int64),
        ("outputs", ctypes.c_int64),
        ("deterministic", ctypes.c_int64),
        ("tf32", ctypes.c_int64),
        ("repeats", ctypes.c_int64),
        ("round_calls", ctypes.c_int64),
        ("median_ms", ctypes.c_double),
        ("scratch_bytes", ctypes.c_int64),
    )


@dataclass
class KernelTimer:
    """Runs ops, and keeps the median time of each, the largest scratch and the most memory."""

    library: Path
    repeats: int = 50
    deterministic: bool = False
    tf32: bool = False
    round_calls: int = 10  # The GPU rests between rounds, and its clock falls in a long one.
    milliseconds: list[float] = field(default_factory=list)
    scratch_bytes: int = 0
    peak_bytes: int = 0  # Of one op's inputs, outputs and scratch.

    def run(
        self,
        op: str,
        inputs: Sequence[np.ndarray],
        outputs: Sequence[np.ndarray],
        attributes: str = "",
    ) -> list[np.ndarray]:
        """Returns the results. `outputs` gives only their shapes and types."""
        results = [np.empty(like.shape, like.dtype) for like in outputs]
        given = [np.asarray(x, order="C") for x in inputs]
        with GPU_LOCK:
            milliseconds, scratch = self.launch(op, attributes, given, results)
        self.milliseconds.append(milliseconds)
        self.scratch_bytes = max(self.scratch_bytes, scratch)
        self.peak_bytes = max(self.peak_bytes, scratch + sum(x.nbytes for x in given + results))
        return results

    def launch(
        self, op: str, attributes: str, inputs: list[np.ndarray], outputs: list[np.ndarray]
    ) -> tuple[float, int]:
        """Fills `outputs`, and returns the milliseconds and the bytes of scratch."""
        tensors = (_Tensor * (len(inputs) + len(outputs)))(*map(_describe, inputs + outputs))
        timing = _Timing(op.encode(), attributes.encode(), tensors, len(inputs), len(outputs))
        timing.deterministic, timing.tf32 = self.deterministic, self.tf32
        timing.repeats, timing.round_calls = self.repeats, self.round_calls
        function = ctypes.CDLL(str(self.library)).diffops_time_kernel
        function.restype = ctypes.c_char_p
        if error := function(ctypes.byref(timing)):
            raise RuntimeError(f"{op}: {error.decode()}")
        return timing.median_ms, timing.scratch_bytes


def _describe(array: np.ndarray) -> _Tensor:
    sizes = (ctypes.c_int64 * array.ndim)(*array.shape)
    dtype = _DTYPES.index(array.dtype.name)
    return _Tensor(array.ctypes.data, array.nbytes, dtype, array.ndim, sizes)

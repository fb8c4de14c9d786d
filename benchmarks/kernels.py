"""Times GPU kernels through kernel_timer.cc, without TensorFlow."""

import ctypes
import math
from pathlib import Path
from typing import Any

import numpy as np


class DeviceTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_char_p),
        *((name, ctypes.c_int64) for name in ("argument", "rank")),
        ("sizes", ctypes.c_int64 * 8),
    )

    @property
    def nbytes(self) -> int:
        return math.prod(self.sizes[: self.rank]) * np.dtype(self.dtype.decode()).itemsize


class Timing(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_char_p) for name in ("op", "attributes")),
        *((name, ctypes.c_int64) for name in ("deterministic", "tf32", "input_count")),
        *((name, ctypes.c_int64) for name in ("output_count", "scratch_bytes")),
        ("milliseconds", ctypes.c_double),
        *((name, DeviceTensor * 16) for name in ("inputs", "outputs")),
    )


class KernelTimer:
    """Runs ops and records each one's time. Tensors stay on the GPU until `free`."""

    def __init__(self, library: Path, tf32: bool) -> None:
        self.library, self.tf32, self.deterministic = ctypes.CDLL(str(library)), tf32, False
        self.milliseconds: list[float] = []
        self.peak = 0  # The most bytes of one op's inputs, outputs and scratch.
        self._uploads: dict[int, tuple[np.ndarray, DeviceTensor]] = {}

    def run(self, op: str, /, *arguments: Any, **attributes: Any) -> list[DeviceTensor]:
        """Takes arrays, earlier outputs and lists of them, as the op's schema orders them."""
        text = "".join(f"{name}={_text(value)};" for name, value in attributes.items())
        timing = Timing(f"Diffops>{op}".encode(), text.encode(), self.deterministic, self.tf32)
        for index, argument in enumerate(arguments):
            for x in argument if isinstance(argument, list) else [argument]:
                timing.inputs[timing.input_count] = self._upload(x)
                timing.inputs[timing.input_count].argument = index
                timing.input_count += 1
        self._call("time", ctypes.byref(timing))
        inputs, outputs = timing.inputs[: timing.input_count], timing.outputs[: timing.output_count]
        held = timing.scratch_bytes + sum(x.nbytes for x in inputs + outputs)
        self.peak = max(self.peak, held)
        self.milliseconds.append(timing.milliseconds)
        return outputs

    def download(self, tensor: DeviceTensor | np.ndarray) -> np.ndarray:
        if isinstance(tensor, np.ndarray):
            return tensor
        array = np.empty(tensor.sizes[: tensor.rank], tensor.dtype.decode())
        self._call("download", array.ctypes, ctypes.byref(tensor), ctypes.c_size_t(array.nbytes))
        return array

    def free(self) -> None:
        self._uploads.clear()
        self._call("free_all")

    def _upload(self, x: DeviceTensor | np.ndarray) -> DeviceTensor:
        if isinstance(x, DeviceTensor):
            return x
        if id(x) not in self._uploads:
            tensor = DeviceTensor(None, x.dtype.name.encode(), 0, x.ndim, x.shape)
            dense = np.ascontiguousarray(x)
            self._call("upload", ctypes.byref(tensor), dense.ctypes, ctypes.c_size_t(x.nbytes))
            self._uploads[id(x)] = x, tensor  # Holding the array keeps its id from being reused.
        return self._uploads[id(x)][1]

    def _call(self, name: str, *arguments: Any) -> None:
        function = self.library[f"diffops_{name}"]
        function.restype = ctypes.c_char_p
        if error := function(*arguments):
            raise RuntimeError(error.decode())


def _text(value: Any) -> str:
    """In the syntax of tf_ops/core/attributes.h."""
    items = value if isinstance(value, list) else [value]
    return ",".join(str(int(x) if isinstance(x, bool) else x) for x in items)

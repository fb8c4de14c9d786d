"""Invalid calls, requests that are too large, repeatability, and long runs."""

import ctypes
import gc
import itertools
from functools import partial

import numpy as np
import pytest
import tensorflow as tf

import diffops
from diffops._descriptions import OP_NAMES
from tests import fuzzing, scenes
from tests.cases import CASES, TOO_LARGE, names, results_of
from tests.support import run_python


def test_no_raw_op_crashes_on_invalid_calls(device):
    ran, refused = fuzzing.run(1500)
    assert set(ran) == set(OP_NAMES) and refused.total() > 300


@pytest.mark.parametrize("request_", TOO_LARGE)
def test_terabytes_are_refused_and_the_next_call_works(device, request_):
    with pytest.raises(tf.errors.ResourceExhaustedError, match=r"more than the .* of this device"):
        TOO_LARGE[request_]()
    assert diffops.rasterise(*scenes.rectangles(2, (-1, 1, -1, 1, 1, 0))).numpy().sum() == 4


@pytest.mark.parametrize("name", names(lambda case: case.order and not case.is_layer))
def test_deterministic_gradients_repeat(device, rng, case, determinism):
    # Of several draws the largest, so that many threads add to each element.
    drawn = (case.build(rng, "float32", varies=True) for _ in range(6))
    function, arrays = max(drawn, key=lambda built: sum(x.size for x in built[1]))
    step = tf.function(partial(results_of, case, function), autograph=False)
    tensors = list(map(tf.constant, arrays))
    runs = {
        b"".join(x.numpy().tobytes() for x in step(*tensors))
        for _ in range(100 if device == "gpu" else 5)
    }
    assert len(runs) == 1


@pytest.mark.parametrize("name", names(lambda case: not case.is_layer))
def test_no_tensor_waits_for_the_garbage_collector(rng, case):
    """It would hold the device's memory for an unknown time."""
    function, arrays = case.build(rng, "float32")
    results_of(case, function, *map(tf.constant, arrays))
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        results_of(case, function, *map(tf.constant, arrays))
        gc.collect()
        assert not any(type(x).__name__ == "EagerTensor" for x in gc.garbage)
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


def memory_in_use(device):
    """Of the process, and on the GPU of TensorFlow's allocator."""
    ctypes.CDLL(None).malloc_trim(0)  # Or what one rare large draw has freed would count.
    with open("/proc/self/statm") as file:
        resident = int(file.read().split()[1]) * 4096
    on_gpu = tf.config.experimental.get_memory_info("GPU:0")["current"] if device == "gpu" else 0
    return resident, on_gpu


def print_growth(device, steps):
    """Each step draws new sizes, runs one case forward and backward, and drops the results.

    Options stay fixed, since TensorFlow keeps a kernel for each set of attributes that it meets.
    """
    rng, cases = np.random.default_rng(0), names(lambda case: case.order and not case.is_layer)
    marks = []
    with tf.device(device):
        for step, name in zip(range(steps + 1), itertools.cycle(cases), strict=False):
            if step in (steps // 4, steps):
                marks.append(memory_in_use(device))
            function, arrays = CASES[name].build(rng, "float32", varies="sizes")
            results_of(CASES[name], function, *map(tf.constant, arrays))
    print(*np.subtract(marks[1], marks[0]))


@pytest.mark.slow
def test_ten_thousand_steps_of_changing_shapes_do_not_grow_memory(device):
    code = f"from {__name__} import print_growth; print_growth({device!r}, 10_000)"
    # oneDNN's allocator keeps as much as the largest draw has needed.
    resident, on_gpu = map(int, run_python("-c", code, TF_ENABLE_ONEDNN_OPTS="0").stdout.split())
    # A leak of one small tensor in each call would be over 7,500 times 256 bytes on the GPU.
    assert resident < (24 if device == "gpu" else 8) * 2**20 and on_gpu < 2**20

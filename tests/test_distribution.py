"""Training on several devices and workers, with the example's model of every layer."""

import os
import re

import numpy as np
import pytest
import tensorflow as tf

import diffops
from examples import train_on_two_workers as example
from tests.support import TOLERANCES, assert_all_close, run_python
from tests.test_examples import figure, run_example

pytestmark = pytest.mark.slow
CLOSE = TOLERANCES["float32"]


def fit(strategy):
    batches = [example.batch_at(step) for step in range(example.STEPS)]
    with strategy.scope():
        model = example.make_model()
        model.compile(example.make_optimizer(), "mse")
    x, y = map(np.concatenate, zip(*batches, strict=True))
    model.fit(x, y, batch_size=example.BATCH, shuffle=False, verbose=0)
    return model


def check_mirrored_fit(device):
    """Needs a process of its own, since devices can only be split before their first use."""
    kind = device.upper()
    half = tf.config.LogicalDeviceConfiguration(memory_limit=512 if kind == "GPU" else None)
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices(kind)[0], [half] * 2)
    tf.config.experimental.enable_tensor_float_32_execution(False)
    # NCCL does not work between logical GPUs.
    strategy = tf.distribute.MirroredStrategy(
        [f"{kind}:0", f"{kind}:1"], tf.distribute.ReductionToOneDevice()
    )
    mirrored, alone = fit(strategy), fit(tf.distribute.get_strategy())
    for replica in range(2):
        copies = [weight.value.values[replica] for weight in mirrored.weights]
        assert all(copy.device.endswith(f"{kind}:{replica}") for copy in copies)
        assert_all_close([copy.numpy() for copy in copies], alone.get_weights(), CLOSE)
    starts = example.make_model().trainable_weights
    for start, end in zip(starts, alone.trainable_weights, strict=True):
        assert np.abs(end - start).max() > 10 * CLOSE


def assert_workers_are_gone(result, count):
    pids = re.findall(r"at 127\.0\.0\.1:\d+, pid (\d+)", result.stdout)
    assert len(pids) == count
    assert not any(os.path.exists(f"/proc/{pid}") for pid in pids)


def test_the_model_has_every_layer():
    kinds = {type(layer) for layer in example.make_model().layers}
    assert kinds >= {getattr(diffops.layers, name) for name in diffops.layers.__all__}


def test_fit_on_two_logical_devices_matches_one(device):
    script = f"from {__name__} import *; check_mirrored_fit({device!r}); print('matched')"
    hidden = {"CUDA_VISIBLE_DEVICES": "-1"} if device == "cpu" else {}
    assert "matched" in run_python("-c", script, **hidden).stdout


def test_two_workers_resume_after_a_kill_and_match_one_device(device, tmp_path):
    result = run_example("train_on_two_workers.py", device, tmp_path)
    assert "Killed worker 1 after step 6 of 12" in result.stdout
    assert figure(result, "Worker 0 resumed") == figure(result, "Worker 1 resumed") == 4
    assert figure(result, "Training moved") > 10 * CLOSE
    assert figure(result, "Largest difference") < CLOSE
    assert_workers_are_gone(result, 4)


def test_the_example_ends_its_workers_when_time_runs_out(tmp_path):
    result = run_example("train_on_two_workers.py", "cpu", tmp_path, "--timeout=0", check=False)
    assert result.returncode == 1 and "took over 0 seconds" in result.stderr
    assert_workers_are_gone(result, 2)

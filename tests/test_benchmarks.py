"""The benchmark's own logic. Nothing here depends on how fast anything is."""

import os
import time
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf

from benchmarks import __main__ as driver
from benchmarks import networks, tables, wall_time, workers
from benchmarks.case import Dice
from benchmarks.cases import OPS
from benchmarks.kernels import KernelTimer
from diffops._descriptions import OP_NAMES
from diffops._library import kernels
from tests.support import ROOT, assert_all_close, assert_close, run_python

_FUNCTIONS = {name.replace("_", ""): function for name, function in vars(kernels).items()}


class EagerTimer(KernelTimer):
    """Runs each op through TensorFlow in place of the GPU's timer."""

    def __init__(self):
        pass

    def run(self, op, *arguments, **attributes):
        assert f"Diffops>{op}" in OP_NAMES
        results = _FUNCTIONS[f"diffops{op.lower()}"](*arguments, **attributes)
        return [x.numpy() for x in tf.nest.flatten(results)]


@pytest.fixture(autouse=True)
def small_and_on_the_cpu(monkeypatch):
    monkeypatch.setattr(Dice, "elements_range", (1e5, 1e5))
    with tf.device("/cpu:0"):
        yield


def drawn(name):
    return OPS[name.split("/")[0]].draw(name, on_gpu=False)


@pytest.mark.parametrize("op", OPS)
def test_every_kind_of_random_shape_matches_its_reference(op):
    for index in range(4 + len(OPS[op].traits)):
        case = drawn(f"{op}/{index}")
        results, tensors = case.run_kernels(EagerTimer()), wall_time.upload(case)
        public = [x.numpy() for x in wall_time.passes(case, tensors, case.call, False)[-1]()]
        assert_all_close(results, public, 1e-4)
        for xla in [False, True][: OPS[op].has_stock * (1 + (index == 0))]:
            [stock] = wall_time.passes(case, tensors, case.stock(xla), xla)[0]()
            assert_close(stock.numpy(), results[0], 1 / 127 if op == "int8" else 1e-4)
        if "one point" not in case.description:  # There some gradients are zero but for rounding.
            case.check(results)


def test_random_shapes_repeat_and_have_their_traits():
    np.testing.assert_array_equal(drawn("dcnv4/00").inputs[1], drawn("dcnv4/00").inputs[1])
    assert drawn("rasterise/01").grad.shape[-1] % 2 and len(drawn("rasterise/02").grad) == 1
    assert len(set(drawn("rasterise/04").grad.shape[1:3])) == 2
    scene = drawn("rasterise/05")
    assert np.isfinite(scene.call(np.nan * scene.inputs[0], *scene.inputs[1:])).all()
    for name in "attention/05", "dcnv4/05":
        case = drawn(name)
        to_value = case.run_kernels(EagerTimer())[1][0]
        touched = np.abs(to_value).reshape(-1, case.grad.shape[-1]).any(-1).sum()
        assert 0 < touched <= 16  # Four pixels on each level.


def test_a_check_refuses_a_wrong_kernel_gradient():
    case = drawn("conv1d/04")
    output, to_inputs, to_kernel, to_bias = case.run_kernels(EagerTimer())
    with pytest.raises(AssertionError, match="kernel has a relative error"):
        case.check([output, to_inputs, to_kernel[::-1], to_bias])


def test_a_slow_step_is_cut_short_and_a_quick_one_is_queued(monkeypatch):
    calls = []
    monkeypatch.setattr(wall_time, "perf_counter", lambda: sum(calls))
    steps = {"slow": [lambda: calls.append(4)], "quick": [lambda: calls.append(2**-10)]}
    assert wall_time.milliseconds(mock.Mock(), steps) == {"slow": [4000], "quick": [1000 * 2**-10]}
    assert calls.count(4) == 2 and calls.count(2**-10) > 100


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
class TestWorkers:
    def test_a_failure_costs_only_its_own_figure(self):
        measures = {
            "ZeroDivisionError": lambda _: 1 / 0,
            "ended with 3": lambda _: os._exit(3),
            "over 2 s": lambda _: time.sleep(60),
            "fine": lambda _: {"ours": "fine"},
        }
        jobs = [workers.Job(name, "ours", measure) for name, measure in measures.items()]
        found = {job.row: figures["ours"] for job, figures in workers.run(jobs, 3, 2)}
        assert list(found) == list(measures) and all(name in found[name] for name in found)

    def test_a_series_shares_a_process_and_ends_with_it(self):
        measures = [lambda _: {"ours": os.getpid()}] * 2 + [lambda _: os._exit(3)] * 2
        jobs = [workers.Job("row", "ours", measure, "series") for measure in measures]
        first, second, *rest = (figures["ours"] for _, figures in workers.run(jobs, 2, 60))
        assert first == second != os.getpid() and rest == ["It ended with 3."] * 2

    def test_nothing_else_runs_while_a_job_is_timed(self, tmp_path):
        def measure(machine):
            for step in "prepare", "time":
                for end in "()":
                    with Path(tmp_path / "log").open("a") as log:
                        log.write(end if step == "time" else ".")
                    time.sleep(0.02)
                machine.take()
            return {}

        list(workers.run([workers.Job("row", "ours", measure)] * 3, 3, 60))
        assert (tmp_path / "log").read_text() == "......()()()"


def test_stock_is_the_faster_of_xla_and_no_xla_and_losses_are_bold():
    row = {"work": "A", "diffops": [2, 4], "stock": [1, 400], "stock, XLA": [3, 8]}
    failed = {**row, "stock, XLA": "It took over 1 s."}
    lines = tables.markdown("table", {"sensor": row, "wide": failed}).splitlines()
    assert lines[2] == "| `sensor` | A | 2.00 / 4.00 | 1.00 / 8.00 | **0.50** / 2.00 |"
    assert "| 1.00 / 400\N{DAGGER} |" in lines[3]


def test_a_quoted_peer_names_its_card():
    rows = {"fitting": {"kernels": [1, 2]}, "sensor": {"kernels": [1, 2], "peer": [3, 4]}}
    quoted, rerun = tables.markdown("table", rows).splitlines()[2:]
    assert "DRTK (H200) |" in quoted and "| 3.00 / 4.00 cuDNN | 3.00 / 2.00 |" in rerun


def test_the_page_shows_every_default_row():
    page = (ROOT / "docs/benchmarks.md").read_text()
    rows = {name for op in OPS.values() for on_gpu in (False, True) for name in op.page(on_gpu)}
    assert [name for name in rows if f"| `{name}` |" not in page] == []


@pytest.mark.slow
def test_the_command_times_checks_and_prints():
    suites = ["--suite=table", "--suite=calls"]
    printed = run_python("-m", "benchmarks", "decoder", "int8", *suites).stdout
    assert (
        "| `decoder` | 1 \N{MULTIPLICATION SIGN} 900 queries" in printed and "| `int8` |" in printed
    )


@pytest.mark.parametrize("arguments", [["nothing*"], ["--jobs", "0"]])
def test_bad_arguments_are_named(arguments, capsys):
    with pytest.raises(SystemExit):
        driver.main(arguments)
    assert arguments[-1] in capsys.readouterr().err.splitlines()[-1]


def test_the_kernels_need_no_tensorflow():
    script = """
import sys
sys.modules["tensorflow"] = sys.modules["keras"] = None
from benchmarks.__main__ import main
main(["--kernels-only", "--list", "*"])
"""
    assert {"fitting", "ffn-bf16-transposed"} <= set(run_python("-c", script).stdout.split())


@pytest.mark.parametrize(
    "build",
    [
        lambda ours: networks.encoder(ours, 1, [(4, 5), (2, 3)], depth=1),
        lambda ours: networks.convolutions(ours, 6),
    ],
    ids=["encoder", "convolutions"],
)
def test_both_forms_of_a_network_train_alike(build):
    losses = []
    for ours in True, False:
        keras.utils.set_random_seed(0)
        step = networks.training_step(build(ours), ours, xla=False)
        losses.append([float(step()) for _ in range(3)])
        graph = tf.function(step, autograph=False).get_concrete_function().graph.as_graph_def()
        assert (
            "Diffops>" in {node.op[:8] for f in graph.library.function for node in f.node_def}
        ) == ours
    np.testing.assert_allclose(*losses, rtol=1e-3)
    assert losses[0][-1] < losses[0][0]

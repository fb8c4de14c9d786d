"""The benchmark's own logic. Nothing here depends on how fast anything is."""

import json
import platform
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from benchmarks import __main__ as driver
from benchmarks import (
    cliffs,
    inner_product,
    jobs,
    machine,
    networks,
    random_shapes,
    targets,
    wall_time,
)
from benchmarks.kernels import KernelTimer
from benchmarks.paired import in_turns
from benchmarks.report import pages
from benchmarks.results import FOLDER, Results, read_folder
from benchmarks.suites import shapes, table
from benchmarks.worker import Worker
from diffops._library import kernels
from tests.support import ROOT, run_python

PARSERS = {
    "string": str,
    "int": int,
    "float": float,
    "bool": lambda text: bool(int(text)),
    "list(int)": lambda text: [int(item) for item in text.split(",") if item],
}


class EagerTimer(KernelTimer):
    """Runs each op through TensorFlow in place of the GPU's timer, and says that it took 1 ms."""

    def __init__(self, library=Path(), **fields):
        super().__init__(library, **fields)

    def launch(self, op, attributes, inputs, outputs):
        definition = op_def_registry.get(op)
        given = dict(item.split("=") for item in attributes.split(";") if item)
        counts = {argument.number_attr for argument in definition.input_arg}
        options = {
            attribute.name: PARSERS[attribute.type](given[attribute.name])
            for attribute in definition.attr
            if attribute.name in given and attribute.name not in counts
        }
        if op == "Diffops>QuantizedInnerProduct":
            options["output_dtype"] = outputs[0].dtype
        rest, listed = list(map(tf.constant, inputs)), len(inputs) - len(definition.input_arg) + 1
        arguments = [
            [rest.pop(0) for _ in range(int(given.get(argument.number_attr, listed)))]
            if argument.number_attr
            else rest.pop(0)
            for argument in definition.input_arg
        ]
        name = op.replace(">", "").lower()
        [function] = [f for key, f in vars(kernels).items() if key.replace("_", "") == name]
        results = tf.nest.flatten(function(*arguments, **options))
        for output, result in zip(outputs, results, strict=True):
            assert (output.shape, output.dtype) == (result.shape, result.numpy().dtype)
            output[...] = result
        return 1.0, 0


@pytest.fixture(autouse=True)
def on_cpu_without_tf32():
    with tf.device("/cpu:0"):
        yield
    tf.config.experimental.enable_tensor_float_32_execution(False)


@pytest.fixture
def small_shapes(monkeypatch):
    class SmallDice(random_shapes.Dice):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.elements = 10_000

    monkeypatch.setattr(random_shapes, "Dice", SmallDice)


def results_of(start="1", device="gpu", **sections):
    run = {"date": "2000-01-01", "cpu": "A CPU", "versions": {"Python": "3"}}
    rows = {
        section: {name: {"run": start, **row} for name, row in found.items()}
        for section, found in sections.items()
    }
    return Results(device, targets.CARD if device == "gpu" else "A CPU", {start: run}, rows)


def timed(*times, contender="diffops"):
    return {"ms": {contender: list(times)}}


def line_of(text, name):
    return next(line for line in text.splitlines() if line.startswith(f"| `{name}`"))


@pytest.mark.parametrize("op", random_shapes.OPS)
def test_every_kind_of_random_shape_matches_its_model(op, small_shapes):
    traits = random_shapes.OPS[op][1]
    for index in {trait: index for index, trait in enumerate(traits)}.values():
        case, words = random_shapes.draw(f"{op}/{index:02}", on_gpu=False)
        times, results = case.time_kernels(EagerTimer())
        assert len(times) == (1 if op == "int8" else 2) and min(case.work()) > 0
        public = wall_time.Uploaded(case).passes(case.call, None)[-1]()
        for ours, theirs in zip(results, public, strict=True):
            scale = np.abs(theirs).max()
            np.testing.assert_allclose(ours, theirs, atol=1e-4 * scale, err_msg=words)
        if op in shapes.WITH_PEERS:
            peer, _ = next(iter(case.tensorflow_peers().values()))
            expected = peer(*map(tf.constant, case.inputs))
            np.testing.assert_allclose(results[0], expected, atol=1 if op == "int8" else 1e-3)
        if "one point" not in words:  # There some gradients are zero but for rounding.
            case.check(results)


def test_random_shapes_repeat_and_have_their_traits(small_shapes):
    def drawn(name):
        return random_shapes.draw(name, on_gpu=False)[0]

    np.testing.assert_array_equal(drawn("dcnv4/00").inputs[1], drawn("dcnv4/00").inputs[1])
    assert drawn("rasterise/01").grad.shape[-1] % 2 and len(drawn("rasterise/02").grad) == 1
    assert len(set(drawn("rasterise/04").size)) == 2
    scene = drawn("rasterise/05")
    assert (scene.call(np.nan * scene.inputs[0], *scene.inputs[1:]).numpy() ** 2 >= 0).all()
    for name in "attention/05", "dcnv4/05":
        case = drawn(name)
        to_value = case.run_kernels(EagerTimer())[1][0]
        touched = np.abs(to_value).reshape(-1, case.grad.shape[-1]).any(-1).sum()
        assert 0 < touched <= 16  # Four pixels on each level.


def test_a_check_refuses_a_wrong_kernel_gradient(small_shapes):
    case, _ = random_shapes.draw("conv1d/04", on_gpu=False)
    output, to_inputs, to_kernel, to_bias = case.run_kernels(EagerTimer())
    with pytest.raises(AssertionError, match="kernel has a relative error"):
        case.check([output, to_inputs, to_kernel[::-1], to_bias])


@pytest.mark.parametrize("op", random_shapes.OPS)
def test_repeating_a_case_repeats_its_output(op, small_shapes):
    case, _ = random_shapes.draw(f"{op}/03", on_gpu=False)
    once, thrice = (x.run_kernels(EagerTimer())[0] for x in (case, case.repeated(3)))
    np.testing.assert_allclose(thrice, np.concatenate([once] * 3), atol=1e-4)


def test_cliffs_are_the_slow_shapes_and_not_the_small_or_the_large(rng):
    work = 10 ** rng.uniform(3, 8, (20, 2))
    times = (0.01 + work @ [1e-6, 1e-7]) * rng.uniform(0.8, 1.25, 20)
    times[[3, 7, 11]] *= 6
    rows = {
        f"op/{index:02}": {**timed(time), "work": list(work[index]), "floor": [0.01]}
        for index, time in enumerate(times)
    }
    rows["op/00"]["ms"]["peer"] = [times[0] / 4]
    rows["op/01"]["ms"]["peer"] = [times[1] / 2]
    found = {name for name, verdict in cliffs.judge(rows).items() if verdict.worst > cliffs.LIMIT}
    assert found == {"op/00", "op/03", "op/07", "op/11"}


def test_a_slow_step_is_cut_short_and_a_quick_one_is_queued(monkeypatch):
    calls = []
    monkeypatch.setattr(wall_time, "perf_counter", lambda: sum(calls))
    steps = {"slow": [lambda: calls.append(4)], "quick": [lambda: calls.append(2**-10)]}
    assert wall_time.milliseconds(steps, False) == {"slow": [4000], "quick": [1000 * 2**-10]}
    assert calls.count(4) == 2 and calls.count(2**-10) > 100


def test_a_ratio_survives_a_drifting_host_and_a_disturbed_round():
    one = iter([[10, 30], [20, 60], [40, 120]])
    two = iter([[50, 150], [10, 20], [20, 40]])
    times = in_turns({"1": one.__next__, "2": two.__next__}, 3)
    assert times == {"1": [20, 60], "2": [10, pytest.approx(20)]}


def test_a_failing_row_is_stored_and_the_others_run(tmp_path):
    def look_at_the_file():
        assert "error" in read_folder(tmp_path)[0].sections["wall"]["bad"]
        return timed(1.0)

    bad = jobs.Job("wall", "bad", lambda: 1 / 0, uses_tensorflow=False)
    assert jobs.run([jobs.Job("wall", "good", look_at_the_file), bad], results_of(), tmp_path) == [
        bad
    ]
    [stored] = read_folder(tmp_path)
    assert list(stored.timed("wall")) == ["good"] and "ZeroDivisionError" in pages.failures(stored)


def test_a_stored_error_names_no_folder(tmp_path):
    jobs.run([jobs.Job("wall", "bad", (tmp_path / "missing").read_text)], results_of(), tmp_path)
    assert read_folder(tmp_path)[0].sections["wall"]["bad"]["error"].endswith(": 'missing'")


def test_merging_keeps_the_later_row_in_either_order(tmp_path):
    results_of("2", kernels={"a": timed(2.0)}).save(tmp_path)
    results_of("1", kernels={"a": timed(1.0), "b": timed(1.0)}).save(tmp_path)
    [stored] = read_folder(tmp_path)
    assert [stored.times("kernels", name) for name in "ab"] == [[2], [1]]
    results_of("3", kernels={"b": timed(3.0)}).save(tmp_path)
    assert list(read_folder(tmp_path)[0].runs) == ["2", "3"]


def test_generations_that_share_a_name_are_told_apart():
    info = "cpu family\t: 6\nmodel\t\t: {}\nmodel name\t: Xeon(R)\nflags\t\t: avx2 avx512f\n"
    assert machine.processor(info.format(143) * 2) == "Xeon, family 6 model 143, AVX-512"
    assert machine.processor(info.format(106)) == "Xeon, family 6 model 106, AVX-512"
    assert machine.processor("Features\t: fp asimd\n") == f"{platform.machine()}, NEON"


def test_every_target_has_a_row_and_a_line():
    assert {*targets.GPU, *targets.CPU} <= set(table.CASES)
    text = "\n".join(pages.suite_tables(results_of())["table"].values())
    assert all("not timed" in line_of(text, name) for name in targets.GPU)


def test_only_a_peer_from_the_same_run_has_no_dagger():
    ours = {name: timed(1.0, 2.0) for name in ("sensor", "sensor-first", "genome", "wavenet")}
    results = results_of("2", kernels=ours, torch={"sensor": timed(7.0, 8.0, contender="peer")})
    results.merge(results_of("1", torch={"genome": timed(5.0, 1.5, contender="peer")}))
    text = pages.suite_tables(results)["table"]["conv1d"]
    for name in "sensor", "sensor-first":
        assert "| 7.00 / 8.00 cuDNN | Under 7.00 / 8.00: met |" in line_of(text, name)
    assert "| 5.00 / 1.50† cuDNN | Under 5.00 / 1.50: **missed** |" in line_of(text, "genome")
    assert "† cuDNN" in line_of(text, "wavenet")


def test_the_other_suites_are_judged_by_their_limits():
    results = results_of(
        device="cpu",
        wall={"encoder": {"ms": {"diffops": [1, 2], "plain ops": [25, 30]}}},
        small={"small/int8": {"ms": {"diffops": [0.05], "tf.matmul": [0.02]}}},
        cores={"int8": {"ms": {"1": [18], "2": [10], "16": [2]}}},
        sizes={"dcnv4": {"ms": {"x1": [1, 2], "x10": [11, 26]}, "mib": {"x1": 5, "x10": 50}}},
    )
    tables = pages.suite_tables(results)
    assert "| 10 / 10: met | 20 / 30: **missed** |" in line_of(
        tables["table"]["Workloads"], "encoder"
    )
    assert line_of(tables["calls"]["Calls"], "int8").endswith("| 2.50: **missed** |")
    growth = tables["scaling"]["Scaling"]
    assert line_of(growth, "int8").endswith("| 1.80: met | 9.00 |")
    assert line_of(growth, "dcnv4").endswith("| 11.0 / 13.0: **missed** | 5 | 10.0: met |")


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    (tmp_path / "docs").mkdir()
    shutil.copy(ROOT / "docs/benchmarks.md", tmp_path / "docs")
    (tmp_path / "README.md").write_text("Before\n<!-- headline -->\nOld\n<!-- /headline -->\nAfter")
    monkeypatch.setattr(driver, "ROOT", tmp_path)
    return tmp_path


def test_one_command_times_stores_and_renders(checkout, monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.setattr(driver, "KernelTimer", EagerTimer)
    monkeypatch.setitem(
        table.CASES, "ffn-bf16", lambda _: inner_product.Floats((9, 16, 8), "-bf16")
    )
    monkeypatch.setattr(table, "_EXPECTED", {})
    stored = ["--results", str(checkout / "results")]
    assert (
        driver.main(["--kernels-only", "ffn-bf1?", "--timer", __file__, "--render", *stored]) == 0
    )
    [path] = (checkout / "results").iterdir()
    [run] = json.loads(path.read_text())["runs"].values()
    assert run["versions"]["numpy"] == np.__version__ and run["cpu"] and run["method"]["table"]
    files = [checkout / name for name in ("README.md", "docs/benchmarks.md", "docs/speed.svg")]
    readme, page, chart = before = [file.read_text() for file in files]
    assert "| 1.00 / 4.00 |" in readme and "Old" not in readme and readme.endswith("After")
    assert "| `ffn-bf16` | 1.00 / 4.00 |" in page
    assert "ffn-bf16†" in set(ElementTree.fromstring(chart).itertext())
    other = ["--results", str(checkout / "other"), "--merge", str(checkout / "results")]
    assert driver.main(["--render-only", *other]) == 0
    assert [file.read_text() for file in files] == before


def test_the_docs_show_the_stored_figures(checkout):
    pytest.importorskip("matplotlib")
    shutil.copy(ROOT / "README.md", checkout)
    pages.write(read_folder(FOLDER), checkout)
    for name in "README.md", "docs/benchmarks.md":
        assert (checkout / name).read_text() == (ROOT / name).read_text(), "Run --render-only."


@pytest.mark.parametrize(
    "arguments",
    [["nothing*"], ["--merge", "no-folder"], ["--kernels-only", "--timer", "no-library.so"]],
)
def test_bad_arguments_are_named(arguments, capsys):
    with pytest.raises(SystemExit):
        driver.main(arguments)
    assert arguments[-1] in capsys.readouterr().err.splitlines()[-1]


def test_the_kernels_need_no_tensorflow():
    script = """
import sys
sys.modules["tensorflow"] = sys.modules["keras"] = sys.modules["matplotlib"] = None
from benchmarks.__main__ import main
main(["--kernels-only", "--suite", "all", "--list"])
"""
    assert {"fitting", "conv1d/19", "large/conv1d"} <= set(run_python("-c", script).stdout.split())


def test_a_worker_survives_errors_and_crashes():
    script = (
        "from benchmarks.worker import serve; serve(lambda x: {'x': 1 / int(x) if x else exit(3)})"
    )
    worker = Worker([sys.executable, "-c", script], {})
    for question, message in ("0", "ZeroDivisionError"), ("", "status 3"):
        with pytest.raises(RuntimeError, match=message):
            worker.ask(question)
        assert worker.ask("4") == {"x": 0.25}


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
        step = networks.training_step(build(ours), ours, jit_compile=False)
        losses.append([float(step()) for _ in range(3)])
        graph = tf.function(step, autograph=False).get_concrete_function().graph.as_graph_def()
        assert (
            "Diffops>" in {node.op[:8] for f in graph.library.function for node in f.node_def}
        ) == ours
    np.testing.assert_allclose(*losses, rtol=1e-3)
    assert losses[0][-1] < losses[0][0]

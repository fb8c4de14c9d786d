"""The tables of the suite `calls`."""

from benchmarks import targets
from benchmarks.markdown import number, paragraphs, passes, ratios, table, verdict
from benchmarks.results import Results
from benchmarks.suites.calls import OPS


def _small(results: Results) -> str:
    rows = []
    for op in OPS:
        ours, theirs = (
            results.times("small", f"small/{op}", of) for of in ("diffops", "tf.matmul")
        )
        for ratio in ratios(ours, theirs):
            judged = verdict(f"{ratio:.2f}", [ratio <= targets.SMALL_CALL])
            rows.append([f"`{op}`", number(1000 * ours[0]), number(1000 * theirs[0]), judged])
    header = ["Microseconds", "`tf.matmul`", f"Ratio, at most {targets.SMALL_CALL}"]
    return table(["Small eager call", *header], rows)


def _floor(results: Results) -> str:
    plain, xla = (results.times("floor", "floor", of) for of in ("tf.function", "XLA"))
    if not plain:
        return ""
    return (
        f"An 8 x 8 `tf.matmul` takes {passes(plain)} ms through `tf.function` on this machine, and "
        f"{passes(xla)} with XLA. That cost hides the kernels of a shorter call."
    )


def _large(results: Results) -> str:
    on_gpu, rows = results.device == "gpu", []
    for op in OPS:
        row = f"large/{op}"
        base = results.times("large-kernels", row) or results.times("large-wall", row, "eager")
        cells = []
        for mode in "tf.function", "XLA":
            wall = results.times("large-wall", row, mode)
            slower = ratios(wall, base)
            judged = verdict(passes(slower, places=2), [x <= targets.LARGE_CALL for x in slower])
            cells += [passes(wall), judged]
        if base or any(cells):
            rows.append([f"`{op}`", passes(base), *cells])
    limit = f"Ratio, at most {targets.LARGE_CALL}"
    header = ["Kernels" if on_gpu else "Eager", "`tf.function`", limit, "XLA", limit]
    return table(["Large call", *header], rows)


def _import(results: Results) -> str:
    return "".join(
        verdict(
            f"`import diffops` adds {time:.0f} ms to TensorFlow and Keras, "
            f"where the limit is {targets.IMPORT_MS}",
            [time <= targets.IMPORT_MS],
        )
        + "."
        for time in results.times("import", "import")
    )


def tables(results: Results) -> str:
    return paragraphs(_small(results), _floor(results), _large(results), _import(results))

"""Writes stored figures into docs/benchmarks.md, docs/speed.svg and the README."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

from benchmarks import targets
from benchmarks.markdown import paragraphs, table
from benchmarks.report import calls, headline, scaling, shapes, training, workloads
from benchmarks.results import Results


def _provenance(results: Results) -> str:
    runs = list(results.runs.values())
    if not runs:
        return ""
    sources = [*runs, *results.timed("torch").values()]
    versions = dict.fromkeys(f"{key} {x}" for one in sources for key, x in one["versions"].items())
    dates, hosts = (" and ".join(sorted({run[key] for run in runs})) for key in ("date", "cpu"))
    text = f"Measured on {dates}, with {', '.join(versions)}."
    if results.device == "gpu":
        text += f" The host: {hosts}."
        if results.hardware != targets.CARD:
            text += f" The targets, and peers not timed here, are for an {targets.CARD}."
    return textwrap.fill(text, 100)


def suite_tables(results: Results) -> dict[str, dict[str, str]]:
    """For each suite, its tables by their titles."""
    return {
        "table": (workloads.gpu if results.device == "gpu" else workloads.cpu)(results),
        "shapes": {"Random shapes": shapes.tables(results)},
        "calls": {"Calls": calls.tables(results)},
        "scaling": {"Scaling": scaling.tables(results)},
        "training": {"Training": training.tables(results)},
    }


def failures(results: Results) -> str:
    rows = [
        [f"`{name}`", section, row["error"]]
        for section, rows in results.sections.items()
        for name, row in rows.items()
        if "error" in row
    ]
    return table(["Failed row", "Part", "Error"], rows)


def _chapter(results: Results, picture: str = "") -> str:
    blocks = [f"## {results.device.upper()}: {results.hardware}", _provenance(results), picture]
    for tables in [*suite_tables(results).values(), {"Failures": failures(results)}]:
        blocks += [f"### {title}\n\n{text}" for title, text in tables.items() if text]
    return paragraphs(*blocks)


def replace_block(path: Path, name: str, text: str) -> bool:
    """Replaces what is between `<!-- name -->` and `<!-- /name -->`, if the file has both."""
    before, opening, rest = path.read_text(encoding="utf-8").partition(f"<!-- {name} -->")
    _, closing, after = rest.partition(f"<!-- /{name} -->")
    if closing:
        path.write_text(f"{before}{opening}\n\n{text}\n\n{closing}{after}", encoding="utf-8")
    return bool(closing)


def write(stored: Sequence[Results], root: Path) -> None:
    """The chart and the README take the targets' card, or else the first GPU."""
    cpus = [results for results in stored if results.device == "cpu"]
    gpus = [results for results in stored if results.device == "gpu"]
    first, *others = sorted(gpus, key=lambda x: x.hardware != targets.CARD) or [
        Results("gpu", targets.CARD)
    ]
    timed = bool(first.timed("kernels"))
    picture = "![Speed-up over the peer on each row](speed.svg)" * timed
    page = root / "docs/benchmarks.md"
    text = paragraphs(_chapter(first, picture), *map(_chapter, others + cpus))
    if not replace_block(page, "figures", text):
        raise ValueError(f"{page} must have <!-- figures --> and <!-- /figures -->.")
    if timed:
        from benchmarks.report import chart  # Only this needs Matplotlib.

        replace_block(root / "README.md", "headline", headline.text(first, cpus))
        chart.draw(first, root / "docs/speed.svg")

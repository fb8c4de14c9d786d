"""The tables of the suite `scaling`."""

from benchmarks import targets
from benchmarks.markdown import paragraphs, passes, ratios, table, verdict
from benchmarks.results import Results


def _cores(results: Results) -> str:
    timed = results.timed("cores")
    counts = sorted({int(count) for row in timed.values() for count in row["ms"]} - {1})
    rows = []
    for name, row in timed.items():
        cells = [f"`{name}`", passes(row["ms"]["1"])]
        for count in counts:
            faster = ratios(row["ms"]["1"], row["ms"].get(str(count), []))
            met = [x >= targets.TWO_CORES for x in faster if count == 2]
            cells.append(verdict(passes(faster, places=2), met))
        rows.append(cells)
    header = [f"Speed-up on {n}" + f", at least {targets.TWO_CORES}" * (n == 2) for n in counts]
    return table(["Op", "One core", *header], rows)


def _sizes(results: Results) -> str:
    def judged(growth: list[float]) -> str:
        return verdict(passes(growth, places=1), [x <= targets.TENFOLD for x in growth])

    rows = [
        [
            f"`{name}`",
            passes(row["ms"]["x1"]),
            judged(ratios(row["ms"]["x10"], row["ms"]["x1"])),
            f"{row['mib']['x1']:,.0f}",
            judged([row["mib"]["x10"] / row["mib"]["x1"]]),
        ]
        for name, row in results.timed("sizes").items()
    ]
    growth = f"Tenfold, at most {targets.TENFOLD}"
    return table(["Op", "Time", growth, "Peak MiB", growth], rows)


def tables(results: Results) -> str:
    return paragraphs(_cores(results), _sizes(results))

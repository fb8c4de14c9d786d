"""The table of the suite `training`."""

from benchmarks.markdown import passes, ratios, table
from benchmarks.results import Results


def tables(results: Results) -> str:
    rows = []
    for name, row in sorted(results.timed("training").items()):
        ours, stock = row["ms"]["diffops"], row["ms"]["stock"]
        faster = passes(ratios(stock, ours), places=2)
        rows.append([f"`{name}`", row["shape"], passes(ours), passes(stock), faster])
    return table(["Step", "Input", "diffops", "Stock layers", "Speed-up"], rows)

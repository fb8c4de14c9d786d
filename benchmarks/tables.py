"""Prints each suite's figures as the Markdown table that docs/benchmarks.md shows."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence

from benchmarks.cases import OPS
from benchmarks.workers import Figures

Times = Sequence[float]  # Forward, then forward and backward.
Rows = Mapping[str, Figures]
Table = Iterator[list[str]]  # The header, then the rows.


def passes(times: Times) -> str:
    """To three significant digits, but with all those before the point."""
    return " / ".join(f"{x:,.{max(2 - math.floor(math.log10(x)), 0)}f}" for x in times)


def _times(row: Figures, contender: str) -> Times:
    return row[contender] if isinstance(row.get(contender), list) else []


def _fastest(row: Figures, contender: str) -> tuple[Times, str]:
    """Each pass with or without XLA, whichever is faster. A dagger says that one of them failed."""
    names = contender, f"{contender}, XLA"
    found = [times for name in names if (times := _times(row, name))]
    best = [min(each) for each in zip(*found, strict=True)]
    return best, passes(best) + "\N{DAGGER}" * any(isinstance(row.get(x), str) for x in names)


def _ratios(these: Times, those: Times) -> list[float]:
    return [this / that for this, that in zip(these, those, strict=False)]


def _speed_ups(ratios: Times) -> str:
    """Losses are bold."""
    return " / ".join(f"**{x:.2f}**" if x < 0.995 else f"{x:.{1 + (x < 10)}f}" for x in ratios)


def table(rows: Rows) -> Table:
    versus_peer = ["Kernels", "Deterministic", "Peer", "Speed-up"]
    yield ["Row", "Work", *versus_peer, "Wall", "Stock", "Speed-up"]
    for name, row in rows.items():
        [op] = [op for op in OPS.values() if name in op.rows]
        kernels, wall, peer = (_times(row, x) for x in ("kernels", "diffops", "peer"))
        label = op.cpu_peer
        if "kernels" in row and (known := op.rows[name].peer):
            peer, label = known.quoted or peer, known.name + f" ({known.card})" * bool(known.quoted)
        stock, stock_text = _fastest(row, "stock")
        yield [
            *(f"`{name}`", row.get("work", ""), passes(kernels)),
            *(passes(_times(row, "deterministic")[-1:]), f"{passes(peer)} {label}" if peer else ""),
            *(_speed_ups(_ratios(peer, kernels or wall)), passes(wall)),
            *(stock_text, _speed_ups(_ratios(stock, wall))),
        ]


def _lead(row: Figures) -> list[float]:
    """Over PyTorch in kernel time, where that was timed, or else over stock ops."""
    over_peer = _ratios(_times(row, "peer"), _times(row, "kernels"))
    return over_peer or _ratios(_fastest(row, "stock")[0], _times(row, "diffops"))


def shapes(rows: Rows) -> Table:
    yield ["Op", "Median speed-up", "Worst", "Shapes with a loss"]
    for op in OPS:
        own = [row for name, row in rows.items() if name.startswith(f"{op}/")]
        found = [x for row in own if (x := _lead(row))]
        if each_pass := list(zip(*found, strict=True)):
            medians, worst = ([f(x) for x in each_pass] for f in (statistics.median, min))
            lost = f"{sum(min(x) < 0.995 for x in found)} of {len(found)}"
            yield [f"`{op}`", _speed_ups(medians), _speed_ups(worst), lost]


def calls(rows: Rows) -> Table:
    yield ["Op", "Microseconds", "`tf.matmul`"]
    for op, row in rows.items():
        yield [
            f"`{op}`",
            *(passes(_ratios(_times(row, x), [1e-3])) for x in ("diffops", "tf.matmul")),
        ]


def growth(rows: Rows) -> Table:
    yield ["Op", "Time", "Memory"]
    for op, row in rows.items():
        if time := _ratios(_times(row, "x10"), _times(row, "x1")):
            yield [f"`{op}`", passes(time), passes([row["x10 bytes"] / row["x1 bytes"]])]


def training(rows: Rows) -> Table:
    yield ["Network", "Input", "diffops", "Stock", "Speed-up"]
    for name, row in rows.items():
        (ours, our_text), (stock, stock_text) = _fastest(row, "diffops"), _fastest(row, "stock")
        yield [
            f"`{name}`",
            row.get("work", ""),
            our_text,
            stock_text,
            _speed_ups(_ratios(stock, ours)),
        ]


def models(rows: Rows) -> Table:
    yield ["Model", "Batch", "Stock", "Speed-up", "Stock, XLA", "Speed-up"]
    for name, row in rows.items():
        line = [f"`{name}`", row.get("work", "")]
        for mode in "", ", XLA":
            stock = _times(row, f"stock{mode}")
            line += [passes(stock), _speed_ups(_ratios(stock, _times(row, f"diffops{mode}")))]
        yield line


def markdown(suite: str, rows: Rows) -> str:
    """Leaves out the columns that have no figures."""
    header, *lines = globals()[suite](rows)
    kept = [i for i in range(len(header)) if any(line[i] for line in lines)]
    lines = [header, ["---"] * len(header), *lines]
    return "\n".join("| " + " | ".join(line[i] for i in kept) + " |" for line in lines)

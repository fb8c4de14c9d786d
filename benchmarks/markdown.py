"""Figures and tables as Markdown."""

import math
from collections.abc import Iterable, Sequence


def number(value: float) -> str:
    """To three significant digits, but with all those before the point."""
    places = 2 - math.floor(math.log10(abs(value) or 1))
    return f"{value:,.{max(places, 0)}f}"


def passes(values: Iterable[float], places: int | None = None) -> str:
    return " / ".join(number(x) if places is None else f"{x:.{places}f}" for x in values)


def ratios(these: Sequence[float], those: Sequence[float]) -> list[float]:
    """For the passes that both have."""
    return [this / that for this, that in zip(these, those, strict=False)]


def verdict(text: str, met: Sequence[bool]) -> str:
    """Adds whether every pass meets its limit, if any was judged."""
    return text if not met else f"{text}: met" if all(met) else f"{text}: **missed**"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Leaves out the columns that are empty, and is itself empty if there are no rows."""
    body = [[cell.replace("|", "\\|") for cell in row] for row in rows]
    kept = [index for index in range(len(header)) if any(row[index] for row in body)]
    lines = [header, ["---"] * len(header), *body] if body else []
    return "\n".join("| " + " | ".join(line[index] for index in kept) + " |" for line in lines)


def paragraphs(*blocks: str) -> str:
    return "\n\n".join(filter(None, blocks))

"""Figures and tables as Markdown."""

import math
from collections.abc import Iterable, Sequence


def number(value: float, digits: int = 3) -> str:
    """To so many significant digits, but with all those before the point."""
    places = digits - 1 - math.floor(math.log10(abs(value) or 1))
    return f"{value:,.{max(places, 0)}f}"


def passes(values: Iterable[float | None], digits: int = 3) -> str:
    return " / ".join("-" if value is None else number(value, digits) for value in values)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Leaves out the columns that are empty, and is itself empty if there are no rows."""
    body = [[cell.replace("|", "\\|") for cell in row] for row in rows]
    kept = [index for index in range(len(header)) if any(row[index] for row in body)]
    lines = [header, ["---"] * len(header), *body] if body else []
    return "\n".join("| " + " | ".join(line[index] for index in kept) + " |" for line in lines)


def paragraphs(*blocks: str) -> str:
    return "\n\n".join(filter(None, blocks))

"""Finds the shapes that take far longer than their work explains, or than their peer takes."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.results import Row, Rows

LIMIT = 3.0
FEWEST = 8  # The shapes of an op that it takes to fit its costs.


class Verdict(NamedTuple):
    """How many times slower a shape is in each pass. Either is empty if it is not known."""

    than_cost: list[float]
    than_peer: list[float]

    @property
    def worst(self) -> float:
        return max(self.than_cost + self.than_peer, default=0)


def expected_times(work: np.ndarray, times: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """Fits `floor + work @ costs` to the times of some shapes, where `work` is [shapes, counts].

    It minimises the absolute log ratios, so the typical shapes set the costs and slow ones do not.
    """
    work = work / np.median(work, 0)
    mixes = itertools.product([1], *[np.geomspace(1 / 64, 64, 13)] * (work.shape[1] - 1))
    totals = np.array(list(mixes)) @ work.T
    costs = np.median(np.maximum(times - floor, times / 2) / totals, 1, keepdims=True)
    fits = floor + costs * totals
    return fits[np.abs(np.log(fits / times)).sum(1).argmin()]


def _than_cost(rows: Sequence[Row]) -> list[list[float]]:
    if len(rows) < FEWEST:
        return [[] for _ in rows]
    work = np.array([row["work"] for row in rows], float)
    times = np.array([row["ms"]["diffops"] for row in rows]).T
    floors = np.array([row["floor"] for row in rows]).T
    ratios = [t / expected_times(work, t, floor) for t, floor in zip(times, floors, strict=False)]
    return np.transpose(ratios).tolist()


def _than_peer(row: Row) -> list[float]:
    peers = [times for name, times in row["ms"].items() if name != "diffops"]
    return np.divide(row["ms"]["diffops"], np.min(peers, 0)).tolist() if peers else []


def judge(rows: Rows, by_cost: bool = True) -> dict[str, Verdict]:
    """Takes rows named `op/number`."""
    verdicts = {}
    for _, group in itertools.groupby(sorted(rows), lambda name: name.split("/")[0]):
        names = list(group)
        for name, ratios in zip(names, _than_cost([rows[name] for name in names]), strict=True):
            verdicts[name] = Verdict(ratios if by_cost else [], _than_peer(rows[name]))
    return verdicts

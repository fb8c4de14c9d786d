"""Ratios of times on a shared host, whose speed drifts within seconds."""

from collections.abc import Callable, Mapping
from time import perf_counter

import numpy as np


def in_turns(
    timers: Mapping[str, Callable[[], list[float]]], rounds: int = 15, seconds: float = 0
) -> dict[str, list[float]]:
    """The first timer's median, and for each other timer that times its median ratio to the first.

    Only the times of one round are compared. There are more `rounds` while `seconds` last.
    """
    found: list[list[list[float]]] = []
    end = perf_counter() + seconds
    while len(found) < rounds or perf_counter() < end:
        found.append([timer() for timer in timers.values()])
    times = np.array(found)
    scaled = np.median(times[:, 0], 0) * np.median(times / times[:, :1], 0)
    return dict(zip(timers, scaled.tolist(), strict=True))

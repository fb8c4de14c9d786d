"""Ratios of times on a shared host, whose speed drifts within seconds."""

from collections.abc import Callable, Mapping

import numpy as np


def in_turns(
    timers: Mapping[str, Callable[[], list[float]]], rounds: int = 15
) -> dict[str, list[float]]:
    """The first timer's median, and for each other timer that times its median ratio to the first.

    Only the times of one round are compared.
    """
    times = np.array([[timer() for timer in timers.values()] for _ in range(rounds)])
    scaled = np.median(times[:, 0], 0) * np.median(times / times[:, :1], 0)
    return dict(zip(timers, scaled.tolist(), strict=True))

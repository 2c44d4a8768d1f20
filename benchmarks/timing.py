"""Timing rivals in turns, so that a change in the machine's speed falls on all of them alike."""

import statistics
import time
from collections.abc import Callable


def in_turns(rivals: dict[str, Callable[[], object]], turns: int = 40, calls: int = 3) -> dict[str, float]:
    """The median seconds of one call of each, after a turn to warm up."""
    seconds: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(turns + 1):
        for name, call in rivals.items():
            began = time.perf_counter()
            for _ in range(calls):
                call()
            seconds[name].append((time.perf_counter() - began) / calls)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}

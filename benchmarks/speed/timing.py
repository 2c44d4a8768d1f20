"""Timing rivals in turns, so that a change in the machine's speed falls on all of them alike."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch.utils.flop_counter import FlopCounterMode

Call = Callable[[], object]
SIDE = 1024


class Row(NamedTuple):
    """A line of the speed table. `share` is of the rate of a large matrix product, timed in turn."""

    job: str
    seconds: float | None
    ratios: str
    share: float | None = None


def in_turns(
    rivals: dict[str, Call], turns: int = 40, calls: int = 3, clock: Callable[[], float] = time.process_time
) -> dict[str, float]:
    """The median CPU seconds of one call of each, after a turn to warm up. Other processes add none."""
    seconds: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(turns + 1):
        for name, call in rivals.items():
            began = clock()
            for _ in range(calls):
                call()
            seconds[name].append((clock() - began) / calls)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def race(
    ours: dict[str, Call], peers: dict[str, Call], turns: int = 20, calls: int = 3, per: int = 1
) -> list[Row]:
    """A row for each of `ours`, which all do the matrix products of the last. Counting runs it in torch.

    A call does the job `per` times.
    """
    for last in ours.values():
        last()  # a first call may do more
        last()
    with FlopCounterMode(display=False) as counter:
        last()
    matrix, product = np.ones((2, SIDE, SIDE), np.float32)
    seconds = in_turns(
        ours | peers | {"product": lambda: np.matmul(matrix, matrix, out=product)}, turns, calls
    )
    floor = seconds["product"] * counter.get_total_flops() / (2 * SIDE**3)
    return [
        Row(
            job,
            seconds[job] / per,
            faster({name: seconds[name] / seconds[job] for name in peers}),
            floor / seconds[job],
        )
        for job in ours
    ]


def faster(ratios: dict[str, float]) -> str:
    return ", ".join(f"{ratio:.2f} x as fast as {name}" for name, ratio in ratios.items())


def peak_gigabytes() -> float:
    """Of this process, on Linux. `getrusage` would count its parent's too."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1e6

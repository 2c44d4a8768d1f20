"""What some episodes show of a policy's failures, as numbers and in sentences."""

import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from tianshou_ext.envs.monitor import rate, with_rescues_last
from tianshou_ext.runs.report.coverage import Coverage, Departure
from tianshou_ext.runs.report.regions import (
    Region,
    alike_columns,
    farthest_first,
    find_regions,
    inside,
    ranked_ranges,
)
from tianshou_ext.runs.report.tracing import Trace

WORST = 0.25  # the share of the episodes that stand in for failures, where a task has no success flag
MOST_SEEDS = 10  # in a sentence
STILL = 1e-3  # of a column's range in all steps: starts that differ by less differ by rounding


class Diagnosis:
    """Of the `traces` of one task, whose columns have `names`, beside its `recorded` episodes [T, C].

    Attributes:
        task: its name, if the policy has several.
        failed: [N], whether each episode missed success at its last step, or without a flag, did worst.
        distances, departures: for each episode, as `Coverage.follow` gives them. None without recordings.
        alike: the columns in which the starts differ, each with those that say the same.
        ranges: the best range of starts in each such column, and `regions` those that are beyond chance.
    """

    def __init__(
        self,
        traces: Sequence[Trace],
        names: list[str],
        recorded: Sequence[np.ndarray],
        task: str | None = None,
    ) -> None:
        self.traces, self.names, self.task = traces, names, task
        self.outcomes = with_rescues_last([one.outcome for one in traces])
        self.has_flag = any(one.success is not None for one in self.outcomes)
        self.failed = self._failed()

        self.is_compared = len(recorded) > 1
        follow: Any = Coverage(recorded).follow if self.is_compared else lambda _: (None, None)
        self.distances, self.departures = zip(*(follow(one.numbers) for one in traces), strict=True)

        self.starts = np.array([one.numbers[0] for one in traces], float)
        self.recorded_starts = np.array([one[0] for one in recorded], float).reshape(
            len(recorded), len(names)
        )
        spans = np.ptp(np.concatenate([one.numbers for one in traces], dtype=float), axis=0)
        varying = np.flatnonzero(np.ptp(self.starts, axis=0) > STILL * spans).tolist()
        self.alike = alike_columns(self.starts, varying)
        self.ranges = ranked_ranges(self.starts, self.failed, list(self.alike))
        self.regions = find_regions(self.starts, self.failed, list(self.alike))

    def _failed(self) -> np.ndarray:
        if self.has_flag:
            return np.array([not one.success_last for one in self.outcomes])
        returns, helped = np.array([(one.total_reward, one.helped) for one in self.outcomes]).T
        return (helped > 0) | ((returns <= np.quantile(returns, WORST)) & (returns < returns.max()))

    def seeds_to_demonstrate(self, region: Region) -> list[int]:
        """Those that failed in `region`, in an order in which any first few are spread over it."""
        numbers, columns = np.flatnonzero(inside(region, self.starts) & self.failed), list(self.alike)
        scale = self.starts[:, columns].std(0)
        starts, recorded = (rows[:, columns] / scale for rows in (self.starts[numbers], self.recorded_starts))
        return [self.traces[number].seed for number in numbers[farthest_first(starts, recorded)].tolist()]

    # As plain data

    def to_data(self) -> dict[str, list[dict[str, Any]]]:
        task = {} if self.task is None else {"task": self.task}
        return {
            "regions": [task | self.region_data(one) for one in self.regions],
            "episodes": [task | self._episode_data(number) for number in range(len(self.traces))],
        }

    def region_data(self, region: Region) -> dict[str, Any]:
        within = inside(region, self.starts)
        bounds = {self.names[i]: [None if np.isinf(x) else x for x in ends] for i, ends in region.items()}
        return {
            "bounds": bounds,
            "episodes": int(within.sum()),
            "failed_seeds": self.seeds_to_demonstrate(region),
            **rate("failure", self.failed[within].tolist()),
            **rate("failure_elsewhere", self.failed[~within].tolist()),
            "recordings": int(inside(region, self.recorded_starts).sum()),
        }

    def _episode_data(self, number: int) -> dict[str, Any]:
        outcome, departure = self.traces[number].outcome, self.departures[number]
        return {
            "seed": self.traces[number].seed,
            "failed": bool(self.failed[number]),
            "return": outcome.total_reward,
            "length": outcome.length,
            "left_at": departure and departure.step,
            "left_in": [self.names[column] for column, *_ in departure.columns] if departure else [],
        }

    # In words

    def findings(self) -> list[str]:
        starts = [f"{self.advice(one)} {self.evidence(one)}" for one in self.regions] or [self.no_region()]
        lines = filter(None, [self.count(), *starts, self.leaving()])
        return [line if self.task is None else f"In {self.task!r}: {line}" for line in lines]

    def count(self) -> str:
        failures, count = self.failed.sum(), len(self.failed)
        if self.has_flag:
            return f"{failures or 'None'} of {count} episode{'s' * (count > 1)} failed."
        if failures:
            return f"Without a success flag, the {failures} lowest returns of {count} count as failures."
        return "The task has no success flag, and no episode has a lower return than another."

    def verdict(self, number: int) -> str:
        outcome = self.outcomes[number]
        if outcome.helped:
            return "taken over"
        if not self.failed[number]:
            return "success" if self.has_flag else ""
        return "success, then lost" if outcome.success else "failure" if self.has_flag else "low return"

    def bounds(self, region: Region) -> list[str]:
        def words(name: str, low: float, high: float) -> str:
            if np.isinf(low) or np.isinf(high):
                return f"{name} < {_exact(high)}" if np.isinf(low) else f"{name} > {_exact(low)}"
            return f"{_exact(low)} < {name} < {_exact(high)}"

        return [words(self.names[column], *ends) for column, ends in region.items()]

    def advice(self, region: Region) -> str:
        seeds = " ".join(map(str, self.seeds_to_demonstrate(region)[:MOST_SEEDS]))
        bounds = " and ".join(self.bounds(region))
        return f"Demonstrate next from starts with {bounds}, as by record --seed {seeds}."

    def evidence(self, region: Region) -> str:
        within, recorded = inside(region, self.starts), inside(region, self.recorded_starts)
        there, elsewhere = self.failed[within], self.failed[~within]
        words = f"{there.sum()} of {len(there)} episodes fail there, and {elsewhere.sum()} of "
        began = f" {recorded.sum() or 'None'} of the {len(recorded):,} recordings began there."
        return f"{words}{len(elsewhere)} elsewhere.{began if len(recorded) else ''}"

    def no_region(self) -> str:
        """Why no region is named."""
        if not self.failed.any():
            return ""
        if not self.names:
            return "The policy reads no numbers, so no region of starts can be named."
        if not self.alike:
            return "All episodes began in the same state, so their starts do not explain the failures."
        if self.failed.all():
            return "No start did better than another, so there is no region to demonstrate first."
        return (
            "The failures have no region of starts beyond chance: shuffled outcomes give one as clear "
            f"{self.ranges[0].p_value:.0%} of the time. Demonstrate from random starts, or play more "
            "episodes to find a faint one."
        )

    def leaving(self) -> str:
        left = self.failures_that_left()
        if not (self.is_compared and self.failed.any()):
            return ""
        others = [one for one, failed in zip(self.departures, self.failed, strict=True) if not failed]
        words = f"{len(left) or 'None'} of the {self.failed.sum()} failures left the recorded states"
        if left:
            step, (column, _) = statistics.median_low(one.step for one in left), self.columns_left()[0]
            words += f", typically at {f'step {step}' if step else 'the start'} and in {column}"
        if others:
            words += f". Of the {len(others)} other episodes, {sum(map(bool, others)) or 'none'} left them"
        return f"{words}."

    def failures_that_left(self) -> list[Departure]:
        return [one for one, failed in zip(self.departures, self.failed, strict=True) if one and failed]

    def columns_left(self) -> list[tuple[str, int]]:
        """How many failures left in each column, the most first."""
        return Counter(
            self.names[i] for one in self.failures_that_left() for i, *_ in one.columns
        ).most_common()


def _exact(number: float) -> str:
    return repr(number).removesuffix(".0")

"""Whether a candidate may replace the policy that a run would hand back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.stats import t as student_t

from tianshou_ext.envs.monitor import Outcome

SIGNIFICANCE = 0.05
ROUND = 20  # episodes that a candidate plays before the gate may rule it out


def measures(outcomes: Sequence[Outcome], gamma: float) -> np.ndarray:
    """[3, episodes], in order of importance: success at the last step, the return, and how soon it came."""
    columns = [
        (bool(one.success_last), one.total_reward, one.total_reward * gamma**one.length) for one in outcomes
    ]
    return np.array(columns, float).T


def is_gain(differences: np.ndarray) -> bool:
    """Whether paired differences are above 0 by more than chance: a one-sided t-test."""
    count = len(differences)
    if count < 2:
        return False
    standard_error = differences.std(ddof=1) / np.sqrt(count)
    return bool(differences.mean() > student_t.ppf(1 - SIGNIFICANCE, count - 1) * standard_error)


@dataclass(frozen=True)
class Gate:
    """The episodes of the clone and of the incumbent, at first the same, on the starts of `seed`.

    Without the clone's, only the incumbent is to be beaten. `noisy_candidate` says that the last candidate,
    acting with noise, beat the incumbent.
    """

    seed: int | None = None
    clone: Sequence[Outcome] = ()
    incumbent: Sequence[Outcome] = ()
    noisy_candidate: bool = False

    def trial(self, play: Callable[[int, int], list[Outcome]], gamma: float) -> tuple[list[Outcome], bool]:
        """The episodes that a candidate gets from `play(episodes, seed)`, and whether it is admitted."""
        candidate, episodes = list[Outcome](), len(self.incumbent)
        while len(candidate) < episodes and not self.rules_out(candidate, gamma):
            candidate += play(min(ROUND, episodes - len(candidate)), (self.seed or 0) + len(candidate))
        return candidate, len(candidate) == episodes and self.admits(candidate, gamma)

    def rules_out(self, candidate: Sequence[Outcome], gamma: float) -> bool:
        """Whether a candidate may stop: it is clearly behind, or after 40% of the starts, behind at all."""
        if not candidate:
            return False
        lags = measures(self.incumbent[: len(candidate)], gamma) - measures(candidate, gamma)
        if len(candidate) >= 0.4 * len(self.incumbent):
            return tuple(lags.mean(1)) > (0, 0, 0)
        return is_gain(lags[0]) or (lags[0].mean() >= 0 and is_gain(lags[1]))

    def admits(self, candidate: Sequence[Outcome], gamma: float) -> bool:
        """Whether `candidate` beats the clone by more than chance would give, and the incumbent too.

        Against the clone, neither success nor the return may be lower, and one measure must be significantly
        higher. Against the incumbent, the first measure that differs decides.
        """
        ours = measures(candidate, gamma)
        if self.clone:
            gains = ours - measures(self.clone, gamma)
            if (gains[:2].mean(1) < 0).any() or not any(map(is_gain, gains)):
                return False
        return tuple(ours.mean(1)) >= tuple(measures(self.incumbent, gamma).mean(1))

    def state(self) -> dict[str, Any]:
        return {
            "seed": self.seed,
            "clone": list(map(list, self.clone)),
            "incumbent": list(map(list, self.incumbent)),
            "noisy_candidate": self.noisy_candidate,
        }

    @classmethod
    def from_state(cls, seed: int | None, clone: list[list], incumbent: list[list], **flags: bool) -> Self:
        return cls(seed, [Outcome(*one) for one in clone], [Outcome(*one) for one in incumbent], **flags)

"""The episodes that the gate judges by, and what it has decided so far."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import torch

from tianshou_ext.algorithms.refine.rewards import Rewards
from tianshou_ext.algorithms.refine.trajectories import Trajectory
from tianshou_ext.envs.monitor import Outcome, with_rescues_last

GROUPS = "clone", "incumbent", "candidate"


class Played(NamedTuple):
    """An episode of a frozen actor. A reward that is learned judges its `trajectory` anew when it changes."""

    reported: Outcome
    trajectory: Trajectory | None = None
    helped: bool = False  # by a person


@dataclass
class Trials:
    """The episodes of the clone, of the incumbent, which is at first the clone, and of the latest candidate.

    Attributes:
        is_open: whether the candidate plays in training.
        count: of the trials that have begun.
        ends_at: for a run, the step by which the latest trial ends.
    """

    clone: list[Played] = field(default_factory=list)
    incumbent: list[Played] = field(default_factory=list)
    candidate: list[Played] = field(default_factory=list)
    clone_is_weak: bool = False
    is_open: bool = False
    count: int = 0
    ends_at: int = 0

    def outcomes(self, rewards: Rewards) -> list[list[Outcome]]:
        """Those of the three. An episode in which a person helped is a failure, and as bad as the worst."""
        groups = self.clone, self.incumbent, self.candidate
        judged = [
            rewards.outcome(one.reported, one.trajectory)._replace(helped=one.helped or one.reported.helped)
            for group in groups
            for one in group
        ]
        ranked = iter(with_rescues_last(judged))
        return [[next(ranked) for _ in group] for group in groups]

    def forget_unjudged(self) -> None:
        """When the reward has changed: those episodes that it cannot judge anew."""
        for group in (self.clone, self.incumbent, self.candidate):
            group[:] = [one for one in group if one.trajectory is not None]

    def without_rows(self, rewards: Rewards) -> Self:
        """With today's verdict on each episode in place of its trajectory."""
        groups = zip(GROUPS, self.outcomes(rewards), strict=True)
        judged: dict[str, Any] = {name: list(map(Played, outcomes)) for name, outcomes in groups}
        return replace(self, **judged)

    @classmethod
    def from_plain(cls, saved: dict[str, Any], device: torch.device) -> Self:
        def played(reported: Any, trajectory: Any, helped: bool) -> Played:
            on_device = trajectory and Trajectory(trajectory[0].to(device), *trajectory[1:])
            return Played(Outcome(*reported), on_device, helped)

        groups: dict[str, Any] = {name: [played(*one) for one in saved[name]] for name in GROUPS}
        return cls(**saved | groups)

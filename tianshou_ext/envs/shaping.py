"""Potential-based reward shaping, for any policy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
from tianshou.data import Batch, Collector, CollectStats, ReplayBuffer
from tianshou.env import BaseVectorEnv

from tianshou_ext.config.checks import check_options
from tianshou_ext.envs.shaping_config import GOAL_KEY, ShapingConfig
from tianshou_ext.envs.skills import SkillVectorEnv
from tianshou_ext.errors import InputError, require

Potential = Callable[[Any, Batch], np.ndarray]
"""From observations and their `info`, for N environments, to N numbers."""


class GoalModel(Protocol):
    def closeness(self, obs: Any, goal: Any) -> np.ndarray:
        """1 at the goal, 0 out of its reach."""


@dataclass
class GoalPotential:
    """Φ(s) = scale·(closeness to the goal), less `scale` if `zero_at` is "goal".

    `goal` is an observation, the key of one in `info`, or a function from observations and `info` to one
    goal for each.
    """

    model: GoalModel
    goal: Any = GOAL_KEY
    scale: float = ShapingConfig.scale
    zero_at: Literal["far", "goal"] = ShapingConfig.zero_at

    def __post_init__(self) -> None:
        check_options(self, positive=["scale"])
        if not isinstance(self.goal, str) and not callable(self.goal):
            alone = self.model.closeness(self.goal, self.goal).shape == ()
            require(alone, "a fixed goal must be one observation, not a batch")

    def __call__(self, obs: Any, info: Batch) -> np.ndarray:
        goal = self.goal(obs, info) if callable(self.goal) else self.goal
        if isinstance(goal, str):
            require(goal in info, f"the environment's info has no {goal!r}: give the goal, as an observation")
            goal = info[goal]
        return self.scale * (self.model.closeness(obs, goal) - (self.zero_at == "goal"))


def shaping_bonus(
    before: np.ndarray, after: np.ndarray, terminated: np.ndarray, gamma: float | np.ndarray | None
) -> np.ndarray:
    """γ·(1 − terminated)·Φ(s') − Φ(s), which keeps the best policy; or without a `gamma`, Φ(s') − Φ(s).

    The latter keeps Φ(s') at a termination, or falling into a pit would pay as much as reaching the goal.
    """
    return (after if gamma is None else gamma * np.where(terminated, 0, after)) - before


class ShapedCollector(Collector):
    """A `Collector` that stores r + γ·Φ(s') − Φ(s), and reports the returns of r alone.

    It shapes each transition, so once per skill on a `SkillVectorEnv`, and calls the
    potential for all environments together. If `discounted`, γ is the policy's `gamma` unless it is given,
    Φ is 0 after a termination, and the best policy provably stays the same. If not, γ is 1, so that an
    episode earns Φ(last state) − Φ(first state) however it ends, and standing still earns nothing.
    """

    def __init__(
        self,
        policy: Any,
        env: BaseVectorEnv,
        buffer: ReplayBuffer | None = None,
        *,
        potential: Potential,
        discounted: bool = ShapingConfig.discounted,
        gamma: float | None = None,
        **options: Any,
    ) -> None:
        super().__init__(policy, env, buffer, **options)
        require(discounted or gamma is None, "gamma is used only with discounted=True")
        if gamma is None:
            gamma = getattr(policy, "gamma", None) if discounted else 1.0
        if gamma is None:
            raise InputError(f"{type(policy).__name__} has no `gamma`: pass the learner's discount as gamma=")
        self.potential, self.gamma, self.discounted = potential, gamma, discounted
        # The guarantee needs the learner's own discount of a skill that was cut short.
        self._durations = getattr(policy, "durations", lambda info: 1.0)
        self._paired = isinstance(env, SkillVectorEnv) and env.skills.frames == 2
        self._open_returns = np.zeros(self.env_num)
        self._returns: list[float] = []

    def reset_env(self, *args: Any, **kwargs: Any) -> tuple[np.ndarray, np.ndarray]:
        self._open_returns[:] = 0
        return super().reset_env(*args, **kwargs)

    def run_on_step_hook(self, action_batch: Batch, rollout_batch: Batch) -> None:
        super().run_on_step_hook(action_batch, rollout_batch)
        step, ids = rollout_batch, rollout_batch.info.env_id
        self._open_returns[ids] += step.rew
        self._returns.extend(self._open_returns[ids[step.done]])
        self._open_returns[ids[step.done]] = 0
        before, after = (
            np.asarray(self.potential(obs.current if self._paired else obs, step.info))
            for obs in (step.obs, step.obs_next)
        )
        require(before.shape == ids.shape, f"the potential should have shape {ids.shape}, not {before.shape}")
        discount = self.gamma ** self._durations(step.info) if self.discounted else None
        step.rew = step.rew + shaping_bonus(before, after, step.terminated, discount)

    def _collect(self, *args: Any, **kwargs: Any) -> CollectStats:
        self._returns = []
        stats = super()._collect(*args, **kwargs)
        stats.returns = np.array(self._returns)
        return stats

"""Counting what really happens in the environments, below skills and shaping."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from tianshou.env import BaseVectorEnv, VectorEnvWrapper

from tianshou_ext.envs.checked import SUCCESS_KEYS, is_success
from tianshou_ext.host.spaces import env_ids


class Outcome(NamedTuple):
    """An episode. Both successes are None if the task has no such flag."""

    total_reward: float = 0.0
    length: int = 0
    success: bool | None = None  # at any step
    success_last: bool | None = None  # at the last step; None also in checkpoints from before it was kept


class Monitor(VectorEnvWrapper):
    """Counts `env_steps` and appends each finished episode to `outcomes`."""

    def __init__(self, envs: BaseVectorEnv) -> None:
        super().__init__(envs)
        self.env_steps = 0
        self.success_key: str | None = None  # the entry of `info` that reported success
        self.outcomes: list[Outcome] = []
        self._open = [Outcome()] * len(envs)

    def reset(self, env_id: Any = None, **kwargs: Any) -> tuple[np.ndarray, np.ndarray]:
        for i in env_ids(self, env_id):
            self._open[i] = Outcome()
        return self.venv.reset(env_id, **kwargs)

    def step(self, action: np.ndarray, id: Any = None) -> tuple[np.ndarray, ...]:
        obs, rew, terminated, truncated, info = self.venv.step(action, id)
        self.env_steps += len(rew)
        for reward, done, one in zip(rew.tolist(), terminated | truncated, info, strict=True):
            total, length, success, *_ = self._open[one["env_id"]]
            now = False
            if key := next((key for key in SUCCESS_KEYS if one.get(key) is not None), None):
                self.success_key, now = key, is_success(one, key)
                success = success or now
            outcome = Outcome(total + reward, length + 1, success, None if success is None else now)
            self._open[one["env_id"]] = outcome
            if done:
                self.outcomes.append(outcome)
        return obs, rew, terminated, truncated, info

    def recent(self) -> dict[str, float]:
        """The summary of the last 20 episodes. Older ones are forgotten."""
        del self.outcomes[:-20]
        return summarize(self.outcomes)


def summarize(outcomes: Sequence[Outcome]) -> dict[str, float]:
    """The means `return` (with `return_std`) and `length`, and `success` and `success_last` if reported."""
    if not outcomes:
        return {}
    outcomes = [Outcome(*one) for one in outcomes]  # a checkpoint holds plain tuples
    returns, lengths, successes, _ = zip(*outcomes, strict=True)
    summary = {"return": np.mean(returns), "return_std": np.std(returns), "length": np.mean(lengths)}
    if any(success is not None for success in successes):
        summary["success"] = np.mean([bool(success) for success in successes])
        known = [one for one in outcomes if one.success_last is not None or not one.success]
        if known:
            summary["success_last"] = np.mean([bool(one.success_last) for one in known])
    return {name: float(value) for name, value in summary.items()}

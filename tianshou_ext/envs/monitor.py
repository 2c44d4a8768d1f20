"""Counting what really happens in the environments, below skills and shaping."""

from typing import Any, NamedTuple

import numpy as np
from tianshou.env import BaseVectorEnv, VectorEnvWrapper

from tianshou_ext.host.spaces import env_ids


class Outcome(NamedTuple):
    """A finished episode. `success` is whether any step reported it, or None if the task has no such flag."""

    total_reward: float
    length: int
    success: bool | None


class Monitor(VectorEnvWrapper):
    """Counts `env_steps` and appends each finished episode to `outcomes`."""

    def __init__(self, envs: BaseVectorEnv) -> None:
        super().__init__(envs)
        self.env_steps = 0
        self.outcomes: list[Outcome] = []
        self._open = [Outcome(0.0, 0, None)] * len(envs)

    def reset(self, env_id: Any = None, **kwargs: Any) -> tuple[np.ndarray, np.ndarray]:
        for i in env_ids(self, env_id):
            self._open[i] = Outcome(0.0, 0, None)
        return self.venv.reset(env_id, **kwargs)

    def step(self, action: np.ndarray, id: Any = None) -> tuple[np.ndarray, ...]:
        obs, rew, terminated, truncated, info = self.venv.step(action, id)
        self.env_steps += len(rew)
        for reward, done, one in zip(rew.tolist(), terminated | truncated, info, strict=True):
            total, length, success = self._open[one["env_id"]]
            flag = one.get("success", one.get("is_success"))
            success = success if flag is None else bool(success or flag)
            outcome = self._open[one["env_id"]] = Outcome(total + reward, length + 1, success)
            if done:
                self.outcomes.append(outcome)
        return obs, rew, terminated, truncated, info

    def recent(self) -> dict[str, float]:
        """The summary of the last 20 episodes. Older ones are forgotten."""
        del self.outcomes[:-20]
        return summarize(self.outcomes)


def summarize(outcomes: list[Outcome]) -> dict[str, float]:
    """Mean `return` with its deviation, mean `length`, and `success` where the task has one."""
    if not outcomes:
        return {}
    returns, lengths, successes = zip(*outcomes, strict=True)
    summary = {"return": np.mean(returns), "return_std": np.std(returns), "length": np.mean(lengths)}
    if any(success is not None for success in successes):
        summary["success"] = np.mean([bool(success) for success in successes])
    return {name: float(value) for name, value in summary.items()}

"""Counting what really happens in the environments, below skills and shaping."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from tianshou.env import BaseVectorEnv, VectorEnvWrapper

from tianshou_ext.envs.checked import is_success
from tianshou_ext.envs.info import SUCCESS_KEYS, TAKEOVER
from tianshou_ext.host.spaces import env_ids
from tianshou_ext.nn.observations import TASK

Z_95 = 1.959964  # standard deviations of a normal distribution that hold 95% of it


class Outcome(NamedTuple):
    """An episode. Both successes are None if the task has no such flag."""

    total_reward: float = 0.0
    length: int = 0
    success: bool | None = None  # at any step
    success_last: bool | None = None  # at the last step; None also in checkpoints from before it was kept
    helped: bool = False  # whether a person took over
    task: int | None = None  # its place among the policy's tasks, if there are several


class Monitor(VectorEnvWrapper):
    """Counts `env_steps` and appends each finished episode to `outcomes`.

    An episode in which a person took over gains nothing, and its costs run on until `step_limit`.
    """

    def __init__(self, envs: BaseVectorEnv, step_limit: int | None = None) -> None:
        super().__init__(envs)
        self.env_steps, self._step_limit = 0, step_limit or 0
        self.success_key: str | None = None  # the entry of `info` that reported success
        self.outcomes: list[Outcome] = []
        self._open = [Outcome()] * len(envs)

    def reset(self, env_id: Any = None, **kwargs: Any) -> tuple[np.ndarray, np.ndarray]:
        obs, info = self.venv.reset(env_id, **kwargs)
        for i, first in zip(env_ids(self, env_id), obs, strict=True):
            is_told = isinstance(first, dict) and TASK in first
            self._open[i] = Outcome(task=int(first[TASK].argmax()) if is_told else None)
        return obs, info

    def step(self, action: np.ndarray, id: Any = None) -> tuple[np.ndarray, ...]:
        obs, rew, terminated, truncated, info = self.venv.step(action, id)
        self.env_steps += len(rew)
        episodes, dones = self._open, (terminated | truncated).tolist()
        for reward, done, one in zip(rew.tolist(), dones, info.tolist(), strict=True):
            (total, length, success, _, helped, task), now = Outcome(*episodes[one["env_id"]]), False
            for key in SUCCESS_KEYS:
                if one.get(key) is not None:
                    self.success_key, now = key, is_success(one, key)
                    success = success or now
                    break
            helped = helped or bool(one.get(TAKEOVER))
            total += min(reward, 0.0) if helped else reward
            if done and helped:
                total = min(total, 0.0) * max(self._step_limit / (length + 1), 1)
            outcome = Outcome(total, length + 1, success, None if success is None else now, helped, task)
            episodes[one["env_id"]] = outcome
            if done:
                self.outcomes.append(outcome)
        return obs, rew, terminated, truncated, info

    def recent(self) -> dict[str, float]:
        """The summary of the last 20 episodes. Older ones are forgotten."""
        del self.outcomes[:-20]
        return summarize(self.outcomes)


def with_rescues_last(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """Each episode in which a person took over becomes a failure, with the worst return of them all."""
    worst = min([0.0, *(one.total_reward for one in outcomes)])

    def failed(one: Outcome) -> Outcome:
        flag = None if one.success is None else False
        return one._replace(total_reward=worst, success=flag, success_last=flag)

    return [failed(one) if one.helped else one for one in outcomes]


def rate(name: str, flags: Sequence[Any]) -> dict[str, float]:
    """The share of true `flags` as `name`, and its 95% Wilson interval as `name_low` and `name_high`."""
    count, hits, extra = len(flags), sum(map(bool, flags)), Z_95**2

    def lower_bound(hits: int) -> float:
        margin = math.sqrt(extra * hits * (count - hits) / count + extra**2 / 4)
        return (hits + extra / 2 - margin) / (count + extra)

    return {
        name: hits / count,
        f"{name}_low": lower_bound(hits),
        f"{name}_high": 1 - lower_bound(count - hits),
    }


def summarize(outcomes: Sequence[Outcome]) -> dict[str, float]:
    """The means `return` (with `return_std`) and `length`, and the `rate`s `success` and `success_last`.

    A task without a success flag has no such rates. `takeovers` is the share of episodes in which a person
    took over, if any. If that is all of them and the task has costs, nothing bounds what the policy would
    have run up alone, and there is no `return`.
    """
    if not outcomes:
        return {}
    outcomes = with_rescues_last([Outcome(*one) for one in outcomes])  # a checkpoint holds plain tuples
    returns, lengths, successes, _, helped, _ = zip(*outcomes, strict=True)
    summary: dict[str, Any] = {"return": np.mean(returns), "return_std": np.std(returns)}
    summary["length"] = np.mean(lengths)
    if all(helped) and min(returns) < 0:
        del summary["return"], summary["return_std"]
    if any(helped):
        summary["takeovers"] = np.mean(helped)
    if any(success is not None for success in successes):
        summary |= rate("success", successes)
        known = [one for one in outcomes if one.success_last is not None or not one.success]
        if known:
            summary |= rate("success_last", [one.success_last for one in known])
    return {name: float(value) for name, value in summary.items()}


def summarize_tasks(outcomes: Sequence[Outcome], tasks: Iterable[str]) -> dict[str, Any]:
    """The summary, and under `tasks` that of each which was played, if there are several."""
    outcomes = with_rescues_last(outcomes)
    own = {name: [one for one in outcomes if one.task == i] for i, name in enumerate(tasks)}
    each = {name: {"episodes": len(played), **summarize(played)} for name, played in own.items() if played}
    return summarize(outcomes) | ({"tasks": each} if each else {})

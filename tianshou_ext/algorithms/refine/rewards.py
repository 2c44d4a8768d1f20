"""Where the refiner's rewards come from: the recordings and the environment, a declaration, or a detector."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from tianshou_ext.algorithms.refine.config import RefineConfig
from tianshou_ext.algorithms.refine.marks import paid_by, successes, tells_episodes_apart
from tianshou_ext.algorithms.refine.success import LEAST_DEMONSTRATIONS, SuccessDetector, score_of
from tianshou_ext.algorithms.refine.trajectories import Trajectory
from tianshou_ext.core.chunks import Clone
from tianshou_ext.data.episodes.episode import Episodes
from tianshou_ext.envs.info import SUCCESS_KEYS, TAKEOVER
from tianshou_ext.envs.monitor import Outcome, rate
from tianshou_ext.errors import require


class Rewards(nn.Module):
    """Those that were recorded, and those that the environment pays."""

    reads_recorded = True
    declares_success = False  # whether a demonstration is worth the best return, whatever it earned

    def __init__(self, gamma: float, n_inputs: int) -> None:
        super().__init__()
        self.gamma = gamma
        self.detector: Any = None

    @classmethod
    def read(cls, data: Episodes) -> Episodes:
        """With the rewards that this kind takes from the recordings."""
        return data

    @classmethod
    def offline(cls, data: Episodes) -> Episodes:
        """The logs of a run with no environment. Their marks stand in for rewards that say nothing."""
        if not cls.reads_recorded or tells_episodes_apart(data):
            return data
        found = (
            "have no rewards" if data[0].rew is None else f"pay {np.ravel(data[0].rew)[0]:g} at every step"
        )
        require(
            any(marks := successes(data)),
            f"the logs {found} and mark no success, so nothing tells good from bad: name such an array with "
            """--data-keys '{"rew": NAME}', or if each episode ends in success, pass """
            "--policy.assume_success true",
        )
        return paid_by(marks, data)

    @classmethod
    def check(cls, data: Episodes) -> None:
        """Raise unless these demonstrations will do."""
        require(
            not cls.reads_recorded or data[0].rew is not None,
            "the demonstrations have no rewards: if each one ends in success, say so with "
            "--policy.assume_success true (in Python, assume_success=True). If the environment pays none "
            "either, pass --policy.learned_reward true",
        )

    def fit(self, demonstrations: Sequence[Trajectory]) -> None:
        """Learn whatever there is to learn, before the first episode."""

    def refit(self, demonstrations: Sequence[Trajectory], episodes: Sequence[Trajectory]) -> None:
        require(False, "there is no detector to refit without learned_reward=True")

    def rewarded(self, trajectory: Trajectory) -> Trajectory:
        """With the rewards to learn from."""
        return trajectory

    def outcome(self, reported: Outcome, trajectory: Trajectory | None) -> Outcome:
        """What counts at the gate, of an episode that the environment `reported` so."""
        return reported

    def judged(self, env: gym.Env, clone: Clone) -> gym.Env:
        """A checked `env` that reports that outcome, for evaluation."""
        return env

    def report(self) -> dict[str, Any]:
        """Entries for a run's result, after its final evaluation."""
        return {}


class AssumedSuccess(Rewards):
    """Those that the environment pays. Every demonstration ends in success."""

    reads_recorded, declares_success = False, True


class LearnedRewards(Rewards):
    """Each step earns (1 − γ) times the detector's score of where it leads. A termination lasts."""

    reads_recorded = False

    def __init__(self, gamma: float, n_inputs: int) -> None:
        super().__init__(gamma, n_inputs)
        self.detector = SuccessDetector(n_inputs)
        # For each episode in `judged`: a detection, and the true success at the last step and at any.
        self.verdicts: list[tuple[bool, bool, bool]] = []

    @classmethod
    def check(cls, data: Episodes) -> None:
        require(
            len(data) >= LEAST_DEMONSTRATIONS,
            f"learned_reward needs {LEAST_DEMONSTRATIONS} demonstrations or more, not {len(data)}",
        )

    def fit(self, demonstrations: Sequence[Trajectory]) -> None:
        self.detector.fit(demonstrations)

    def refit(self, demonstrations: Sequence[Trajectory], episodes: Sequence[Trajectory]) -> None:
        self.detector.refit(demonstrations, episodes)

    def earned(self, logits: Tensor, terminated: bool) -> Tensor:
        """The rewards of consecutive steps that lead to the detector's `logits`."""
        rew = (1 - self.gamma) * score_of(logits).double().cpu()
        if terminated:
            rew[-1] /= 1 - self.gamma
        return rew

    def rewarded(self, trajectory: Trajectory) -> Trajectory:
        return trajectory._replace(
            rew=self.earned(self.detector(trajectory.inputs[1:]), trajectory.terminated)
        )

    def outcome(self, reported: Outcome, trajectory: Trajectory | None) -> Outcome:
        """Its return is discounted, so that it lies between 0 and 1."""
        if trajectory is None:  # it was played in `judged`
            return reported
        logits = self.detector(trajectory.inputs[1:])
        total = self.earned(logits, trajectory.terminated).numpy() @ self.gamma ** np.arange(len(logits))
        detected = bool(logits.max() > 0), bool(logits[-1] > 0)
        return Outcome(float(total), len(logits), *detected, task=reported.task)

    def judged(self, env: gym.Env, clone: Clone) -> gym.Env:
        return _DetectedSuccess(env, clone, self)

    def report(self) -> dict[str, Any]:
        """It compares with the environment only if that has reported a success."""
        found = {"precision": self.detector.precision.item(), "recall": self.detector.recall.item()}
        detected, true_last, true = np.array(self.verdicts, bool).reshape(-1, 3).T
        if true.any():
            found["agreement"] = float(np.mean(detected == true))
            found |= rate("true_success", true) | rate("true_success_last", true_last)
        return {"detector": found}


class MarkedRewards(LearnedRewards):
    """The detector learns from the episodes that are marked as successes, and the others are failures."""

    reads_recorded = True

    @classmethod
    def read(cls, data: Episodes) -> Episodes:
        return paid_by(successes(data), data)

    @classmethod
    def offline(cls, data: Episodes) -> Episodes:
        return data

    @classmethod
    def check(cls, data: Episodes) -> None:
        count = sum(successes(data))
        require(
            count >= LEAST_DEMONSTRATIONS,
            f"learned_reward needs {LEAST_DEMONSTRATIONS} episodes or more that are marked as successes, or "
            f"earn a sparse reward that others miss, not {count}",
        )

    def fit(self, demonstrations: Sequence[Trajectory]) -> None:
        self.detector.fit(_marked(demonstrations), _marked(demonstrations, False))

    def refit(self, demonstrations: Sequence[Trajectory], episodes: Sequence[Trajectory]) -> None:
        self.detector.refit(_marked(demonstrations), [*episodes, *_marked(demonstrations, False)])


def _marked(demonstrations: Sequence[Trajectory], succeeds: bool = True) -> list[Trajectory]:
    return [one for one in demonstrations if one.rew is not None and bool(one.rew.any()) == succeeds]


def kind_of_rewards(config: RefineConfig) -> type[Rewards]:
    if config.learned_reward == "marked":
        return MarkedRewards
    return LearnedRewards if config.learned_reward else AssumedSuccess if config.assume_success else Rewards


class _DetectedSuccess(gym.Wrapper):
    """Pays the discounted learned reward, and reports a detection as success.

    Without a flag of the environment's, a reward above 0 counts as its own verdict.
    """

    def __init__(self, env: gym.Env, clone: Clone, rewards: LearnedRewards) -> None:
        super().__init__(env)
        self._clone, self._rewards = clone, rewards

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**kwargs)
        self._seen, self._discount = self._clone.observations.flatten(obs)[None], 1.0
        self._detected = self._succeeded = self._helped = False
        return obs, info | {"success": False}

    @torch.no_grad()
    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self._helped = self._helped or bool(info.get(TAKEOVER))
        clone, rewards, unaided = self._clone, self._rewards, not self._helped
        previous, self._seen = (
            self._seen[:, clone.observations.n_pixels :],
            clone.observations.flatten(obs)[None],
        )
        logit = rewards.detector(clone.read(self._seen, previous))
        earned, detects = (
            unaided * self._discount * rewards.earned(logit, terminated).item(),
            unaided and bool(logit > 0),
        )
        succeeds = unaided and next((info[key] for key in SUCCESS_KEYS if key in info), float(reward) > 0)
        self._discount *= rewards.gamma
        self._detected, self._succeeded = self._detected or detects, self._succeeded or succeeds
        if terminated or truncated:
            rewards.verdicts.append((self._detected, succeeds, self._succeeded))
        return obs, earned, terminated, truncated, info | {"success": detects}

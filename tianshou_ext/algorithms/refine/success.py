"""A reward for a task that has none: a detector of the states in which the demonstrations end."""

import math
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from tianshou_ext.algorithms.refine.experience import Trajectory
from tianshou_ext.algorithms.refine.losses import discounted_returns
from tianshou_ext.core.chunks import Clone
from tianshou_ext.envs.checked import SUCCESS_KEYS
from tianshou_ext.envs.robot import TAKEOVER
from tianshou_ext.errors import require
from tianshou_ext.nn.mlp import mlp
from tianshou_ext.nn.optim import adam, gradient_step

WIDTHS, LEARNING_RATE, BATCH = [64, 64], 2e-3, 128
UPDATES, REFIT_UPDATES = 600, 300
INPUT_NOISE = 0.03  # so that a few final states stand for a region
HELD_OUT = 0.2
LEAST_DEMONSTRATIONS = 5


class SuccessDetector(nn.Module):
    """Tells the demonstrations' last observations from their earlier ones, and from those of failed episodes.

    It is trained by cross-entropy, with both classes weighted alike, as in VICE (Fu et al. 2018). Its score
    for features [N, F] is  max(2p − 1, 0),  which is above 0 where it sees success.
    """

    precision: Tensor
    recall: Tensor

    def __init__(self, n_features: int) -> None:
        super().__init__()
        self.network = mlp(n_features, WIDTHS, 1, norm="layer")
        self.register_buffer("precision", torch.zeros(()))
        self.register_buffer("recall", torch.zeros(()))

    @torch.no_grad()
    def forward(self, features: Tensor) -> Tensor:
        return (2 * self.network(features)[:, 0].sigmoid() - 1).clamp(min=0)

    def rewarded(self, trajectory: Trajectory, gamma: float) -> Trajectory:
        """Each step earns (1 − γ) times the score that it leads to. A terminal state counts for ever."""
        rew = (1 - gamma) * self(trajectory.features[1:]).double().cpu()
        if trajectory.terminated:
            rew[-1] /= 1 - gamma
        return trajectory._replace(rew=rew)

    def fit(self, demonstrations: Sequence[Trajectory]) -> None:
        """First without a fifth of the episodes, on which `precision` and `recall` are measured."""
        require(
            len(demonstrations) >= LEAST_DEMONSTRATIONS,
            f"learned_reward needs {LEAST_DEMONSTRATIONS} demonstrations or more, not {len(demonstrations)}",
        )
        shuffled = [demonstrations[i] for i in np.random.permutation(len(demonstrations))]
        n_held_out = math.ceil(HELD_OUT * len(shuffled))
        self._train(shuffled[n_held_out:], [], UPDATES)
        found, false_alarms = ((self(x) > 0).float().mean() for x in _ends_and_rest(shuffled[:n_held_out]))
        self.recall.copy_(found)
        self.precision.copy_((found / (found + false_alarms)).nan_to_num())
        self._train(shuffled, [], REFIT_UPDATES)

    def refit(self, demonstrations: Sequence[Trajectory], episodes: Sequence[Trajectory]) -> None:
        """Those of the policy's `episodes` that end in no detected success count as failures throughout."""
        failures = [one.features for one in episodes if not self(one.features[-1:])]
        self._train(demonstrations, failures, REFIT_UPDATES)

    def _train(self, demonstrations: Sequence[Trajectory], failures: list[Tensor], updates: int) -> None:
        ends, earlier = _ends_and_rest(demonstrations)
        pools = ends, ends, earlier, torch.cat(failures) if failures else earlier
        labels = ends.new_tensor([1, 1, 0, 0]).repeat_interleave(BATCH // len(pools))
        optim = adam(self.parameters(), LEARNING_RATE)
        for done in range(updates):
            optim.param_groups[0]["lr"] = LEARNING_RATE * (1 - done / updates)
            features = torch.cat([pool[torch.randint(len(pool), (BATCH // len(pools),))] for pool in pools])
            logits = self.network(features + INPUT_NOISE * torch.randn_like(features))[:, 0]
            gradient_step(optim, binary_cross_entropy_with_logits(logits, labels))


def _ends_and_rest(demonstrations: Sequence[Trajectory]) -> tuple[Tensor, Tensor]:
    """A last observation that was not recorded is a copy of the one before, which is then no negative."""
    ends = torch.stack([one.features[-1] for one in demonstrations])
    rest = [one.features[(one.features != one.features[-1]).any(1)] for one in demonstrations]
    require(sum(map(len, rest)), "learned_reward needs demonstrations in which the observation changes")
    return ends, torch.cat(rest)


class DetectedSuccess(gym.Wrapper):
    """For evaluation: the last step pays the episode's discounted learned reward, and reports the detection.

    Each episode appends to `verdicts` whether the detector saw success at its last step, whether the
    environment reported one there, and whether it did at any step. Without a flag, a reward above 0 is one.
    """

    def __init__(
        self, env: gym.Env, clone: Clone, detector: SuccessDetector, gamma: float, verdicts: list[Any]
    ) -> None:
        super().__init__(env)
        self._clone, self._detector, self._gamma, self._verdicts = clone, detector, gamma, verdicts

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        obs, _ = self.env.reset(**kwargs)
        self._seen, self._succeeded = [self._clone.observations.flatten(obs)], False
        return obs, {"success": False}

    @torch.no_grad()
    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self._seen.append(self._clone.observations.flatten(obs))
        succeeds = next((info[key] for key in SUCCESS_KEYS if key in info), float(reward) > 0)
        self._succeeded |= succeeds
        if not (terminated or truncated) or info.get(TAKEOVER):
            return obs, 0.0, terminated, truncated, {"success": False}
        features = self._clone.features(self._clone.observations.standardize(torch.stack(self._seen)))
        rew = self._detector.rewarded(Trajectory(features, features[:0], None, terminated), self._gamma).rew
        assert rew is not None
        self._verdicts.append((detected := bool(rew[-1]), succeeds, self._succeeded))
        earned = float(discounted_returns(rew.numpy(), self._gamma)[0])
        return obs, earned, terminated, truncated, {"success": detected}

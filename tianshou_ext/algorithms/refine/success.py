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

WIDTHS, LEARNING_RATE, BATCH = [64, 64], 2e-3, 132
UPDATES, REFIT_UPDATES = 1_500, 500
# Times the difference between two last observations, so that it blurs only what those do not agree on.
INPUT_NOISE = 0.15
MIXTURES = 4_096
APPROACH = 1 / 6  # the last share of a demonstration, which shows what is nearly a success
# In logits. The score so pays a little for a near miss, and goes on rising where success is already likely.
SCORE_MIDPOINT, SCORE_SCALE = 3.0, 2.5
HELD_OUT = 0.2
LEAST_DEMONSTRATIONS = 5


class SuccessDetector(nn.Module):
    """Tells the demonstrations' last observations from their earlier ones, and from those of failed episodes.

    It is trained by cross-entropy, with both classes weighted alike, as in VICE (Fu et al. 2018). For
    features [N, F] it gives logits [N], which are above 0 where it sees success.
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
        return self.network(features)[:, 0]

    def rewarded(self, trajectory: Trajectory, gamma: float) -> Trajectory:
        """Each step earns (1 − γ) times the score that it leads to. A terminal state counts for ever."""
        scores = ((self(trajectory.features[1:]) - SCORE_MIDPOINT) / SCORE_SCALE).sigmoid()
        rew = (1 - gamma) * scores.double().cpu()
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
        self._train(shuffled[n_held_out:], [], UPDATES, mixing=False)
        ends, rest = _ends_and_rest(shuffled[:n_held_out])
        found, false_alarms = ((self(x) > 0).float().mean() for x in (ends, torch.cat(rest)))
        self.recall.copy_(found)
        self.precision.copy_((found / (found + false_alarms)).nan_to_num())
        self._train(shuffled, [], UPDATES)

    def refit(self, demonstrations: Sequence[Trajectory], episodes: Sequence[Trajectory]) -> None:
        """Those of the policy's `episodes` that end in no detected success count as failures throughout."""
        failures = [one.features for one in episodes if self(one.features[-1:]) <= 0]
        self._train(demonstrations, failures, REFIT_UPDATES)

    def _train(
        self, demonstrations: Sequence[Trajectory], failures: list[Tensor], updates: int, mixing: bool = True
    ) -> None:
        ends, rest = _ends_and_rest(demonstrations)
        earlier, nearly = torch.cat(rest), torch.cat([one[int((1 - APPROACH) * len(one)) :] for one in rest])
        successes = self._between(ends) if mixing else ends
        pools = successes, successes, successes, nearly, earlier, torch.cat(failures) if failures else earlier
        labels = ends.new_tensor([1, 1, 1, 0, 0, 0]).repeat_interleave(BATCH // len(pools))
        optim = adam(self.parameters(), LEARNING_RATE)
        for done in range(updates):
            optim.param_groups[0]["lr"] = LEARNING_RATE * (1 - done / updates)
            features = torch.cat([pool[torch.randint(len(pool), (BATCH // len(pools),))] for pool in pools])
            first, second = ends[torch.randint(len(ends), (2, len(features)))]
            logits = self.network(features + INPUT_NOISE * (first - second))[:, 0]
            gradient_step(optim, binary_cross_entropy_with_logits(logits, labels))

    def _between(self, ends: Tensor) -> Tensor:
        """Points between two `ends`, but none that it takes for a failure, as between two separate goals.

        A demonstration that stops as soon as it succeeds shows only the rim of what counts as a success.
        """
        first, second = ends[torch.randint(len(ends), (2, MIXTURES))]
        mixed = first.lerp(second, torch.rand_like(first[:, :1]))
        return mixed.where(self(mixed)[:, None] > 0, first)


def _ends_and_rest(demonstrations: Sequence[Trajectory]) -> tuple[Tensor, list[Tensor]]:
    """A last observation that was not recorded is a copy of the one before, which is then no negative."""
    ends = torch.stack([one.features[-1] for one in demonstrations])
    rest = [one.features[(one.features != one.features[-1]).any(1)] for one in demonstrations]
    require(sum(map(len, rest)), "learned_reward needs demonstrations in which the observation changes")
    return ends, rest


class DetectedSuccess(gym.Wrapper):
    """For evaluation: the last step pays the episode's discounted learned reward, and reports the detection.

    A success at any step counts, as a demonstration would have ended there. Each episode appends to
    `verdicts` whether the detector saw one, whether the environment reported one at the last step, and
    whether it did at any. Without a flag, a reward above 0 is one.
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
        self._verdicts.append(
            (detected := bool(self._detector(features[1:]).max() > 0), succeeds, self._succeeded)
        )
        earned = float(discounted_returns(rew.numpy(), self._gamma)[0])
        return obs, earned, terminated, truncated, {"success": detected}

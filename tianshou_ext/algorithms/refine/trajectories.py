"""Episodes as the refiner keeps them, from recordings and from the rows of a replay buffer."""

from typing import Any, NamedTuple

import numpy as np
import torch
from tianshou.data import ReplayBuffer
from torch import Tensor

from tianshou_ext.algorithms.refine.replay import holds_features
from tianshou_ext.core.chunks import Clone
from tianshou_ext.data.episodes.episode import Episodes
from tianshou_ext.data.episodes.validation import policy_actions, select_observations
from tianshou_ext.data.sampling.corrections import judged_failures, shown_steps
from tianshou_ext.data.sampling.demonstrations import Demonstrations
from tianshou_ext.envs.info import TAKEOVER
from tianshou_ext.errors import require
from tianshou_ext.nn.inputs import previous_rows


class Trajectory(NamedTuple):
    """An episode of T steps as the networks see it. Without rewards, it is taken to end in success."""

    inputs: Tensor  # [T + 1, F]
    act: Tensor  # [T, width], normalised
    rew: Tensor | None  # [T]
    terminated: bool
    shown: Tensor | None = None  # [T]: the steps to imitate, where a recording has a verdict or take-overs


@torch.no_grad()
def read_demonstrations(recordings: Episodes, clone: Clone, with_rewards: bool) -> list[Trajectory]:
    """Without their pauses. Where the final observation was not recorded, the one before it stands in."""
    data = select_observations(recordings, clone.observations)
    episodes = [one for one in policy_actions(data, clone.env_action_space) if one.n_steps]
    require(episodes, "no demonstration has a step")
    if not with_rewards:  # as each one would be taken to end in success
        episodes = [
            one for one, failed in zip(episodes, judged_failures(episodes), strict=True) if not failed
        ]
    steps = Demonstrations(episodes, 1, clone.observations)
    features = steps.encoded(clone.observations, clone.features)
    inputs = clone.inputs(features, steps.numbers, steps.numbers[steps.previous])
    trajectories = []
    for episode, first, kept in zip(episodes, steps.first_rows, steps.steps, strict=True):
        rows = first + np.append(kept, episode.n_observations - 1)
        rew = np.ravel(np.asarray(episode.rew))[kept] if with_rewards else None
        act, terminated = np.asarray(episode.act)[kept], episode.terminated or not with_rewards
        trajectories.append(_trajectory(clone, inputs[rows], steps.numbers[rows], act, rew, terminated))
    for i, (episode, shown) in enumerate(zip(episodes, shown_steps(episodes, by_reward=False), strict=True)):
        if episode.success is not None or episode.takeover is not None:
            trajectories[i] = trajectories[i]._replace(shown=torch.tensor(shown[steps.steps[i]]))
    return trajectories


@torch.no_grad()
def read_rows(buffer: ReplayBuffer, rows: np.ndarray, clone: Clone) -> Trajectory:
    """One finished episode. In a buffer without `obs_next`, its last observation stands in for the next."""
    final = (buffer.obs if buffer.options["ignore_obs_next"] else buffer.obs_next)[rows[-1:]]
    parts, as_is = (buffer.obs[rows], final), holds_features(buffer)
    encoded = torch.cat([clone.input_noise.new_tensor(x) if as_is else encode(clone, x) for x in parts])
    features, numbers = encoded.tensor_split([clone.features.size], 1)
    inputs = clone.inputs(features, numbers, previous_rows(numbers))
    return _trajectory(
        clone, inputs, numbers, buffer.act[rows], buffer.rew[rows], bool(buffer.terminated[rows[-1]])
    )


def taken_over(buffer: ReplayBuffer, rows: np.ndarray) -> np.ndarray:
    """For each of the `rows`, whether a person steered. Only a robot's buffer records that."""
    flags = buffer._meta.get("info", {}).get(TAKEOVER)
    return np.zeros(len(rows), bool) if flags is None else flags[rows]


@torch.no_grad()
def encode(clone: Clone, obs: Any) -> Tensor:
    """[N, F + O]: the clone's features, and the observations' numbers as they are."""
    flat = clone.observations.flatten(obs)
    features = clone.features(clone.observations.standardize(flat))
    return torch.cat([features, flat[:, clone.observations.n_pixels :]], 1)


def _trajectory(
    clone: Clone, inputs: Tensor, numbers: Tensor, act: np.ndarray, rew: np.ndarray | None, terminated: bool
) -> Trajectory:
    normalized = clone.actions.normalize(numbers[:-1], inputs.new_tensor(act).reshape(len(act), -1))
    rewards = None if rew is None else torch.tensor(np.array(rew, float)).flatten()
    return Trajectory(inputs.contiguous(), normalized, rewards, terminated)

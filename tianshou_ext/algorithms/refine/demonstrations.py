"""Episodes as the refiner keeps them, from recordings and from the rows of a replay buffer."""

from functools import partial
from typing import Any

import numpy as np
import torch
from tianshou.data import ReplayBuffer
from torch import Tensor

from tianshou_ext.algorithms.refine.experience import Trajectory
from tianshou_ext.algorithms.refine.replay import holds_features
from tianshou_ext.core.chunks import Clone
from tianshou_ext.data.episodes import Episodes
from tianshou_ext.data.validation import policy_actions, select_observations
from tianshou_ext.errors import require


def require_rewards(data: Episodes, assume_success: bool) -> None:
    require(
        assume_success or data[0].rew is not None,
        "the demonstrations have no rewards: if each one ends in success, say so with "
        "--policy.assume_success true (in Python, assume_success=True). If the environment pays none "
        "either, pass --policy.learned_reward true",
    )


def read_demonstrations(recordings: Episodes, clone: Clone, assume_success: bool) -> list[Trajectory]:
    """Where the final observation was not recorded, the one before it stands in."""
    data = select_observations(recordings, clone.observations)
    require_rewards(data, assume_success)
    trajectories = []
    for episode in policy_actions(data, clone.action_space):
        if episode.n_steps:
            rows = np.minimum(np.arange(episode.n_steps + 1), episode.n_observations - 1)
            obs, rew = encode(clone, episode.obs)[rows], None if assume_success else episode.rew
            terminated = episode.terminated or assume_success
            trajectories.append(_trajectory(clone, obs, np.asarray(episode.act), rew, terminated))
    require(trajectories, "no demonstration has a step")
    return trajectories


def read_rows(buffer: ReplayBuffer, rows: np.ndarray, clone: Clone) -> Trajectory:
    """One finished episode. In a buffer without `obs_next`, its last observation stands in for the next."""
    final = (buffer.obs if buffer.options["ignore_obs_next"] else buffer.obs_next)[rows[-1:]]
    read = clone.input_noise.new_tensor if holds_features(buffer) else partial(encode, clone)
    obs = torch.cat([read(part) for part in (buffer.obs[rows], final)])
    return _trajectory(clone, obs, buffer.act[rows], buffer.rew[rows], bool(buffer.terminated[rows[-1]]))


@torch.no_grad()
def encode(clone: Clone, obs: Any) -> Tensor:
    """[N, F + O]: the clone's features, and the observations' numbers as they are, for position targets."""
    flat = clone.observations.flatten(obs)
    features = clone.features(clone.observations.standardize(flat))
    return torch.cat([features, flat[:, clone.observations.n_pixels :]], 1)


def _trajectory(
    clone: Clone, obs: Tensor, act: np.ndarray, rew: np.ndarray | None, terminated: bool
) -> Trajectory:
    """`obs` are rows from `encode`."""
    features, numbers = obs[:, : clone.features.size].contiguous(), obs[:, clone.features.size :]
    taken = obs.new_tensor(act).reshape(len(act), -1)
    normalized = clone.actions.normalize(numbers[:-1], taken)
    rewards = None if rew is None else torch.tensor(np.array(rew, float)).flatten()
    return Trajectory(features, normalized, rewards, terminated)

"""Scoring a policy on recorded episodes, where there is no environment to play in."""

from typing import Any

import numpy as np
from tianshou.data import Batch

from tianshou_ext.core.policy import Learner
from tianshou_ext.data.episodes.episode import Episodes
from tianshou_ext.data.episodes.validation import check_action_shape, policy_actions
from tianshou_ext.data.sampling.action_error import action_errors
from tianshou_ext.errors import require
from tianshou_ext.host.action_spaces import CHOICES, column_bounds, flat_space, to_row
from tianshou_ext.nn.seeding import seeded
from tianshou_ext.runs.agent import Agent


def score_on_recordings(policy: Learner, data: Episodes, deterministic: bool, seed: int) -> dict[str, Any]:
    """The error of the actions that an `Agent` takes at the recorded observations."""
    data, space = policy.matched_data(data), policy.env_action_space
    recorded, predicted = _in_env_units(data, space), []
    require(sum(map(len, recorded)), "no episode has a step")
    agent = Agent(policy, deterministic, robot=False)
    with seeded(seed, policy.n_updates.device):
        for episode, act in zip(data, recorded, strict=True):
            obs = Batch(episode.obs) if isinstance(episode.obs, dict) else episode.obs
            agent.reset()
            predicted += [to_row(space, agent.act(_plain(obs[t])))[None] for t in range(len(act))]
    return {"episodes": len(data), **action_errors(predicted, recorded, space)}


def _plain(obs: Any) -> Any:
    return dict(obs.items()) if isinstance(obs, Batch) else obs


def _in_env_units(data: Episodes, space: Any) -> list[np.ndarray]:
    if isinstance(space, CHOICES):
        return [one.act + column_bounds(space)[0] for one in policy_actions(data, space)]
    check_action_shape(data, space := flat_space(space))
    if data.action_units == "env":  # as they are, even beyond the policy's bounds
        return [np.reshape(np.asarray(one.act), (-1, *space.shape)) for one in data]
    unit = [np.reshape(np.asarray(one.act), (-1, *space.shape)) for one in policy_actions(data, space)]
    return [space.low + (space.high - space.low) * (act + 1) / 2 for act in unit]

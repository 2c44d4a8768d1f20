"""Demonstrations as transitions over skills, to start a replay with or to pre-train on."""

from typing import Any

import numpy as np
from tianshou.data import Batch, ReplayBuffer

from tianshou_ext.data.episodes.episode import Episode
from tianshou_ext.data.episodes.validation import check_action_shape, with_unit_actions
from tianshou_ext.data.load import load_episodes
from tianshou_ext.data.sampling.windows import WindowBuffer
from tianshou_ext.envs.skills import SKILL_STEPS
from tianshou_ext.errors import require


def seed_replay(policy: Any, buffer: ReplayBuffer, demonstrations: Any) -> int:
    """Add `demonstrations` to the empty `buffer` of a policy over skills, and count the transitions.

    A transition is H steps, with their summed reward and the skill that the posterior encodes them as. An
    episode is added H times, once for each step that its first skill can start at.
    """
    require(not len(buffer), "seed the buffer before anything is collected into it")
    add_segments(buffer, skill_segments(policy, demonstrations))
    return len(buffer)


def add_segments(buffer: ReplayBuffer, segments: list[Batch]) -> None:
    """Each segment goes, whole, to the emptiest sub-buffer."""
    filled, subbuffers = np.zeros(getattr(buffer, "buffer_num", 1), int), []
    for segment in segments:
        subbuffers.append(filled.argmin())
        filled[subbuffers[-1]] += len(segment)
    require(filled.max() <= buffer.maxsize // len(filled), f"the buffer is too small for {filled.sum()} rows")
    for segment, subbuffer in zip(segments, subbuffers, strict=True):
        for row in range(len(segment)):
            buffer.add(segment[row : row + 1], buffer_ids=[subbuffer])


def skill_segments(policy: Any, demonstrations: Any, needs_rewards: bool = True) -> list[Batch]:
    """Each segment holds consecutive transitions, the last of which ends an episode."""
    skills: Any = getattr(policy, "skills", None)
    require(skills is not None, f"only a policy over skills can be seeded, not {type(policy).__name__}")
    data = policy.matched_data(load_episodes(demonstrations))
    require(
        data[0].rew is not None or not needs_rewards,
        "the demonstrations have no rewards, so they cannot seed a replay: pass --replay-data false to "
        "pre-train a planner on them",
    )
    check_action_shape(data, skills.action_space)
    segments = [
        segment
        for episode in with_unit_actions(data, skills.action_space)
        for segment in _segments(policy, episode)
    ]
    require(segments, "every demonstration is shorter than a skill")
    return segments


def _segments(policy: Any, episode: Episode) -> list[Batch]:
    """A skill that a termination cuts short is padded and kept, as it may hold the only reward."""
    skills, last = policy.skills, episode.n_observations - 1
    horizon, steps = skills.horizon, episode.n_steps if episode.terminated else last
    starts = np.arange(steps if episode.terminated else steps - horizon + 1)
    if not len(starts):
        return []
    stored, ends = WindowBuffer([episode], 1, skills.frames), np.minimum(starts + horizon, steps)
    window = np.minimum(starts[:, None] + np.arange(horizon), steps - 1)
    totals = np.cumsum(np.append(0, np.zeros(steps) if episode.rew is None else episode.rew))
    final = starts + horizon > starts[-1]
    rows = Batch(
        obs=stored.view(starts),
        act=policy.map_action_inverse(skills.encode(stored.view(window), stored.actions[window])),
        rew=totals[ends] - totals[starts],
        terminated=final & episode.terminated,
        truncated=final & (not episode.terminated),
        obs_next=stored.view(np.minimum(ends, last)),
        info={SKILL_STEPS: ends - starts},
    )
    return [rows[first::horizon] for first in range(min(horizon, len(starts)))]

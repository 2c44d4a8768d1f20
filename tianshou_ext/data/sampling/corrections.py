"""Which steps of a recording show the task, where it holds verdicts and a person's take-overs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tianshou_ext.data.episodes.arrays import take
from tianshou_ext.data.episodes.episode import Episode, by_task
from tianshou_ext.data.sampling.demonstrations import failures


def judged_failures(episodes: Sequence[Episode]) -> list[bool]:
    """Which were recorded as failures. If all of a task were, its flag may be too strict: then none is."""
    failed = np.array([one.success is False for one in episodes])
    for group in by_task(episodes):
        failed[group] &= not failed[group].all()
    return failed.tolist()


def shown_steps(episodes: Sequence[Episode], by_reward: bool = True) -> list[np.ndarray]:
    """For each episode, the steps [T] to imitate: all of a success, and none of a failure.

    Where a person took over, those are theirs alone, however it ended: the policy's led to the rescue.
    An episode without a verdict is judged `by_reward`, or else taken for a success.
    """
    unpaid = failures(episodes) if by_reward else [False] * len(episodes)
    return [
        np.full(one.n_steps, not (missed if one.success is None else failed))
        if one.takeover is None
        else np.asarray(one.takeover, bool)
        for one, missed, failed in zip(episodes, unpaid, judged_failures(episodes), strict=True)
    ]


def stretches(episode: Episode, shown: np.ndarray) -> list[Episode]:
    """Each unbroken stretch of the steps `shown` [T], as an episode."""
    if shown.all():
        return [episode]
    return [
        replace(
            episode,
            obs=take(episode.obs, slice(start, stop + 1)),
            act=take(episode.act, slice(start, stop)),
            rew=None if episode.rew is None else episode.rew[start:stop],
            terminated=episode.terminated and stop == len(shown),
            takeover=shown[start:stop],
        )
        for start, stop in np.flatnonzero(np.diff(shown, prepend=False, append=False)).reshape(-1, 2).tolist()
    ]

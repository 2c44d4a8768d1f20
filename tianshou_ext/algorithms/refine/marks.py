"""What logs say of their episodes' success, where that has to stand in for their rewards."""

import re
from dataclasses import replace

import numpy as np

from tianshou_ext.data.episodes.episode import Episodes
from tianshou_ext.data.sampling.demonstrations import MOST_REWARDS, failures

SUCCESS_FLAG = re.compile(r"((next|infos?)[./])?(is_)?success(es)?", re.IGNORECASE)


def _paid(data: Episodes) -> np.ndarray:
    """The different rewards."""
    return np.unique(np.concatenate([[] if one.rew is None else np.ravel(one.rew) for one in data]))


def tells_episodes_apart(data: Episodes) -> bool:
    """Whether the rewards vary, or else an episode can end, and so get more or less of the only one."""
    paid = _paid(data)
    return len(paid) > 1 or bool(paid.any() and any(one.terminated for one in data))


def unread_flag(data: Episodes) -> str | None:
    """The name of the source's success flags, if the episodes need them."""
    is_needed = not tells_episodes_apart(data) and not any(successes(data))
    return next(filter(SUCCESS_FLAG.fullmatch, data.unread), None) if is_needed else None


def successes(data: Episodes) -> list[bool]:
    """By the verdict that an episode was recorded with, or else by a sparse reward."""
    paid, failed = _paid(data), failures(list(data))
    all_earn = 1 < len(paid) <= MOST_REWARDS and all(paid[-1] in np.asarray(one.rew) for one in data)
    earned = [not one if any(failed) else all_earn for one in failed]
    return [got if one.success is None else one.success for one, got in zip(data, earned, strict=True)]


def paid_by(marks: list[bool], data: Episodes) -> Episodes:
    """An episode that is marked ends with a reward of 1, and nothing else is paid."""
    return data.with_episodes(
        replace(
            one,
            rew=(np.arange(one.n_steps) == one.n_steps - 1) * float(mark),
            terminated=one.terminated or mark,
        )
        for one, mark in zip(data, marks, strict=True)
    )

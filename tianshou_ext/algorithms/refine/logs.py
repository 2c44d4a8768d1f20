"""Refining with no environment: the replay stays empty, and the logs say which of their steps to clone."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from tianshou.data import Batch, ReplayBuffer
from torch import Tensor

from tianshou_ext.algorithms.refine import losses
from tianshou_ext.algorithms.refine.experience import ELITE, Experience
from tianshou_ext.algorithms.refine.trajectories import Trajectory

EXPECTILE = 0.9  # no later episode will take the best way, so the value has to count on it
CLONE_LR = 1.5e-3  # the clone may have far to go
ALIKE, BEST = 0.8, 0.9  # the share of the episodes that must do as well as this quantile of them
COMPARED = 100_000  # steps, in a round of cloning back


class Logs(ReplayBuffer):
    """What Tianshou's offline trainer samples from. The policy holds the episodes, so this is empty."""

    def __init__(self) -> None:
        super().__init__(size=1)

    def __bool__(self) -> bool:
        return True  # Tianshou 1.2 refuses an empty buffer

    def sample(self, batch_size: int | None) -> tuple[Batch, np.ndarray]:
        return Batch(), np.zeros(batch_size or 1, int)


def are_mixed(logs: Sequence[Trajectory], action_width: int) -> bool:
    """Whether the episodes differ in what they achieve, and not only in how soon.

    A reward that lasts counts once. Where every step costs the same, to end the episode is the achievement.
    The best episodes must be as many as an action's numbers, or a clone of them alone would overfit.
    """
    rewards = [one.rew.numpy() for one in logs if one.rew is not None]
    if math.ceil(ELITE * len(rewards)) < action_width:
        return False
    usual = np.median([rew[0] for rew in rewards])
    achieved = np.array([(rew - usual)[np.diff(rew, prepend=np.nan) != 0].sum() for rew in rewards])
    if not achieved.any():
        achieved = np.array([one.terminated and usual < 0 for one in logs], float)
    best = np.quantile(achieved, BEST, method="lower")
    return bool(best <= 0 or np.mean(achieved >= best) < ALIKE)


def sample_steps(experience: Experience, count: int) -> np.ndarray:
    """A quarter is from the episodes that did not fail, so that a rare reward is in every batch."""
    good = experience.good_demo_rows
    rows = np.random.randint(experience.n_demo_rows, size=count)
    rows[: count // 4] = good[np.random.randint(len(good), size=count // 4)]
    return rows


@torch.no_grad()
def steps_to_clone(experience: Experience, value: Callable[[Tensor], Tensor], count: int) -> np.ndarray:
    """`count` rows of the episodes that most exceeded the `value` of their start, drawn by their advantage.

    Whole episodes keep the clone to one way of doing the task. Single steps join the good parts of several.
    `value` is from inputs [N, F] to logits [N].
    """
    values, (first, last) = experience.returns.values(), experience.demo_ends()
    earned, weight_of_end = experience.act.new_tensor(experience.numbers[first, 2:4].T)
    got = earned + weight_of_end * values.unscale(value(experience.inputs_next[last]).sigmoid())
    excess = losses.advantage(values.scale(got), value(experience.inputs[first])).numpy(force=True)
    is_best = np.zeros(len(first), bool)
    for group in _tasks(experience.inputs[first], experience.inputs_next[last]):
        is_best[group[np.argsort(-excess[group], kind="stable")[: math.ceil(ELITE * len(group))]]] = True

    rows = np.append(sample_steps(experience, COMPARED), first[is_best])
    rows = rows[np.repeat(is_best, last + 1 - first)[rows]]
    advantages = []
    for part in np.array_split(rows, len(rows) // 4_096 + 1):
        steps = experience.transitions(part)
        target = losses.critic_target(
            steps.rew, steps.discount, value(steps.inputs_next), steps.floor, values
        )
        advantages.append(losses.advantage(target, value(steps.inputs)))
    return np.random.choice(rows, count, p=losses.cloning_odds(torch.cat(advantages)).numpy(force=True))


def tremble_too(experience: Experience, rows: np.ndarray) -> bool:
    """Whether actions jump after `rows` half as much as after any step. If not, dropout would only blur."""

    def tremor(some: np.ndarray) -> Tensor:
        return (experience.act[experience.next_row[some]] - experience.act[some]).square().mean()

    return bool(2 * tremor(rows[:COMPARED]) > tremor(np.arange(experience.n_demo_rows)))


def _tasks(starts: Tensor, ends: Tensor) -> list[np.ndarray]:
    """The episodes of each task, so that none is left out. A task is told by inputs that are on or off."""
    is_flag = ((starts == ends) & ((starts == starts.amin(0)) | (starts == starts.amax(0)))).all(0)
    flags = (starts == starts.amax(0))[:, is_flag].numpy(force=True)
    task = np.unique(np.pad(flags, [(0, 0), (0, 1)]), axis=0, return_inverse=True)[1].ravel()
    return [np.flatnonzero(task == one) for one in range(task.max() + 1)]

"""Demonstrations as people record them: which episodes and steps show the task, and which would mislead."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from tianshou.data import Batch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from tianshou_ext.data.episodes.episode import Episode, by_task
from tianshou_ext.data.episodes.outliers import filled_forward, wild_readings
from tianshou_ext.data.sampling.scaling import fit_scales
from tianshou_ext.data.sampling.windows import EpisodeBuffer
from tianshou_ext.errors import require
from tianshou_ext.host.batches import batch_of
from tianshou_ext.nn.normalizers import RunningNormalizer
from tianshou_ext.nn.observations import ObservationPreprocessor, leaves

MOST_REWARDS = 16  # distinct values of a sparse reward
WINDOW = 3  # steps over which motion is measured, so that it stands out from a sensor's noise
LONG_PAUSE, KEPT_OF_PAUSE = 8, 4  # steps
STILL, STEADY = 0.1, 0.25  # of the usual motion in a window, and of an action's standard deviation
PICTURE_CELLS, PICTURE_CHANGE = 16, 12  # along a side, and in levels of 255


def failures(episodes: Sequence[Episode]) -> list[bool]:
    """Which episodes missed a sparse reward that others of their task earned. Other rewards mark none."""
    failed = np.zeros(len(episodes), bool)
    for group in by_task(episodes):
        failed[group] = _failures([episodes[i] for i in group])
    return failed.tolist()


def held_out_episodes(episodes: Sequence[Episode], share: float) -> set[int]:
    """The indices of a random `share` of each task's episodes, but never of all."""
    held_out = set()
    for group in by_task(episodes):
        count = min(math.ceil(share * len(group)), len(group) - 1)
        held_out |= {group[i] for i in np.random.permutation(len(group))[:count]}
    return held_out


def _failures(episodes: Sequence[Episode]) -> list[bool]:
    if episodes[0].rew is None:
        return [False] * len(episodes)
    rewards = [np.ravel(np.asarray(one.rew)) for one in episodes]
    values, usual = np.unique(np.concatenate(rewards)), np.median([rew[0] for rew in rewards])
    if len(values) == 1:  # where every step costs the same, to end the episode is the reward
        earned = [one.terminated and usual < 0 for one in episodes]
    else:
        earned = [len(values) <= MOST_REWARDS and rew.max() > usual for rew in rewards]
    return [any(earned) and not one for one in earned]


class Demonstrations(EpisodeBuffer):
    """Samples steps uniformly: an observation, and the `horizon` actions that start there.

    A wait at the start of an episode is left out, and a long pause on the way is cut short. A clone could
    not tell when to end either, and would stall there.

    Attributes:
        numbers: every observation without its pixels, flat, not standardised and with no wild reading.
        measured: those of its columns that do not say which task it is.
        previous: for each row, the one before it. An episode's first stands in for its own.
        steps: for each episode, the steps that are kept.
        acted, actions: the rows of all those steps, and their actions [steps, A].
        chunks: [steps, horizon], which indexes both.
    """

    def __init__(
        self, episodes: Sequence[Episode], horizon: int, observations: ObservationPreprocessor
    ) -> None:
        super().__init__(episodes)
        recorded = self.numbers_of(observations)
        wild = wild_readings(rows := recorded.numpy(force=True), self.lengths)
        self.numbers, self.n_wild = recorded.new_tensor(filled_forward(rows, wild)), int(wild.sum())
        self.measured = self.numbers[:, : rows.shape[1] - observations.n_tasks]
        self.previous = np.arange(len(rows)) - 1
        self.previous[self.first_rows] += 1
        actions = [np.asarray(one.act, np.float32).reshape(one.n_steps, -1) for one in episodes]
        steps: dict[int, np.ndarray] = {}
        for group in by_task(episodes):  # one task's pace may be another's pause
            own = self._steps_of(group, episodes, actions, observations)
            steps |= zip(group, own, strict=True)
        self.steps = [steps[i] for i in range(len(episodes))]
        self.acted = np.concatenate(
            [first + kept for first, kept in zip(self.first_rows, self.steps, strict=True)]
        )
        self.actions = np.concatenate([act[kept] for act, kept in zip(actions, self.steps, strict=True)])
        self.n_paused = sum(map(len, actions)) - len(self.acted)
        counts = [len(kept) for kept in self.steps]
        self.episode_of_step = np.repeat(np.arange(len(counts)), counts)
        self.chunks = self.chunks_of(horizon)
        self._encoded: dict[ObservationPreprocessor, Tensor] = {}

    def chunks_of(self, size: int) -> np.ndarray:
        """[steps, size]: the steps of the chunk that starts at each. Past its episode, the last repeats."""
        last = np.searchsorted(self.episode_of_step, self.episode_of_step, side="right") - 1
        return np.minimum(np.arange(len(last))[:, None] + np.arange(size), last[:, None])

    def _steps_of(
        self,
        group: list[int],
        episodes: Sequence[Episode],
        actions: list[np.ndarray],
        observations: ObservationPreprocessor,
    ) -> Iterator[np.ndarray]:
        """Those to keep of each episode of a task. In a pause, numbers, action and reward hardly change."""
        measured, lengths = self.measured.cpu().split(self.lengths.tolist()), self.lengths[group]
        numbers, scales = torch.cat([measured[i] for i in group]), RunningNormalizer(self.measured.shape[1])
        if numbers.shape[1]:
            fit_scales(numbers, lengths, scales)
        scaled = np.split(scales(numbers).numpy(), np.cumsum(lengths)[:-1])
        motion = [np.linalg.norm(_change(x), axis=1) for x in scaled]
        usual, spread = (
            np.quantile(np.concatenate(motion), 0.9),
            np.concatenate([actions[i] for i in group]).std(0),
        )
        for i, rows, moved in zip(group, scaled, motion, strict=True):
            act = actions[i]
            idle = (np.maximum(abs(_change(act)), abs(_change(act, 1))) <= STEADY * spread).all(1)
            idle &= moved[: len(act)] <= STILL * usual
            if episodes[i].rew is not None:
                rew = np.ravel(np.asarray(episodes[i].rew))
                idle &= np.isclose(rew, np.append(rew[0], rew[:-1]), rtol=0.1)
            yield _without_pauses(
                idle, partial(self._has_paused, observations, self.first_rows[i], rows, usual)
            )

    def _has_paused(
        self,
        observations: ObservationPreprocessor,
        first: int,
        scaled: np.ndarray,
        usual_motion: float,
        run: slice,
    ) -> bool:
        """Slow work adds up to a distance, and a robot may wait for something that only a camera shows."""
        if np.linalg.norm(scaled[run.stop] - scaled[run.start]) > STEADY * usual_motion:
            return False
        parts = observations.tensors(self.view(first + np.array([run.start, run.stop])))
        cells = (adaptive_avg_pool2d(parts[path].diff(dim=0), PICTURE_CELLS) for path in observations.images)
        return all(change.abs().max() < PICTURE_CHANGE for change in cells)

    def changes(self, rows: Tensor) -> Tensor:
        """From each step's entry of `rows` [steps, C] to the next one of its episode."""
        return rows.diff(dim=0)[np.diff(self.episode_of_step) == 0]

    def encoded(self, observations: ObservationPreprocessor, encode: Callable[[Tensor], Tensor]) -> Tensor:
        """Every standardised row through `encode`, which must stay fixed: it reads each frame only once."""
        if observations not in self._encoded:
            rows = map(observations.standardize, self.flattened(observations))
            self._encoded[observations] = torch.cat(list(map(encode, rows)))
        return self._encoded[observations]

    def sample(self, batch_size: int | None) -> tuple[Batch, np.ndarray]:
        """`act` [B, horizon, A], the `numbers` at each and those `previous` to the first; and the steps.

        The observations are `view(acted[steps])`. Frames are slow to gather, so that is left to the caller.
        """
        steps = self.rng.integers(len(self.acted), size=batch_size or len(self.acted))
        rows = self.acted[chunks := self.chunks[steps]]
        numbers, previous = self.numbers[rows], self.numbers[self.previous[rows[:, 0]]]
        return batch_of(act=self.actions[chunks], numbers=numbers, previous=previous), steps


def _change(rows: np.ndarray, steps: int = WINDOW) -> np.ndarray:
    return rows[np.minimum(np.arange(len(rows)) + steps, len(rows) - 1)] - rows


def _without_pauses(idle: np.ndarray, has_paused: Callable[[slice], bool]) -> np.ndarray:
    """The steps to keep. A rest at the end stays, as it shows how to hold what was reached."""
    kept = np.ones(len(idle), bool)
    for start, stop in np.flatnonzero(np.diff(idle, prepend=False, append=False)).reshape(-1, 2).tolist():
        pause = slice(start, stop + WINDOW - 1)  # the last window is idle to its end
        is_long = not pause.start or pause.stop - pause.start >= LONG_PAUSE
        if is_long and pause.stop < len(idle) - 1 and has_paused(pause):
            kept[pause.start + (KEPT_OF_PAUSE if pause.start else 0) : pause.stop] = False
    return np.flatnonzero(kept)


def require_commands(episodes: Iterable[Episode]) -> None:
    """Refuse actions, in the environment's units, that are copies of a position which they should move."""
    obs, act = [], []
    for one in episodes:
        parts = [x for x in map(np.asarray, leaves(one.obs).values()) if x.dtype.kind == "f" and x.ndim <= 2]
        if parts and one.act is not None and one.n_observations > 1:
            obs.append(np.column_stack(parts))
            act.append(np.reshape(one.act, (one.n_steps, -1))[: len(obs[-1]) - 1])
    if not obs:
        return
    rows = slice(None, None, sum(map(len, act)) // 2_000 + 1)
    seen, sent = np.concatenate([x[:-1] for x in obs])[rows], np.concatenate(act)[rows].astype(float)
    moved = np.concatenate([np.diff(x, axis=0) for x in obs])[rows]
    for i, command in enumerate(sent.T):
        lead = command[:, None] - seen
        is_copy = abs(lead).mean(0) < 0.01 * abs(moved).mean(0)
        if is_copy.any() and len(np.unique(command)) > 1:
            # An action may be the position of a moving goal, if something else follows it.
            covariance = ((lead - lead.mean(0)) * moved).mean(0)
            follows = (
                ~is_copy & (covariance > 0.7 * lead.std(0) * moved.std(0)) & (lead.std(0) < command.std())
            )
            require(
                follows.any(),
                f"action {i} only repeats number {is_copy.argmax()} of its own observation, which tells the "
                "robot to stay where it is: record the commands, or take each action from the next row",
            )

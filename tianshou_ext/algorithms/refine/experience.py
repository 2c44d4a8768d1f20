"""What the refiner learns from: the demonstrations and the finished episodes of a replay buffer."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from tianshou.data import ReplayBuffer
from torch import Tensor

from tianshou_ext.algorithms.refine.config import RefineConfig
from tianshou_ext.algorithms.refine.losses import ValueRange, discounted_returns
from tianshou_ext.data.windows import chunk_rows
from tianshou_ext.envs.robot import TAKEOVER
from tianshou_ext.host.subbuffers import finished_episodes, rows_added
from tianshou_ext.kernels.refine import Table

HEADROOM = 1.1  # a sigmoid needs room above the best return
FINAL_STEPS = 5  # a reward that lasts this long before a time limit may last for ever
USUAL_QUANTILE = 0.1  # of an episode's rewards: what a step pays when nothing happens


class Trajectory(NamedTuple):
    """An episode of T steps as the networks see it. Without rewards, it is taken to end in success."""

    features: Tensor  # [T + 1, F]
    act: Tensor  # [T, A], normalised
    rew: Tensor | None  # [T]
    terminated: bool


class Transitions(NamedTuple):
    """From each step to the one `n_step` chunks later, or to the episode's last observation."""

    features: Tensor  # [B, F]
    chunk: Tensor  # [B, H, A], the actions that were taken
    cloned: Tensor  # [B, H, A], those that the clone would take
    features_next: Tensor
    cloned_next: Tensor
    rew: Tensor  # [B], the discounted sum on the way
    discount: Tensor  # [B], on the value at the end of the way; 0 after a termination


class Experience:
    """A table with a row for each step of the demonstrations, then one for each row of `buffer`.

    All of it follows from the buffer and the clone, so a resumed run rebuilds it exactly.
    The `human_rows` are those of the demonstrations, and those in which a person took over.
    """

    def __init__(
        self,
        demonstrations: list[Trajectory],
        buffer: ReplayBuffer,
        read: Callable[[ReplayBuffer, np.ndarray], Trajectory],
        clone: Callable[[Tensor], Tensor],
        chunk_size: int,
        gamma: float,
        config: RefineConfig,
        rewarded: Callable[[Trajectory, float], Trajectory] | None = None,
    ) -> None:
        """`rewarded` gives an episode other rewards than its own, for a discount."""
        self.buffer, self.read, self.clone, self.rewarded = buffer, read, clone, rewarded
        self.chunk_size, self.gamma, self.config = chunk_size, gamma, config
        assert config.n_step, "the policy resolves it"
        self.lookahead = config.n_step * chunk_size
        lengths = [len(one.act) for one in demonstrations]
        self.demo_rows = np.arange(sum(lengths))
        size, (features, act, *_) = len(self.demo_rows) + buffer.maxsize, demonstrations[0]
        state, chunk = features.shape[1:], (chunk_size, act.shape[1])
        shapes = (state, chunk, chunk, state, chunk, (), ())
        self.table = Transitions(*(features.new_empty(size, *shape) for shape in shapes))
        # A step's return is `returns` + `tail_weight`·tail + `success_weight`·best; see `_rank`.
        self.returns, self.tail_weight, self.success_weight = np.zeros((3, size))
        self.usual_reward, self.final_reward, self.reward_range = np.zeros((3, size))  # of the step's episode
        self.floor, self.values = np.zeros(size), ValueRange(0.0, 1.0)

        self._demos = np.split(self.demo_rows, np.cumsum(lengths)[:-1])
        for rows, trajectory in zip(self._demos, demonstrations, strict=True):
            self._write(rows, trajectory)
        self._is_listed = np.zeros(buffer.maxsize, bool)
        self._last_index = buffer.last_index.copy()
        self._list_episodes()

    def sync(self) -> None:
        """Take in the episodes that have finished since the last call, and drop the overwritten ones."""
        if np.array_equal(self.buffer.last_index, self._last_index):
            return
        added = rows_added(self.buffer, self._last_index)
        self._last_index, self._is_listed[added] = self.buffer.last_index.copy(), False
        if (self.buffer.done[added] | self._is_watched[added]).any():
            self._list_episodes()

    def sample(
        self, first: np.ndarray, second: np.ndarray, batch_size: int
    ) -> tuple[Transitions, np.ndarray]:
        """The transitions at `sample_rows`, with their floors."""
        rows = self.sample_rows(first, second, batch_size)
        index = torch.as_tensor(rows, device=self.table.rew.device)
        return Transitions(*(column.index_select(0, index) for column in self.table)), self.floor[rows]

    def sample_rows(self, first: np.ndarray, second: np.ndarray, batch_size: int) -> np.ndarray:
        """Half from the rows `first` and half from `second`, if there are any."""
        pools = ((first, batch_size // 2), (second if len(second) else first, batch_size - batch_size // 2))
        return np.concatenate([pool[np.random.randint(len(pool), size=n)] for pool, n in pools])

    @cached_property
    def arrays(self) -> Table:
        """The same memory, for the kernel."""
        columns = (column.flatten(1) if column.ndim > 1 else column for column in self.table)
        return Table(*(column.numpy() for column in columns), self.floor)  # type: ignore[call-arg]

    def relabel(self) -> None:
        """Call when the clone has changed."""
        for rows in (*self._demos, *self._online_episodes()):
            self._label(rows)

    def rescore(self) -> None:
        """Call when `rewarded` has changed."""
        for rows in (*self._demos, *self._online_episodes()):
            self._write(rows, self._trajectory(rows))
        self._list_episodes()

    def online_trajectories(self) -> list[Trajectory]:
        """Without their rewards."""
        return list(map(self._trajectory, self._online_episodes()))

    def _online_episodes(self) -> list[np.ndarray]:
        return np.split(self.online_rows, self._ends)[:-1]

    def _trajectory(self, rows: np.ndarray) -> Trajectory:
        table = self.table
        features = torch.cat([table.features[rows], table.features_next[rows[-1:]]])
        return Trajectory(features, table.chunk[rows, 0], None, not table.discount[rows[-1]])

    def _list_episodes(self) -> None:
        rows, lengths = finished_episodes(self.buffer)
        self._ends = np.cumsum(lengths)
        starts, self.online_rows = self._ends - lengths, len(self.demo_rows) + rows
        for i in np.flatnonzero(~self._is_listed[rows[starts]]):
            episode = slice(starts[i], self._ends[i])
            self._write(self.online_rows[episode], self.read(self.buffer, rows[episode]))
        taken_over = self.buffer._meta.get("info", {}).get(TAKEOVER)
        self.takeover_rows = (
            self.online_rows[:0] if taken_over is None else self.online_rows[taken_over[rows]]
        )
        self.human_rows = np.concatenate([self.demo_rows, self.takeover_rows])
        self._is_listed[:] = False
        self._is_listed[rows] = True
        # Writing to one of these rows loses an episode, or the end before one, or fills a ring.
        self._is_watched = self._is_listed | self.buffer.done
        self._is_watched[self.buffer.subbuffer_edges[1:] - 1] = True
        self._rank(starts, lengths)

    def _rank(self, starts: np.ndarray, lengths: np.ndarray) -> None:
        """Find every step's return, the range of those, and the best online episodes.

        After a time limit, an episode is taken to go on with the worst usual reward, which gives the `tail`.
        For the `best` return, which a declared success is worth too, it goes on as it ended.
        """
        rows = np.concatenate([self.demo_rows, self.online_rows])
        tail = min(self.usual_reward[rows].min(), 0) / (1 - self.gamma)
        returns, success = self.returns[rows] + self.tail_weight[rows] * tail, self.success_weight[rows]
        hoped = self.returns[rows] + self.tail_weight[rows] * self.final_reward[rows] / (1 - self.gamma)
        measured = success == 0
        worst = returns[measured].min(initial=tail)
        best = np.maximum(returns, hoped)[measured].max(initial=tail)
        resolution = 1e-6 * max(abs(worst), abs(best))
        if best - worst <= resolution:  # nothing has paid yet
            best = worst + 1 + abs(worst)
        self.floor[rows] = returns + success * best
        self.values = ValueRange(worst, worst + HEADROOM * (best - worst))

        scores = self.floor[self.online_rows[starts]]
        elite = np.zeros(len(scores), bool)
        elite[np.argsort(-scores, kind="stable")[: math.ceil(self.config.elite * len(scores))]] = True
        elite &= scores > worst + resolution
        self.elite_rows = self.online_rows[np.repeat(elite, lengths)]
        self.good_rows = np.concatenate([self.human_rows, self.elite_rows])
        if success.any() and self.reward_range[self.elite_rows].any():
            # The task pays on the way, so a declared success is undervalued.
            self.good_rows = np.concatenate([self.takeover_rows, self.elite_rows])

    def _write(self, rows: np.ndarray, trajectory: Trajectory) -> None:
        """Fill the `rows` of one episode."""
        features, act, rew, terminated = (
            self.rewarded(trajectory, self.gamma) if self.rewarded else trajectory
        )
        steps = np.arange(last := len(rows))
        following = np.minimum(steps + self.lookahead, last)
        discount, to_end = self.gamma ** (following - steps), self.gamma ** (last - steps)
        if rew is None:
            on_the_way = np.full(last, -np.inf)  # so that the floor alone is the target
            self.tail_weight[rows], self.success_weight[rows] = 1 - to_end / self.gamma, to_end / self.gamma
        else:
            returns = discounted_returns(rew.numpy(), self.gamma)
            on_the_way = returns[:-1] - discount * returns[following]
            self.usual_reward[rows] = self.reward_range[rows] = 0
            self.returns[rows], self.tail_weight[rows] = returns[:-1], 0 if terminated else to_end
            before_the_end = rew.numpy()[: last - terminated]
            if len(before_the_end):
                self.usual_reward[rows] = np.quantile(before_the_end, USUAL_QUANTILE, method="higher")
                self.reward_range[rows] = np.ptp(before_the_end)
            self.final_reward[rows] = rew[-FINAL_STEPS:].min().item()
        table = self.table
        table.features[rows], table.features_next[rows] = features[:-1], features[following]
        table.chunk[rows] = act[chunk_rows(last, self.chunk_size)]
        table.rew[rows] = act.new_tensor(on_the_way)
        table.discount[rows] = act.new_tensor(discount * ~(terminated & (following == last)))
        self._label(rows)

    @torch.no_grad()
    def _label(self, rows: np.ndarray) -> None:
        """One episode at a time, as the last digits of a matrix product depend on its shape."""
        table = self.table
        cloned = self.clone(self._trajectory(rows).features)
        following = np.minimum(np.arange(len(rows)) + self.lookahead, len(rows))
        table.cloned[rows], table.cloned_next[rows] = cloned[:-1], cloned[following]

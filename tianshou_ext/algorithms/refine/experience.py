"""What the refiner learns from: the demonstrations and the finished episodes of a replay buffer."""

import math
from bisect import bisect_left, insort
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from tianshou.data import ReplayBuffer
from torch import Tensor, nn

from tianshou_ext.algorithms.refine.losses import ValueRange, discounted_returns
from tianshou_ext.algorithms.refine.rewards import Rewards
from tianshou_ext.algorithms.refine.trajectories import Trajectory, taken_over
from tianshou_ext.data.episodes.episode import Episode
from tianshou_ext.data.sampling.demonstrations import failures
from tianshou_ext.host.subbuffers import EpisodeTracker

HEADROOM = 1.1  # a sigmoid needs room above the best return
FINAL_STEPS = 5  # a reward that lasts this long before a time limit may last for ever
USUAL_QUANTILE = 0.1  # of an episode's rewards: what a step pays when nothing happens
MOST_COMPARED = 1_000  # episodes, in a round of cloning back
ELITE = 0.3  # the share of the online episodes, the best ones, that are cloned back


class Transitions(NamedTuple):
    """From each step to the one `lookahead` later, or to the episode's last observation."""

    inputs: Tensor  # [B, F]
    chunks: Tensor  # [B, horizon, width], the actions that were taken
    inputs_next: Tensor
    rew: Tensor  # [B], the discounted sum on the way
    discount: Tensor  # [B], on the value at the end of the way; 0 after a termination
    floor: Tensor  # [B], the return that the episode really got


class Returns(nn.Module):
    """The extremes of all episodes so far. They are saved, as the episodes may be overwritten.

    After a time limit, an episode is taken to go on with the worst usual reward, which gives the `tail`.
    For the `best` return, which a declared success is worth too, it goes on as it ended.
    """

    extremes: Tensor
    pays_on_the_way: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("extremes", torch.tensor([0, 0, torch.finfo().min]))
        self.register_buffer("pays_on_the_way", torch.tensor(False))

    def include(self, tail: float, worst: float, best: float, pays_on_the_way: bool) -> None:
        self.pays_on_the_way |= pays_on_the_way
        known = self.extremes.tolist()
        self.extremes.copy_(torch.tensor([min(tail, known[0]), min(worst, known[1]), max(best, known[2])]))

    def bounds(self) -> tuple[float, float, float]:
        """The tail, the worst return and the best."""
        tail, worst, best = self.extremes.tolist()
        has_paid = best - worst > 1e-5 * abs(worst)
        return tail, worst, best if has_paid else worst + 1 + abs(worst)

    def values(self) -> ValueRange:
        _, worst, best = self.bounds()
        return ValueRange(*self.extremes.new_tensor([worst, worst + HEADROOM * (best - worst)]))


class Experience:
    """A table with a row for each step of the demonstrations, then one for each row of `buffer`.

    All of it follows from the buffer and `returns`, so a resumed run rebuilds it exactly.

    Args:
        read: gives the episode in some rows of the buffer.
        lookahead: the steps of rewards in a transition.
    """

    def __init__(
        self,
        demonstrations: list[Trajectory],
        buffer: ReplayBuffer,
        read: Callable[[ReplayBuffer, np.ndarray], Trajectory],
        rewards: Rewards,
        returns: Returns,
        horizon: int,
        lookahead: int,
    ) -> None:
        self.buffer, self.read, self.rewards, self.returns = buffer, read, rewards, returns
        self.horizon, self.lookahead, self.tracker = horizon, lookahead, EpisodeTracker(buffer)
        lengths = [len(one.act) for one in demonstrations]
        self.n_demo_rows = sum(lengths)
        size, (inputs, act, *_) = self.n_demo_rows + buffer.maxsize, demonstrations[0]
        self.inputs, self.inputs_next = inputs.new_empty(2, size, inputs.shape[1])
        self.act = act.new_empty(size, act.shape[1])
        self.next_row = np.zeros(size, int)  # an episode's last row is its own next
        # For each row: the rewards on the way and the discount; the return, and in it the weights of the
        # tail and of a declared success.
        self.numbers = np.zeros((size, 5))
        self.is_online = np.zeros(buffer.maxsize, bool)
        self.episodes: dict[
            int, tuple[np.ndarray, float]
        ] = {}  # by first row: the rows, and minus the return
        self.ranking: list[tuple[float, int]] = []  # of those episodes, the best first
        self.takeovers: dict[int, np.ndarray] = {}  # by first row: the rows in which a person steered

        self._demos = list(
            zip(np.split(np.arange(self.n_demo_rows), np.cumsum(lengths)[:-1]), demonstrations, strict=True)
        )
        self._write_demonstrations()
        recorded = [Episode(None, None, one.rew, one.terminated) for one in demonstrations]  # type: ignore[arg-type]
        shown = [
            np.full(len(one.act), not failed) if one.shown is None else one.shown.numpy(force=True)
            for one, failed in zip(demonstrations, failures(recorded), strict=True)
        ]
        self.good_demo_rows = np.flatnonzero(np.concatenate(shown))
        self._human_rows: np.ndarray | None = None

    def sync(self) -> None:
        """Take in the episodes that have finished since the last call, and drop the overwritten ones."""
        lost, new = self.tracker.changes()
        for rows in lost:
            self._drop(rows)
        for rows in new:
            self._add(rows, self.read(self.buffer, rows))

    def rescore(self) -> None:
        """Call when `rewards` have changed."""
        self._write_demonstrations()
        for trajectory, (rows, _) in zip(self.online_trajectories(), self._in_order(), strict=True):
            self._drop(rows - self.n_demo_rows)
            self._add(rows - self.n_demo_rows, trajectory)

    def online_trajectories(self) -> list[Trajectory]:
        """Without their rewards."""
        return [
            Trajectory(
                torch.cat([self.inputs[rows], self.inputs_next[rows[-1:]]]),
                self.act[rows],
                None,
                not self.numbers[rows[-1], 1],
            )
            for rows, _ in self._in_order()
        ]

    def _in_order(self) -> list[tuple[np.ndarray, float]]:
        return [self.episodes[first] for first in sorted(self.episodes)]

    def demo_ends(self) -> np.ndarray:
        """[2, episodes]: the first and the last row of each demonstration."""
        return np.array([rows[[0, -1]] for rows, _ in self._demos]).T

    # Sampling

    @property
    def n_earning(self) -> int:
        """Of the online episodes, those with more than the worst return."""
        _, worst, best = self.returns.bounds()
        return bisect_left(self.ranking, (-worst - 1e-5 * (best - worst),))

    def exceeding(self, expected: Callable[[Tensor], Tensor]) -> np.ndarray:
        """The rows of the episodes that most exceeded the return `expected` of their first inputs [N, F].

        Those with the highest returns would be the ones that started nearest to their goal.
        """
        compared = self.ranking[: self.n_earning : self.n_earning // MOST_COMPARED + 1]
        if not compared:
            return np.empty(0, int)
        costs, firsts = map(np.array, zip(*compared, strict=True))
        shortfalls = expected(self.inputs[firsts]).numpy(force=True) + costs
        count = math.ceil(ELITE * len(self.ranking) * len(compared) / self.n_earning)
        return np.concatenate(
            [self.episodes[first][0] for first in firsts[shortfalls.argsort()[:count]].tolist()]
        )

    @property
    def human_rows(self) -> np.ndarray:
        """Those of the demonstrations that did not fail, and those in which a person took over."""
        if self._human_rows is None:
            steered = [self.takeovers[first] for first in sorted(self.takeovers)]
            self._human_rows = np.concatenate([self.good_demo_rows, *steered])
        return self._human_rows

    def sample_earning(self, count: int) -> np.ndarray:
        """An episode uniformly, and then a step of it."""
        ranks, shares = np.random.randint(self.n_earning, size=count), np.random.rand(count)
        episodes = [self.episodes[self.ranking[rank][1]][0] for rank in ranks.tolist()]
        return np.array([rows[int(at * len(rows))] for rows, at in zip(episodes, shares, strict=True)], int)

    def sample_online(self, count: int) -> np.ndarray:
        rows = np.empty(0, int)
        while len(rows) < count:
            drawn = self.tracker.sample_rows(2 * count)
            rows = np.concatenate([rows, drawn[self.is_online[drawn]]])
        return self.n_demo_rows + rows[:count]

    def sample_for_critics(self, count: int) -> np.ndarray:
        """A quarter each from the demonstrations and earning episodes, and half from all online ones."""
        if not self.episodes:
            return np.random.randint(self.n_demo_rows, size=count)
        n_earning = count // 4 if self.n_earning else 0
        n_demo = 0 if self.undervalues_demonstrations else count // 2 - n_earning
        parts = [
            np.random.randint(self.n_demo_rows, size=n_demo),
            self.sample_online(count - n_demo - n_earning),
        ]
        return np.concatenate([*parts, self.sample_earning(n_earning)] if n_earning else parts)

    @property
    def undervalues_demonstrations(self) -> bool:
        """A declared success leaves out whatever the task pays on the way."""
        return self.rewards.declares_success and bool(self.returns.pays_on_the_way)

    def transitions(self, rows: np.ndarray) -> Transitions:
        chunks = [rows]
        while len(chunks) < self.horizon:
            chunks.append(self.next_row[chunks[-1]])
        tail, _, best = self.returns.bounds()
        numbers, index = self.numbers[rows], torch.as_tensor(np.stack(chunks, 1), device=self.act.device)
        floor = numbers[:, 2:] @ [1, tail, best]
        rew, discount, floor = self.act.new_tensor(np.stack([numbers[:, 0], numbers[:, 1], floor]))
        inputs, inputs_next = (x.index_select(0, index[:, 0]) for x in (self.inputs, self.inputs_next))
        act = self.act.index_select(0, index.flatten()).unflatten(0, index.shape)
        return Transitions(inputs, act, inputs_next, rew, discount, floor)

    # Writing

    def _write_demonstrations(self) -> None:
        for rows, trajectory in self._demos:
            self._write(rows, trajectory)

    def _add(self, buffer_rows: np.ndarray, trajectory: Trajectory) -> None:
        rows = self.n_demo_rows + buffer_rows
        first, rank = int(rows[0]), -self._write(rows, trajectory)
        self.is_online[buffer_rows], self.episodes[first] = True, (rows, rank)
        insort(self.ranking, (rank, first))
        if (steered := taken_over(self.buffer, buffer_rows)).any():
            self.takeovers[first], self._human_rows = rows[steered], None

    def _drop(self, buffer_rows: np.ndarray) -> None:
        first = self.n_demo_rows + int(buffer_rows[0])
        self.is_online[buffer_rows] = False
        del self.ranking[bisect_left(self.ranking, (self.episodes.pop(first)[1], first))]
        if self.takeovers.pop(first, None) is not None:
            self._human_rows = None

    def _write(self, rows: np.ndarray, trajectory: Trajectory) -> float:
        """Fill the `rows` of one episode, and give its return."""
        inputs, act, rew, terminated, _ = self.rewards.rewarded(trajectory)
        steps, gamma = np.arange(last := len(rows)), self.rewards.gamma
        following = np.minimum(steps + self.lookahead, last)
        discount, to_end, nothing = gamma ** (following - steps), gamma ** (last - steps), np.zeros(last)
        if rew is None:  # a reward of minus infinity leaves the floor as the target
            on_the_way, floor, total = nothing - np.inf, [nothing, 1 - to_end / gamma, to_end / gamma], 0.0
        else:
            returns, tail_weight = discounted_returns(rew.numpy(), gamma), to_end * (not terminated)
            on_the_way, floor = (
                returns[:-1] - discount * returns[following],
                [returns[:-1], tail_weight, nothing],
            )
            before_the_end = rew.numpy()[: last - terminated]
            usual = np.quantile(before_the_end, USUAL_QUANTILE, method="higher") if len(before_the_end) else 0
            tail, hope = min(usual, 0) / (1 - gamma), float(rew[-FINAL_STEPS:].min()) / (1 - gamma)
            least, most = (returns[:-1] + tail_weight * after for after in (tail, max(tail, hope)))
            self.returns.include(tail, min(tail, least.min()), most.max(), len(np.unique(before_the_end)) > 1)
            total = float(least[0])
        discount *= ~(terminated & (following == last))
        self.numbers[rows] = np.stack([on_the_way, discount, *floor], 1)
        self.inputs[rows], self.inputs_next[rows], self.act[rows] = inputs[:-1], inputs[following], act
        self.next_row[rows] = rows[np.minimum(steps + 1, last - 1)]
        return total

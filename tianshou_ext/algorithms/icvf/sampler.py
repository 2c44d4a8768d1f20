"""Transitions with an outcome and an intent, sampled from episodes of observations."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tianshou.data import Batch

from tianshou_ext.algorithms.icvf.config import ICVFConfig
from tianshou_ext.data.episodes.episode import Episode
from tianshou_ext.data.sampling.windows import EpisodeBuffer
from tianshou_ext.host.batches import batch_of

SameState = Callable[[Any, Any], np.ndarray]


class GoalBuffer(EpisodeBuffer):
    """A state is a row with a next observation, and a transition joins it to the row `stride` later.

    A goal is reached when it is the state's own row, or when `same_state` says so. Every episode must have
    two rows or more.
    """

    def __init__(
        self, episodes: Sequence[Episode], config: ICVFConfig, same_state: SameState | None = None
    ) -> None:
        super().__init__(episodes)
        self.config, self.same_state, self.stride = config, same_state, config.stride or 1
        self.final_row = np.repeat(self.first_rows + self.lengths - 1, self.lengths)
        self.last_state = self.final_row - (not config.final_observations)
        self.states = np.flatnonzero(np.arange(len(self)) <= self.last_state)

    def sample(self, batch_size: int | None) -> tuple[Batch, np.ndarray]:
        rows = self._any_states(batch_size or len(self))
        return self.transitions(rows, *self.sample_goals(rows)), rows

    def sample_goals(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of an outcome and of an intent for each of `rows`."""
        intents = self._sample(rows)
        same = self.rng.random(len(rows)) < self.config.p_same_goal
        return np.where(same, intents, self._sample(rows)), intents

    def transitions(self, rows: np.ndarray, outcomes: np.ndarray, intents: np.ndarray) -> Batch:
        obs, config = self.view(rows), self.config
        batch = {"obs": obs, "obs_next": self.view(np.minimum(rows + self.stride, self.final_row[rows]))}
        for name, goal_rows in (("outcome", outcomes), ("intent", intents)):
            goals = self.view(goal_rows)
            reached = (
                goal_rows == rows
                if self.same_state is None
                else np.asarray(self.same_state(obs, goals), bool)
            )
            batch[name] = goals
            batch[f"{name}_rew"] = config.goal_reward * reached + config.reward_shift
            batch[f"{name}_mask"] = ~(reached & config.terminal)
        return batch_of(**batch)

    def _any_states(self, count: int) -> np.ndarray:
        return self.states[self.rng.integers(len(self.states), size=count)]

    def _sample(self, rows: np.ndarray) -> np.ndarray:
        config, last = self.config, self.last_state[rows]
        ahead = np.ceil((last - rows) / self.stride)
        later = np.minimum(rows + self.stride * np.rint(self.rng.random(len(rows)) * ahead).astype(int), last)
        branch = self.rng.random(len(rows))
        random = branch >= config.p_current + config.p_future
        return np.where(branch < config.p_current, rows, np.where(random, self._any_states(len(rows)), later))

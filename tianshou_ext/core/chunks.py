"""Policies that choose several actions at once, and the protocol by which a clone is refined."""

from dataclasses import replace
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
import torch
from tianshou.data import Batch
from torch import Tensor, nn

from tianshou_ext.core.backend import Backend
from tianshou_ext.core.deployment import Deployment
from tianshou_ext.core.graph import Graph, TaskGraph
from tianshou_ext.core.policy import Learner, require_finite
from tianshou_ext.data.episodes.conditioning import conditioned, require_told_apart
from tianshou_ext.data.episodes.episode import Episodes
from tianshou_ext.data.episodes.tasks import listed_tasks
from tianshou_ext.data.load import load_episodes
from tianshou_ext.envs.skills import check_action_space
from tianshou_ext.errors import require
from tianshou_ext.host.action_spaces import CHOICES, COMPOSITE, column_bounds, flat_space, from_row, to_row
from tianshou_ext.host.batches import batch_of
from tianshou_ext.nn.actions import ActionNormalizer
from tianshou_ext.nn.heads import ChunkHeads, Sampling
from tianshou_ext.nn.inputs import NetworkInputs
from tianshou_ext.nn.observations import ObservationPreprocessor
from tianshou_ext.storage.spaces import space_to_data


class Clone(Protocol):
    """A policy fitted to demonstrations. Its next chunk is `heads.sample(read(obs, previous), …)`."""

    observation_space: gym.Space
    action_space: gym.spaces.Box
    bounds_from_data: bool
    deployment: Deployment
    observations: ObservationPreprocessor
    features: Any
    inputs: NetworkInputs
    heads: ChunkHeads
    actions: ActionNormalizer
    samplings: list[Sampling]  # the one that it acts by, and then others that are worth a try
    input_noise: Tensor  # the standard deviation of the noise on each input in training
    n_updates: Tensor

    @property
    def env_action_space(self) -> gym.Space: ...

    @property
    def dropout(self) -> float: ...

    def read(self, obs: Tensor, previous: Tensor) -> Tensor: ...

    def constructor_spec(self) -> dict[str, Any]: ...

    def notes(self) -> list[str]: ...


class ChunkedLearner(Learner):
    """Plans `chunk_size` actions from one observation, and plays them in turn before it plans again.

    The running chunk is in the collector's `state`, so a step of the policy is a step of the environment.

    Before `map_action`, an action is in [-1, 1], or in a space of choices alone, counted from 0. The
    `action_space` of a `Dict` or `Tuple` is one `Box` of its columns, and `env_action_space` is the original.
    """

    evaluation_envs = 4  # as it plans only at every few steps
    actions: ActionNormalizer
    inputs: NetworkInputs
    samplings: list[Sampling]

    def __init__(
        self,
        networks: dict[str, nn.Module | None],
        observation_space: gym.Space,
        action_space: gym.Space,
        backend: Backend,
    ) -> None:
        require(
            isinstance(action_space, gym.Space),
            f"action_space must be one Gymnasium space, not {action_space}",
        )
        self.discrete = isinstance(action_space, CHOICES)
        self._composite = action_space if isinstance(action_space, COMPOSITE) else None
        super().__init__(
            networks,
            observation_space=observation_space,
            action_space=flat_space(action_space),
            action_scaling=not self.discrete,
            action_bound_method=None if self.discrete else "clip",
            backend=backend,
        )
        self._first_choices = column_bounds(self.action_space)[0].reshape(self.action_space.shape)

    @property
    def sampling(self) -> Sampling:
        return self.samplings[0]

    @property
    def chunk_size(self) -> int:
        return self.sampling.chunk_size

    def plan(self, obs: Tensor, previous: Tensor, last: Tensor, deterministic: bool) -> Tensor:
        """Normalised chunks [N, chunk_size, width].

        `obs` [N, O] are from `observations.flatten`, and `previous` are the numbers of the step before.
        `last` are the chunks that were just played, or zeros.
        """
        raise NotImplementedError

    # Data

    def demonstrated(self, source: Any) -> Episodes:
        """The `matched_data` of anything that `load_episodes` reads, for the policy to do what that shows."""
        require_told_apart(episodes := load_episodes(source), self.observations, self.tasks)
        return self.matched_data(episodes)

    def matched_data(self, episodes: Episodes) -> Episodes:
        """With each episode's task and goal among its observations. The first data names the tasks."""
        tasks, is_new, count = (
            self.tasks or episodes.tasks,
            not self.deployment.schema,
            self.observations.n_tasks,
        )
        data = super().matched_data(conditioned(episodes, self.observations, tasks))
        if is_new and (schema := self.deployment.schema):
            tasks = tasks or {str(i): i for i in range(count)}  # as in a replay buffer of a `TaskEnv`
            self.deployment = replace(self.deployment, schema=replace(schema, tasks=tasks))
        return data

    # Acting

    @torch.inference_mode()
    def select_action(self, obs: Any, state: Batch | None, deterministic: bool) -> tuple[Tensor, Batch]:
        flat = self.eval().observations.flatten(obs)
        numbers = flat[:, self.observations.n_pixels :]
        if state is None:
            state = batch_of(**{name: x.repeat(len(flat), 0) for name, x in self.initial_state().items()})
        step, chunk = state.step, state.chunk
        if starts := np.flatnonzero(step == 0).tolist():
            rows = slice(None) if len(starts) == len(step) else starts  # a slice copies no pixels
            previous = self._previous(numbers, self.tensor(state.previous) if self.inputs.history else None)
            chunk = chunk.copy()
            planned = self.plan(flat[rows], previous[rows], self.tensor(chunk[rows]), deterministic)
            chunk[rows] = planned.numpy(force=True)
            require_finite(chunk)
        act = self.actions.denormalize(numbers, self.tensor(chunk[np.arange(len(step)), step]))
        remembered = {name: x.numpy(force=True) for name, x in self._remembered(numbers).items()}
        state = batch_of(step=(step + 1) % self.chunk_size, chunk=chunk, **remembered)
        return act.long() if self.discrete else act, state

    def interrupted(self, state: Batch, taken_over: np.ndarray) -> Batch:
        return batch_of(**vars(state) | {"step": np.where(taken_over, 0, state.step)})

    def initial_state(self) -> dict[str, np.ndarray]:
        chunk = np.zeros((1, self.chunk_size, self.actions.width), np.float32)
        state: dict[str, np.ndarray] = {"step": np.zeros(1, np.int64), "chunk": chunk}
        if self.inputs.history:
            state["previous"] = np.zeros((1, self.observations.n_numbers + 1), np.float32)
        return state

    def _remembered(self, numbers: Tensor) -> dict[str, Tensor]:
        """With history, the numbers and then a 1, which tells them from the zeros of a new episode."""
        return {"previous": nn.functional.pad(numbers, (0, 1), value=1.0)} if self.inputs.history else {}

    def _previous(self, numbers: Tensor, remembered: Tensor | None) -> Tensor:
        return numbers if remembered is None else remembered[:, :-1].where(remembered[:, -1:] > 0, numbers)

    # The environment's actions

    @property
    def env_action_space(self) -> gym.Space:
        return self._composite or self.action_space

    def action_bounds(self) -> Tensor:
        """[2, A]: what -1 and 1 stand for in each column."""
        return self.tensor(np.stack(column_bounds(self.action_space)[:2]))

    def check_env(self, env: gym.Env) -> None:
        self.observations.check_space(env.observation_space)
        if self.observations.n_tasks and self.tasks:
            ours, theirs = list(self.tasks), env.metadata.get("tasks", list(self.tasks))
            require(ours == theirs, f"the tasks should be {listed_tasks(ours)}, not {listed_tasks(theirs)}")
        check_action_space(self.env_action_space, env.action_space, self.bounds_from_data)

    def map_action(self, act: np.ndarray) -> np.ndarray:
        if self.discrete:
            return (act + self._first_choices).astype(self.action_space.dtype)
        act = super().map_action(act)
        if self._composite is None:
            return act
        return np.fromiter((from_row(self._composite, row) for row in act), object)

    def map_action_inverse(self, act: Any) -> np.ndarray:
        if self.discrete:
            return np.asarray(act).astype(np.int64) - self._first_choices
        rows = [to_row(self._composite, one) for one in act] if self._composite else act
        return super().map_action_inverse(np.asarray(rows)).astype(np.float32)  # type: ignore[misc]

    # Exporting and saving

    def graph(self) -> Graph:
        return TaskGraph(self) if self.observations.n_tasks else Graph(self)

    def traced_step(
        self, obs: dict[str, Tensor], state: dict[str, Tensor]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        flat, step = self.observations.flatten(obs), state["step"]
        numbers = flat[:, self.observations.n_pixels :]
        previous = self._previous(numbers, state.get("previous"))
        planned = self.plan(flat, previous, state["chunk"], self.acts_deterministically(None))
        chunk = state["chunk"].where(step > 0, planned)
        act = self.actions.denormalize(numbers, chunk.index_select(1, step)[:, 0])
        state = {"step": (step + 1) % self.chunk_size, "chunk": chunk, **self._remembered(numbers)}
        if self.discrete:
            return act.long().reshape(1, *self.action_space.shape) + torch.tensor(self._first_choices), state
        return self.traced_map_action(act), state

    def _constructor_args(self) -> dict[str, Any]:
        actions = space_to_data(self.env_action_space, boxes_only=False)
        return {
            "spaces": {"observation_space": space_to_data(self.observation_space), "action_space": actions}
        }

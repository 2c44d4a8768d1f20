"""Policies that choose several actions at once, and the protocol by which a clone is refined."""

import math
from typing import Any, Protocol, runtime_checkable

import gymnasium as gym
import numpy as np
import torch
from tianshou.data import Batch
from torch import Tensor, nn

from tianshou_ext.core.policy import Learner, require_finite
from tianshou_ext.errors import require
from tianshou_ext.host.batches import batch_of
from tianshou_ext.kernels.acting import CameraObservations, Observations
from tianshou_ext.kernels.cloning import play_chunks
from tianshou_ext.kernels.views import Views, needs
from tianshou_ext.nn.actions import ActionNormalizer
from tianshou_ext.nn.observations import ObservationPreprocessor


@runtime_checkable
class Clone(Protocol):
    """A policy fitted to demonstrations: `network(features(observations(obs)))` is its next chunk."""

    chunk_size: int
    observation_space: gym.Space
    action_space: gym.spaces.Box
    bounds_from_data: bool
    observations: ObservationPreprocessor
    actions: ActionNormalizer
    features: Any
    network: nn.Module
    custom_networks: list[str]
    input_noise: Tensor  # the standard deviation of the noise on each feature in training
    action_variance: Tensor  # its mean squared error there, for each dimension of a normalised action
    n_updates: Tensor

    def chunk_action(self, obs: Tensor, planned: Tensor) -> Tensor: ...

    def constructor_spec(self) -> dict[str, Any]: ...


class ChunkedLearner(Learner):
    """Plans `chunk_size` actions from one observation, and plays them in turn before it plans again.

    The running chunk is in the collector's `state`, so a step of the policy is a step of the environment.
    """

    chunk_size: int

    def plan(self, obs: Tensor, deterministic: bool) -> Tensor:
        """Chunks [N, H, A] for observations [N, O] from `observations.flatten`."""
        raise NotImplementedError

    def chunk_action(self, obs: Tensor, planned: Tensor) -> Tensor:
        """The actions before `map_action`, for one step [N, A] of the chunks and that step's observations."""
        raise NotImplementedError

    def select_action(self, obs: Any, state: Batch | None, deterministic: bool) -> tuple[Tensor, Batch]:
        flat = self.eval().observations.flatten(obs)
        if state is None:
            state = Batch({name: zeros.repeat(len(flat), 0) for name, zeros in self.initial_state().items()})
        step, chunk = state.step, self.tensor(state.chunk.copy())
        if starts := np.flatnonzero(step == 0).tolist():
            rows = slice(None) if len(starts) == len(step) else starts  # a slice copies no pixels
            chunk[rows] = self.plan(flat[rows], deterministic)
            require_finite(chunk)
        act = self.chunk_action(flat, chunk[torch.arange(len(flat)), torch.as_tensor(step)])
        return act, batch_of(step=(step + 1) % self.chunk_size, chunk=chunk.cpu().numpy())

    def initial_state(self) -> dict[str, np.ndarray]:
        chunk = np.zeros((1, self.chunk_size, math.prod(self.action_space.shape)), np.float32)
        return {"step": np.zeros(1, np.int64), "chunk": chunk}

    def traced_step(
        self, obs: dict[str, Tensor], state: dict[str, Tensor]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        flat, step = self.observations.flatten(obs), state["step"]
        chunk = state["chunk"].where(step > 0, self.plan(flat, deterministic=True))
        act = self.chunk_action(flat, chunk.index_select(1, step)[:, 0])
        return self.traced_map_action(act), {"step": (step + 1) % self.chunk_size, "chunk": chunk}


class ChunkActing:
    """`ChunkedLearner.select_action` on the kernels, for continuous actions."""

    def __init__(self, clone: Clone, views: Views) -> None:
        needs("network" not in clone.custom_networks, "the network is your own")
        self.observations: Observations | CameraObservations = (
            CameraObservations(views, clone.observations, clone.features)
            if clone.observations.images
            else Observations(views, clone.observations)
        )
        self.scaling = views.action_scaling(clone.actions)
        self.chunk_shape = clone.chunk_size, len(self.scaling.low)

    def plan(self, features: np.ndarray, deterministic: bool) -> np.ndarray:
        """Chunks [N, H, A] for features [N, F]."""
        raise NotImplementedError

    def __call__(self, obs: Any, state: Batch | None, deterministic: bool) -> tuple[np.ndarray, Batch]:
        flat, images = self.observations.split(obs)
        if state is None:
            step, chunk = np.zeros(len(flat), np.int64), np.zeros((len(flat), *self.chunk_shape), np.float32)
        else:
            step, chunk = state.step.astype(np.int64), state.chunk.astype(np.float32)
            require(
                chunk.shape == (len(flat), *self.chunk_shape), "the state is not that of these observations"
            )
        if starts := len(step) - np.count_nonzero(step):
            rows = slice(None) if starts == len(step) else step == 0
            seen = {path: part[rows] for path, part in images.items()}
            chunk[rows] = self.plan(self.observations.features(flat[rows].copy(), seen), deterministic)
            require_finite(chunk)
        act = np.empty((len(flat), self.chunk_shape[1]), np.float32)
        play_chunks(self.scaling, flat, chunk, step, act)
        return act, batch_of(step=step, chunk=chunk)

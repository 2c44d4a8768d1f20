"""Cloning on the kernels: when they apply, and what they are given."""

import math
from typing import Any

import numpy as np
import torch
from tianshou.data import ReplayBuffer

from tianshou_ext.core.chunks import ChunkActing
from tianshou_ext.data.windows import ChunkBuffer
from tianshou_ext.kernels.acting import Network, normal
from tianshou_ext.kernels.cloning import normalize_actions, update_clone
from tianshou_ext.kernels.replay import gather_parts
from tianshou_ext.kernels.rows import standardize
from tianshou_ext.kernels.views import Views, needs, zeros

VARIANCE_UPDATES = 50  # `action_variance` is the mean over about this many


class BCUpdates:
    def __init__(self, policy: Any, views: Views, buffer: ReplayBuffer, batch_size: int) -> None:
        needs(not policy.custom_networks, "the network is your own")
        needs(type(buffer) is ChunkBuffer, "the buffer is not the one that process_buffer returns")
        self.discrete, self.n_updates = policy.discrete, views.array(policy.n_updates)
        self.normalizer = views.normalizer(policy.observations)
        self.model = views.cloning(policy, policy.optim, batch_size)
        self.noise, self.variance = torch.from_numpy(self.model.noise), views.array(policy.action_variance)
        self.scaling = views.action_scaling(policy.actions)
        self.numbers = zeros(batch_size * policy.chunk_size, policy.observations.size)

    def __call__(self, buffer: ChunkBuffer, count: int) -> tuple[int, dict[str, float]]:
        model, numbers = self.model, buffer.numbers.numpy()
        chunks = buffer.chunks[buffer.sample_indices(len(model.features))]
        standardize(self.normalizer, gather_parts([numbers], buffer.acted[chunks[:, 0]], model.features))
        act = gather_parts([buffer.actions], chunks.ravel(), model.labels.reshape(chunks.size, -1))
        if not self.discrete:
            normalize_actions(
                self.scaling, gather_parts([numbers], buffer.acted[chunks.ravel()], self.numbers), act
            )
        self.noise.normal_()
        loss = update_clone(model, 1.0, self.discrete)
        if math.isfinite(loss):
            self.n_updates += 1
            if not self.discrete:
                self.variance += (model.variance - self.variance) / min(self.n_updates[0], VARIANCE_UPDATES)
        return 1, {"loss": loss}


class BCActing(ChunkActing):
    def __init__(self, policy: Any, views: Views) -> None:
        needs(not policy.discrete, "the actions are discrete")
        super().__init__(policy, views)
        self.network, self.variance = Network(views, policy.network), views.array(policy.action_variance)

    def plan(self, features: np.ndarray, deterministic: bool) -> np.ndarray:
        predicted = self.network(features).reshape(len(features), -1, len(self.variance))
        return predicted if deterministic else predicted + np.sqrt(self.variance) * normal(*predicted.shape)

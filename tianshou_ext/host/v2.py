"""Tianshou 2.x, which split `BasePolicy` in two: here one object is both `Policy` and `Algorithm`."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from tianshou import trainer as stock
from tianshou.algorithm.algorithm_base import (
    Algorithm,
    OfflineAlgorithm,
    OffPolicyAlgorithm,
    OnPolicyAlgorithm,
    Policy,
    TrainingStats,
)
from tianshou.data import Batch, ReplayBuffer
from torch import nn

from tianshou_ext.host.bare import bare_epochs
from tianshou_ext.host.updates import ManyUpdates

__all__ = [
    "BEFORE_COLLECT",
    "OffPolicyBase",
    "OffPolicyOrOfflineBase",
    "OfflineBase",
    "OnPolicyBase",
    "TrainingStats",
    "epochs",
]

BEFORE_COLLECT = "training_fn"  # the trainer's name for that callback


class _OwnPolicy(Algorithm):
    """An algorithm that is its own policy. It sits between the two stock constructors, so both run."""

    def __init__(self) -> None:
        super().__init__(policy=None)

    # As a plain attribute it would be a sub-module of itself, and `train` would never return.
    policy = property(lambda self: self, lambda self, _: None)
    # The stock pair mixes in optimisers, alters the caller's dict and fails inside a parent module.
    state_dict = nn.Module.state_dict
    load_state_dict = nn.Module.load_state_dict


class _Bridge(Policy, _OwnPolicy):
    """Forwards the hooks of 2.x to their names in 1.2."""

    def __init__(self, *, lr_scheduler: Any = None, **spaces_and_scaling: Any) -> None:
        super().__init__(**spaces_and_scaling)
        self.lr_scheduler = lr_scheduler

    @property
    def lr_scheduler(self) -> Any:
        return next(iter(self.lr_schedulers), None)

    @lr_scheduler.setter
    def lr_scheduler(self, scheduler: Any) -> None:
        self.lr_schedulers = [] if scheduler is None else [scheduler]

    @abstractmethod
    def forward(self, batch: Batch, state: Batch | None = None, **kwargs: Any) -> Batch: ...

    @abstractmethod
    def learn(self, batch: Batch, *args: Any, **kwargs: Any) -> TrainingStats: ...

    def process_buffer(self, buffer: ReplayBuffer) -> ReplayBuffer:
        return buffer

    def process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        return batch

    def post_process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> None:
        Algorithm._postprocess_batch(self, batch, buffer, indices)

    def exploration_noise(self, act: np.ndarray, batch: Batch) -> np.ndarray:
        return act

    def add_exploration_noise(self, act: np.ndarray, batch: Batch) -> np.ndarray:
        return self.exploration_noise(act, batch)

    def _preprocess_batch(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        return self.process_fn(batch, buffer, indices)

    def _postprocess_batch(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> None:
        self.post_process_fn(batch, buffer, indices)

    @property
    def _update_with_batch(self) -> Callable[..., TrainingStats]:
        return self.learn


class _Sampling(ManyUpdates, _Bridge):
    def update(self, buffer: ReplayBuffer, sample_size: int | None) -> TrainingStats:
        if buffer is None or not self.is_within_training_step:
            return super().update(buffer, sample_size)
        return self.update_many(buffer, sample_size, 1)


class _OnlineTrainer(stock.OnlineTrainer):
    def _collect_training_data(self) -> Any:
        """Skip the copy and scan of the whole buffer after every collect, unless the collector asks."""
        collector = self.params.training_collector
        if collector.raise_on_nan_in_buffer:
            return super()._collect_training_data()
        collector.buffer.hasnull = lambda: False
        try:
            return super()._collect_training_data()
        finally:
            del collector.buffer.hasnull  # so that the buffer still pickles


class _OnPolicyTrainer(_OnlineTrainer, stock.OnPolicyTrainer):
    pass


class _OffPolicyTrainer(_OnlineTrainer, stock.OffPolicyTrainer):
    def _update_step(self, collect_stats: Any) -> TrainingStats:
        """All the updates in one call, unless a subclass has an `update` of its own."""
        params, policy = self.params, self.algorithm
        count = round(params.update_step_num_gradient_steps_per_sample * collect_stats.n_collected_steps)
        if not count or type(policy).update is not _Sampling.update:
            return super()._update_step(collect_stats)
        stats = policy.update_many(params.training_collector.buffer, params.batch_size, count)
        self._update_moving_avg_stats_and_log_update_data(stats)
        self._policy_update_time += stats.train_time
        return stats


class OnPolicyBase(_Bridge, OnPolicyAlgorithm):
    def create_trainer(self, params: stock.OnPolicyTrainerParams) -> stock.OnPolicyTrainer:
        return _OnPolicyTrainer(self, params)


class OffPolicyBase(_Sampling, OffPolicyAlgorithm):
    def create_trainer(self, params: stock.OffPolicyTrainerParams) -> stock.OffPolicyTrainer:
        return _OffPolicyTrainer(self, params)


class OfflineBase(_Sampling, OfflineAlgorithm):
    pass


class OffPolicyOrOfflineBase(OffPolicyBase):
    def create_trainer(self, params: Any) -> Any:
        is_offline = isinstance(params, stock.OfflineTrainerParams)
        return stock.OfflineTrainer(self, params) if is_offline else super().create_trainer(params)


def epochs(
    policy: Any,
    source: Any,
    *,
    steps: int,
    batch_size: int,
    updates_per_step: float = 1.0,
    repeat: int = 1,
    logger: Any = None,
) -> Iterator[Any]:
    """The epochs of the stock trainer that suits `policy`, without end.

    Offline, `source` is a buffer and an epoch is `steps` updates. Online, it is a collector that has been
    reset, and an epoch is one collect of `steps` steps with its updates. The collector is not reset again:
    that would join each open episode in its buffer to the next one.
    """
    shared = {
        "epoch_num_steps": steps,
        "batch_size": batch_size,
        "logger": logger,
        "verbose": False,
        "show_progress": False,
    }
    online = {"training_collector": source, "collection_step_num_env_steps": steps}
    if offline := isinstance(source, ReplayBuffer):
        params = stock.OfflineTrainerParams(buffer=source, **shared)
    elif isinstance(policy, OffPolicyBase):
        params = stock.OffPolicyTrainerParams(
            update_step_num_gradient_steps_per_sample=updates_per_step, **online, **shared
        )
    else:
        params = stock.OnPolicyTrainerParams(update_step_num_repetitions=repeat, **online, **shared)
    trainer = policy.create_trainer(params)
    trainer.reset(reset_collectors=False)
    return bare_epochs(trainer, trainer._training_step, steps if offline else 1, logger)

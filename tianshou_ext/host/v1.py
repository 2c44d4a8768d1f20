"""Tianshou 1.2, whose `BasePolicy` is the protocol we write against."""

import sys
from collections.abc import Iterator
from typing import Any

from tianshou.data import ReplayBuffer
from tianshou.policy.base import BasePolicy, TrainingStats
from tianshou.trainer import OfflineTrainer, OffpolicyTrainer, OnpolicyTrainer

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

BEFORE_COLLECT = "train_fn"


class OnPolicyBase(BasePolicy):
    pass


class _Sampling(ManyUpdates, BasePolicy):
    @property
    def lr_schedulers(self) -> list[Any]:
        return [self.lr_scheduler] if self.lr_scheduler else []

    def update(self, sample_size: int | None, buffer: Any, **kwargs: Any) -> TrainingStats:
        if kwargs or buffer is None or not self.is_within_training_step:
            return super().update(sample_size, buffer, **kwargs)
        return self.update_many(buffer, sample_size, 1)


class OffPolicyBase(_Sampling):
    pass


class OfflineBase(_Sampling):
    pass


class OffPolicyOrOfflineBase(OffPolicyBase):
    pass


class _OffPolicyTrainer(OffpolicyTrainer):
    def policy_update_fn(self, collect_stats: Any) -> TrainingStats:
        count = round(self.update_per_step * collect_stats.n_collected_steps)
        if not count or type(self.policy).update is not _Sampling.update:
            return super().policy_update_fn(collect_stats)
        stats = self.policy.update_many(self.train_collector.buffer, self.batch_size, count)
        self._update_moving_avg_stats_and_log_update_data(stats)
        return stats


def epochs(
    policy: BasePolicy,
    source: Any,
    *,
    steps: int,
    batch_size: int,
    updates_per_step: float = 1.0,
    repeat: int = 1,
    logger: Any = None,
) -> Iterator[Any]:
    """See `tianshou_ext.host.v2.epochs`."""
    shared = {
        "max_epoch": sys.maxsize,
        "step_per_epoch": steps,
        "batch_size": batch_size,
        "logger": logger,
        "verbose": False,
        "show_progress": False,
    }
    online = {"train_collector": source, "step_per_collect": steps, "episode_per_test": 0}
    if offline := isinstance(source, ReplayBuffer):
        trainer = OfflineTrainer(policy, buffer=source, **shared)
    elif isinstance(policy, OffPolicyBase):
        trainer = _OffPolicyTrainer(policy, update_per_step=updates_per_step, **online, **shared)
    else:
        trainer = OnpolicyTrainer(policy, repeat_per_collect=repeat, **online, **shared)
    trainer.reset(reset_collectors=False)
    return bare_epochs(trainer, trainer.training_step, steps if offline else 1, logger)

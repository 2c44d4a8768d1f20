"""Tianshou 1.2, whose `BasePolicy` is the protocol we write against."""

import sys
from collections.abc import Iterator
from typing import Any

from tianshou.policy.base import BasePolicy, TrainingStats
from tianshou.trainer import OfflineTrainer, OffpolicyTrainer, OnpolicyTrainer

from tianshou_ext.host.bare import bare_epochs

__all__ = ["BEFORE_COLLECT", "OffPolicyBase", "OfflineBase", "OnPolicyBase", "TrainingStats", "epochs"]

BEFORE_COLLECT = "train_fn"


class OnPolicyBase(BasePolicy):
    pass


class _Sampling(BasePolicy):
    def kernel_updates(self, buffer: Any, batch_size: int | None, count: int) -> TrainingStats | None:
        """A policy may make `count` updates in a way of its own."""
        return None

    def update(self, sample_size: int | None, buffer: Any, **kwargs: Any) -> TrainingStats:
        return self.kernel_updates(buffer, sample_size, 1) or super().update(sample_size, buffer, **kwargs)


class OffPolicyBase(_Sampling):
    pass


class OfflineBase(_Sampling):
    pass


class _OffPolicyTrainer(OffpolicyTrainer):
    def policy_update_fn(self, collect_stats: Any) -> TrainingStats:
        count = round(self.update_per_step * collect_stats.n_collected_steps)
        stats = self.policy.kernel_updates(self.train_collector.buffer, self.batch_size, count)
        if stats is None:
            return super().policy_update_fn(collect_stats)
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
    if isinstance(policy, OfflineBase):
        trainer = OfflineTrainer(policy, buffer=source, **shared)
    elif isinstance(policy, OffPolicyBase):
        trainer = _OffPolicyTrainer(policy, update_per_step=updates_per_step, **online, **shared)
    else:
        trainer = OnpolicyTrainer(policy, repeat_per_collect=repeat, **online, **shared)
    trainer.reset(reset_collectors=False)
    return bare_epochs(
        trainer, trainer.training_step, steps if isinstance(policy, OfflineBase) else 1, logger
    )

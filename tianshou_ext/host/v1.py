"""Tianshou 1.2, whose `BasePolicy` is the protocol we write against."""

import sys
from collections.abc import Iterator
from typing import Any

from tianshou.policy.base import BasePolicy, TrainingStats
from tianshou.trainer import OfflineTrainer, OffpolicyTrainer, OnpolicyTrainer

__all__ = ["BEFORE_COLLECT", "OffPolicyBase", "OfflineBase", "OnPolicyBase", "TrainingStats", "epochs"]

BEFORE_COLLECT = "train_fn"


class OnPolicyBase(BasePolicy):
    pass


class OffPolicyBase(BasePolicy):
    pass


class OfflineBase(BasePolicy):
    pass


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
        trainer = OffpolicyTrainer(policy, update_per_step=updates_per_step, **online, **shared)
    else:
        trainer = OnpolicyTrainer(policy, repeat_per_collect=repeat, **online, **shared)
    trainer.reset(reset_collectors=False)
    return trainer

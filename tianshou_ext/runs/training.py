"""What every run does: seeding, the budget, evaluations, logs and checkpoints. And the offline run."""

import math
import random
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from tianshou_ext.errors import InputError
from tianshou_ext.host import epochs
from tianshou_ext.policies.base import Learner
from tianshou_ext.runs.config import OfflineConfig, RunConfig
from tianshou_ext.runs.folder import RunFolder
from tianshou_ext.runs.logger import RunLogger

LOG_ROWS = 100
# Each run draws its environments' seeds from its own block, so runs with different seeds share none.
SEED_BLOCK, EVAL_SEEDS, FINAL_SEEDS = 10_000, 5_000, 7_500


def first_seed(config: RunConfig) -> int:
    return config.seed * SEED_BLOCK % 2**31


def start(config: RunConfig, folder: RunFolder) -> None:
    """The first call of every recipe: check what is quick to check, and seed everything."""
    folder.require_free()
    try:
        torch.empty(0, device=config.device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"the device {config.device!r} cannot be used: {error}") from None
    torch.set_num_threads(config.threads)
    random.seed(config.seed)
    np.random.seed(config.seed)
    torch.manual_seed(config.seed)


class _Every:
    """Due once for each multiple of `interval`: at the last stop before a move of `stride` could pass it."""

    def __init__(self, interval: int, stride: int) -> None:
        self.interval, self.stride, self.passed = max(interval, 1), stride, 0

    def __call__(self, step: int) -> bool:
        before, self.passed = self.passed, (step + self.stride - 1) // self.interval
        return self.passed > before


def supervise(
    policy: Learner,
    config: RunConfig,
    folder: RunFolder,
    logger: RunLogger,
    progress: Iterator[int],
    stride: int,
    assess: Callable[[], float | None],
    report: Callable[[], None] = lambda: None,
    enough: float | None = None,
) -> int:
    """Follow `progress`, whose count grows by `stride` at most, as far as the budget allows.

    `assess` logs an evaluation and returns its score; `report` logs what else belongs in a row.
    A score of `enough` ends the run early.
    """
    eval_every = config.eval_every or config.steps // 10
    evaluation_due, row_due = _Every(eval_every, stride), _Every(config.steps // LOG_ROWS, stride)
    checkpoint_due = _Every(config.checkpoint_every or eval_every, stride)
    best = -math.inf
    with folder.freed_if_nothing_is_saved(), closing(logger):
        for step in progress:
            last = step + stride > config.steps
            evaluate = evaluation_due(step) or last
            if evaluate and (score := assess()) is not None and score >= best:
                best = score
                policy.save(folder.best)
                last |= enough is not None and score >= enough
            if row_due(step) or evaluate:
                report()
                logger.write_row(step)
            if checkpoint_due(step) or last:
                policy.save(folder.checkpoint)
            logger.advance(step)
            if last:
                break
    return step


def train_offline(policy: Any, data: Any, config: OfflineConfig, folder: RunFolder) -> dict[str, Any]:
    """Make `config.steps` updates. The caller adds to the result and finishes the folder."""
    began = time.monotonic()
    buffer = policy.process_buffer(data)
    if config.decay_lr:
        policy.lr_scheduler = torch.optim.lr_scheduler.LinearLR(policy.optim, 1.0, 0.02, config.steps)
    folder.create(asdict(config))
    logger = RunLogger(folder, "updates", config.steps, config.progress)
    validation: dict[str, float] = {}

    def assess() -> float | None:
        validation.update(policy.validate())
        logger.record("validation", validation)
        return -validation["loss"] if "loss" in validation else None

    stride = math.gcd(10, config.steps, config.eval_every or 0, config.checkpoint_every or 0)
    trainer = epochs(policy, buffer, steps=stride, batch_size=config.batch_size, logger=logger)
    updates = supervise(
        policy, config, folder, logger, (int(policy.n_updates) for _ in trainer), stride, assess
    )
    return {"env_steps": 0, "updates": updates, "validation": validation, "seconds": time.monotonic() - began}

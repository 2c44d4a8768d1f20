"""What every run does: seeding, the budget, evaluations, logs and checkpoints. And the offline run."""

import math
import random
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict
from functools import wraps
from typing import Any, TypeVar

import numpy as np
import torch
from tianshou.data import Collector, ReplayBuffer

from tianshou_ext.core.policy import Learner
from tianshou_ext.errors import InputError
from tianshou_ext.host import epochs
from tianshou_ext.interrupts import GRACE, Interrupted, stoppable
from tianshou_ext.runs.config import OfflineConfig, RunConfig
from tianshou_ext.runs.folder import RunFolder
from tianshou_ext.runs.logger import RunLogger
from tianshou_ext.runs.record import describe
from tianshou_ext.runs.resume.state import TrainingState

LOG_ROWS = 100
# Each run draws its environments' seeds from its own block, so runs with different seeds share none.
SEED_BLOCK, EVAL_SEEDS, FINAL_SEEDS = 10_000, 5_000, 7_500

Config = TypeVar("Config", bound=RunConfig)
Recipe = Callable[[Config, RunFolder], dict[str, Any]]


def first_seed(config: RunConfig) -> int:
    return config.seed * SEED_BLOCK % 2**31


def recipe(train: Recipe[Config]) -> Recipe[Config]:
    """Hold the folder, seed everything, and write the result. A finished run only gives its result.

    A run that goes on is set up again from its seed, and then `Supervisor` restores the checkpoint.
    """

    @wraps(train)
    def run(config: Config, folder: RunFolder) -> dict[str, Any]:
        with folder.opened(asdict(config), describe) as finished:
            if finished:
                return folder.read(folder.result)
            try:
                torch.empty(0, device=config.device)
            except (RuntimeError, AssertionError) as error:
                raise InputError(f"the device {config.device!r} cannot be used: {error}") from None
            torch.set_num_threads(config.threads)
            random.seed(config.seed)
            np.random.seed(config.seed)
            torch.manual_seed(config.seed)
            return folder.finish(train(config, folder))

    return run


class Supervisor:
    """Restores the run's checkpoint if it has one, and then follows its training to the end of the budget."""

    def __init__(
        self, policy: Learner, source: Collector | ReplayBuffer, config: RunConfig, folder: RunFolder
    ) -> None:
        self.policy, self.config, self.folder = policy, config, folder
        self.state = TrainingState(folder, policy, source)
        saved = self.state.load() or {}
        self.state.rewind()
        self.step, self.best = saved.get("step", 0), saved.get("best", -math.inf)
        self.reviewed = saved.get("reviewed", 0)  # the last step whose evaluation and row, if due, are done
        self._began = time.monotonic() - saved.get("seconds", 0)
        folder.create(asdict(config))
        unit, total = "env_steps" if self.state.collection else "updates", config.steps
        self.logger = RunLogger(folder, unit, total if config.progress else None, saved.get("log"))

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def follow(
        self,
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
        config, logger = self.config, self.logger
        eval_every = config.eval_every or config.steps // 10

        def over() -> bool:
            return self.step + stride > config.steps or (enough is not None and self.best >= enough)

        def due(interval: int) -> bool:
            """Once for each multiple of `interval`: at the last stop before a move could pass it."""
            before, now = (x and (x + stride - 1) // max(interval, 1) for x in (self.reviewed, self.step))
            return over() or now > before

        def save() -> None:
            counters = {name: getattr(self, name) for name in ("step", "reviewed", "best", "seconds")}
            self.state.save(self.step, counters | {"log": logger.state()})

        with closing(logger), stoppable(GRACE) as stop:
            while self.reviewed < self.step or not over():
                if self.reviewed == self.step:
                    self.step = next(progress)
                evaluate, row = due(eval_every), due(config.steps // LOG_ROWS)
                try:
                    score = assess() if evaluate else None
                except Interrupted:  # an evaluation changes nothing, so it can be owed
                    stop.take()
                    save()
                    raise
                if score is not None and score >= self.best:
                    self.best = score
                    self.policy.save(self.folder.best)
                if row or evaluate:
                    report()
                    logger.write_row(self.step)
                logger.advance(self.step)
                checkpoint, self.reviewed = due(config.checkpoint_every or eval_every), self.step
                if (stopping := stop.take()) or checkpoint:
                    save()
                if stopping:
                    break
        return self.step


def train_offline(policy: Any, data: Any, config: OfflineConfig, folder: RunFolder) -> dict[str, Any]:
    """Make `config.steps` updates. The caller adds to the result."""
    buffer = policy.process_buffer(data)
    if config.decay_lr:
        policy.lr_scheduler = torch.optim.lr_scheduler.LambdaLR(
            policy.optim, lambda done: 1 - 0.98 * done / config.steps
        )
    run = Supervisor(policy, buffer, config, folder)

    def assess() -> float | None:
        run.logger.record("validation", validation := policy.validate())
        return -validation["loss"] if "loss" in validation else None

    stride = math.gcd(10, config.steps, run.step, config.eval_every or 0, config.checkpoint_every or 0)
    trainer = epochs(policy, buffer, steps=stride, batch_size=config.batch_size, logger=run.logger)
    updates = run.follow((int(policy.n_updates) for _ in trainer), stride, assess)
    return {"env_steps": 0, "updates": updates, "validation": policy.validate(), "seconds": run.seconds}

"""Resuming for a script of your own, through the callbacks of Tianshou's trainer."""

import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from tianshou.data import Collector, ReplayBuffer
from tianshou.utils import LazyLogger

from tianshou_ext.config.paths import defaults_of
from tianshou_ext.core.policy import Learner
from tianshou_ext.data.sampling.windows import EpisodeBuffer
from tianshou_ext.errors import require
from tianshou_ext.host import BEFORE_COLLECT
from tianshou_ext.interrupts import GRACE, Interrupted, Stop, stoppable
from tianshou_ext.runs.folder import RunFolder
from tianshou_ext.runs.logger import RunLogger
from tianshou_ext.runs.record import describe
from tianshou_ext.runs.resume.generators import generator_states, set_generator_states
from tianshou_ext.runs.resume.state import TrainingState


@contextmanager
def resumable(
    out: str | os.PathLike[str],
    policy: Learner,
    source: Collector | ReplayBuffer,
    config: dict[str, Any] | None = None,
) -> Iterator["Callbacks"]:
    """Save all of training to the run folder `out` after each epoch, and go on from there next time.

        with resumable("runs/mine", policy, collector) as run:
            policy.run_training(OffPolicyTrainerParams(..., **run.callbacks()))

    Entering restores the policy and the replay. `run.epoch` counts the epochs done, and `run.finished` says
    whether the block ran to its end before. A signal, such as Ctrl-C, ends the script and says how to go on.

    Args:
        source: the training collector, or for an offline policy what its `process_buffer` returns.
        config: your own settings, such as `seed`. A change in them, or in the policy's options, is refused.
    """
    require(isinstance(policy, Learner), f"{type(policy).__name__} is not a policy of tianshou-ext")
    require(
        isinstance(source, Collector | EpisodeBuffer),
        "source must be the training collector, or the buffer that policy.process_buffer returns",
    )
    folder, spec = RunFolder(out), policy.constructor_spec()
    options = {"recipe": spec["policy"], **(config or {}), "policy": spec["options"]}
    try:
        with (
            folder.opened(options, describe, {"policy": defaults_of(type(policy.config))}) as finished,
            stoppable(GRACE) as stop,
        ):
            state = TrainingState(folder, policy, source)
            saved = state.load() or {}
            folder.create(options)
            run = Callbacks(folder, state, saved, stop, finished)
            with closing(run.rows):
                yield run
            if run.result and not stop.take():
                folder.finish(run.result)
    except Interrupted as interruption:
        print(f"{interruption}: run the script again to go on from {folder.path}", file=sys.stderr)
        raise SystemExit(interruption.exit_status) from None


class Callbacks:
    """Stands in for the trainer's logger, which is the one object that hears of every epoch and test."""

    def __init__(
        self, folder: RunFolder, state: TrainingState, saved: dict[str, Any], stop: Stop, finished: bool
    ) -> None:
        self.folder, self.state, self.stop, self.finished = folder, state, stop, finished
        self.logger, self.best = LazyLogger(), saved.get("best", -math.inf)
        self.counters, self.result = saved.get("counters", (0, 0, 0)), saved.get("result", {})
        self.rows = RunLogger(folder, "env_steps" if state.collection else "updates", saved=saved.get("log"))
        self._started, self._generators = False, dict[str, Any]()

    @property
    def epoch(self) -> int:
        return self.counters[0]

    def callbacks(self, logger: Any = None, before_collect: Callable[[int, int], None] | None = None) -> dict:
        """Keyword arguments for the trainer. Your own logger and `training_fn` go here, not beside them."""
        require(self.state.collection or not before_collect, "an offline trainer has no `before_collect`")
        self.logger = logger or self.logger

        def before_each_collect(epoch: int, env_step: int) -> None:
            self._train()
            if before_collect:
                before_collect(epoch, env_step)

        online = {BEFORE_COLLECT: before_each_collect} if self.state.collection else {}
        return {"logger": self, "resume_from_log": True, **online}

    def __getattr__(self, name: str) -> Any:
        return getattr(self.logger, name)

    def restore_data(self) -> tuple[int, int, int]:
        if not self.state.collection:
            self.state.rewind()
        self._hold_generators()
        return self.counters

    def log_update_data(self, log_data: dict[str, Any], step: int) -> None:
        self._train()
        self.rows.log_update_data(log_data, step)
        self.logger.log_update_data(log_data, step)

    def save_data(self, epoch: int, env_step: int, update_step: int, save_checkpoint_fn: Any = None) -> None:
        """Comes before the epoch's test."""
        self.counters = epoch, env_step, update_step
        self.logger.save_data(*self.counters, save_checkpoint_fn)
        self._hold_generators()

    def log_test_data(self, log_data: dict[str, Any], step: int) -> None:
        if self._generators:  # test environments are not saved, so tests must not move training's streams
            set_generator_states(self._generators, self.state.buffer, self.state.policy.n_updates.device)
        if self._started:
            returns = log_data["returns"]
            test = {"return": returns.mean(), "return_std": returns.std(), "length": log_data["lens"].mean()}
            self.result |= (test := {name: float(value) for name, value in test.items()})
            self.rows.record("eval", test)
            if self.result["return"] >= self.best:
                self.best = self.result["return"]
                self.state.save_policy(self.folder.best)
        self.logger.log_test_data(log_data, step)

    def log_info_data(self, log_data: dict[str, Any], step: int) -> None:
        """Comes at the very end of an epoch."""
        collection, updates = self.state.collection, int(self.state.policy.n_updates)
        self.result |= {"env_steps": collection.monitor.env_steps if collection else 0, "updates": updates}
        if collection:
            self.rows.record("train", collection.monitor.recent())
        self.rows.write_row(done := self.result[self.rows.unit])
        self.logger.log_info_data(log_data, step)
        self.stop.take()
        self.state.save(
            done,
            {"counters": self.counters, "best": self.best, "result": self.result, "log": self.rows.state()},
        )
        self._train()

    def _hold_generators(self) -> None:
        self._generators = generator_states(self.state.buffer, self.state.policy.n_updates.device)

    def _train(self) -> None:
        """Training goes on. The first time, this undoes the trainer's reset of the collector."""
        if self.stop.take():
            raise Interrupted(self.stop.number)
        if not self._started and self.state.collection:
            if not self.epoch:  # or the warm-up's open episodes would be joined to the new ones
                self.state.collection.cut_open_episodes()
            self.state.rewind()
        self._started, self._generators = True, {}

"""The one loop: train for an iteration, then evaluate, log and save whatever is due."""

import math
import random
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from tianshou_ext.core.summary import describe_result
from tianshou_ext.errors import import_extra
from tianshou_ext.interrupts import GRACE, Interrupted, Stop, stoppable
from tianshou_ext.nn.devices import set_threads, usable_device
from tianshou_ext.runs.agent import Agent
from tianshou_ext.runs.config import EpisodicConfig, OfflineConfig, OffPolicyConfig, RunConfig
from tianshou_ext.runs.episodes import EpisodicTraining
from tianshou_ext.runs.folder import RunFolder
from tianshou_ext.runs.logger import RunLogger
from tianshou_ext.runs.result import Result
from tianshou_ext.runs.resume.generators import generator_states, set_generator_states
from tianshou_ext.runs.resume.state import TrainingState
from tianshou_ext.runs.setup import Setup
from tianshou_ext.runs.task import Task
from tianshou_ext.runs.training import OfflineTraining, OffPolicyTraining, OnlineTraining, Training

LOG_ROWS = 100

Callback = Callable[[Result], bool | None]


def check_machine(config: RunConfig) -> None:
    """Refuse, before any work, a device or a logger that is not there."""
    usable_device(config.device)
    if config.logger == "wandb":
        import_extra("wandb", "wandb")


def seed_process(config: RunConfig) -> None:
    """Set the threads and the seeds. A run that goes on is built again from these, and then restored."""
    set_threads(config.threads)
    random.seed(config.seed)
    np.random.seed(config.seed)
    torch.manual_seed(config.seed)


def run(
    setup: Setup, config: Any, task: Task, folder: RunFolder, callback: Callback | None
) -> dict[str, Any]:
    """Spend the budget, from the folder's checkpoint if it has one, and return the final policy's result."""
    setup.policy.backend = config.backend
    _, explanation = setup.policy.backend_in_use()
    with training_for(setup, config, task) as training:
        state = TrainingState(folder, setup.policy, training.source)
        saved = state.load() or {}
        state.rewind()
        progress = Progress(config, training, saved)
        folder.create(asdict(config))
        if setup.on_start:
            setup.on_start(folder)
        if config.progress:
            print(explanation, file=sys.stderr)
        total = config.steps if config.progress else None
        logger = RunLogger(folder, training.unit, total, saved.get("log"), wandb=config.logger == "wandb")
        training.start(logger)

        def save() -> None:
            progress.step = training.step
            state.save(progress.step, progress.state() | {"log": logger.state()})

        with closing(logger), stoppable(GRACE) as stop, _saving_on_failure(training, stop, save):
            while progress.owes_logging or not progress.is_over:
                if not progress.owes_logging:
                    next(training.iterations())
                    progress.step = training.step

                evaluating = progress.is_due(config.eval_every)
                if evaluating:
                    try:
                        measures, score = training.evaluate()
                    except Interrupted:  # keep the training, and evaluate when the run goes on
                        stop.take()
                        save()
                        raise
                    logger.record(training.group, measures)
                    if progress.note_evaluation(score):
                        setup.policy.save(folder.best)
                    if callback:
                        progress.stopped = _call(callback, measures, training)

                if evaluating or progress.is_due(config.steps // LOG_ROWS):
                    logger.record("train", training.recent())
                    logger.write_row(progress.step)
                logger.advance(progress.step)

                saving = progress.is_due(config.checkpoint_every)
                progress.last_logged_step = progress.step
                stopping = stop.take()
                if saving or stopping:
                    save()
                if stopping:
                    break  # and `stoppable` raises

        if setup.conclude:
            setup.conclude(training.evaluator)
            save()
        backend, outcome = setup.policy.backend_in_use()
        if config.progress and outcome != explanation:  # the user's own code could not be recorded
            print(outcome, file=sys.stderr)
        return _final_result(setup, config, training, progress) | {"backend": backend}


def training_for(setup: Setup, config: Any, task: Task) -> Training:
    if isinstance(config, OfflineConfig) or not task.env_name:
        return OfflineTraining(setup, config, task)
    if isinstance(config, EpisodicConfig):
        return EpisodicTraining(setup, config, task)
    kind = OffPolicyTraining if isinstance(config, OffPolicyConfig) else OnlineTraining
    return kind(setup, config, task)


@contextmanager
def _saving_on_failure(training: Training, stop: Stop, save: Callable[[], None]) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if training.saves_on_failure and training.step and not isinstance(error, FloatingPointError):
            stop.take()
            save()
        raise


class Progress:
    """Where a run stands, and what is due there."""

    def __init__(self, config: Any, training: Training, saved: dict[str, Any]) -> None:
        self.config, self.training, self.stopped = config, training, False
        self.step, self.last_logged_step = saved.get("step", 0), saved.get("reviewed", 0)
        self.best, self.eval_steps = saved.get("best", -math.inf), saved.get("eval_steps", 0)
        self._began = time.monotonic() - saved.get("seconds", 0)
        if training.evaluator:
            training.evaluator.env_steps = self.eval_steps

    def state(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "reviewed": self.last_logged_step,
            "best": self.best,
            "eval_steps": self.eval_steps,
            "seconds": self.seconds,
        }

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    @property
    def owes_logging(self) -> bool:
        """Whether the last iteration's evaluation and row, if due, are still to come."""
        return self.last_logged_step < self.step

    @property
    def is_over(self) -> bool:
        stop_return = getattr(self.config, "stop_return", None)
        solved = stop_return is not None and self.best >= stop_return
        return self.stopped or solved or self.step + self.training.steps_per_iteration > self.config.steps

    def is_due(self, interval: int) -> bool:
        """Once for each multiple of `interval`, at the last stop that is not past it, and at the end."""

        def multiples_reached(step: int) -> int:
            """Those that no later stop than `step` is sure to be in time for."""
            return (step + self.training.steps_per_iteration - 1) // max(interval, 1) if step else 0

        return self.is_over or multiples_reached(self.step) > multiples_reached(self.last_logged_step)

    def note_evaluation(self, score: float | None) -> bool:
        """Say whether it is the best so far."""
        if self.training.evaluator:
            self.eval_steps = self.training.evaluator.env_steps
        if score is not None and score >= self.best:
            self.best = score
            return True
        return False


def _call(callback: Callback, measures: dict[str, float], training: Training) -> bool:
    """Whether the callback asks to stop. Random numbers that it uses do not change the training."""
    policy, buffer = training.policy, training.setup.buffer
    generators = generator_states(buffer, policy.n_updates.device)
    measures = {training.unit: training.step, **measures}
    answer = callback(Result(measures, lambda: Agent(policy), [describe_result(measures)]))
    set_generator_states(generators, buffer, policy.n_updates.device)
    return bool(answer)


def _final_result(setup: Setup, config: RunConfig, training: Training, progress: Progress) -> dict[str, Any]:
    result, evaluator = training.counts(), training.evaluator
    if evaluator:
        result |= {"episodes": config.final_episodes, **evaluator(config.final_episodes, config.final_seed)}
    if setup.finish:
        result |= setup.finish(result, evaluator, config.final_seed)
    if evaluator and evaluator.success_key:
        result["success_rule"] = {
            "key": setup.policy.deployment.env_keys.get("success", evaluator.success_key),
            "success": "any step",
            "success_last": "last step",
        }
    result |= {"eval_steps": evaluator.env_steps if evaluator else 0, "seconds": progress.seconds}
    return result | {"summary": (setup.summary or setup.policy.summary)(result)}

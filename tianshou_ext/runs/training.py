"""Running Tianshou's trainers into a run folder: the budget, evaluations, logs and checkpoints."""

import math
import random
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict
from fractions import Fraction
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from tianshou.data import Collector, PrioritizedVectorReplayBuffer, ReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.utils.torch_utils import policy_within_training_step

from tianshou_ext.envs.monitor import Monitor, summarize
from tianshou_ext.errors import InputError, require
from tianshou_ext.host import epochs
from tianshou_ext.host.buffer import UniformVectorReplayBuffer
from tianshou_ext.policies.base import Learner
from tianshou_ext.runs.config import OfflineConfig, OffPolicyConfig, RunConfig
from tianshou_ext.runs.evaluation import Evaluator
from tianshou_ext.runs.folder import RunFolder
from tianshou_ext.runs.logger import RunLogger

LOG_ROWS = 100
# Each run draws its environments' seeds from its own block, so runs with different seeds share none.
SEED_BLOCK, EVAL_SEEDS, FINAL_SEEDS = 10_000, 5_000, 7_500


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


def _supervise(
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
    updates = _supervise(
        policy, config, folder, logger, (int(policy.n_updates) for _ in trainer), stride, assess
    )
    return {"env_steps": 0, "updates": updates, "validation": validation, "seconds": time.monotonic() - began}


def train_off_policy(
    policy: Learner,
    new_env: Callable[[], gym.Env],
    config: OffPolicyConfig,
    folder: RunFolder,
    new_collector: Callable[..., Collector] = Collector,
) -> dict[str, Any]:
    """Spend at most `config.steps` environment steps, then evaluate the final policy."""
    began, seed = time.monotonic(), config.seed * SEED_BLOCK % 2**31
    horizon = policy.low_level.horizon if policy.low_level else 1
    rows = _rows_per_collect(config)
    stride = rows * horizon
    require(
        config.steps >= 2 * stride, f"steps must be at least {2 * stride}, two collects of {rows} decisions"
    )
    warmup = min(500 * horizon, config.steps // 4) if config.warmup_steps is None else config.warmup_steps
    last_start = config.steps - 2 * stride
    require(
        warmup <= max(last_start, stride),
        f"warmup_steps must be at most {last_start}, to leave steps to learn in",
    )

    evaluator = Evaluator(policy, new_env, max(config.eval_episodes, config.final_episodes))
    monitor = Monitor(DummyVectorEnv([new_env] * config.n_envs))
    envs = policy.wrap(monitor)
    envs.seed(seed)
    collector = new_collector(policy, envs, _replay(config, horizon))
    collector.reset()
    folder.create(asdict(config))
    logger = RunLogger(folder, "env_steps", config.steps, config.progress)

    def progress() -> Iterator[int]:
        while monitor.env_steps < warmup:
            with policy_within_training_step(policy):
                collector.collect(n_step=rows)
            yield monitor.env_steps
        shared: dict[str, Any] = {"steps": rows, "batch_size": config.batch_size, "logger": logger}
        if config.warmup_updates:
            next(epochs(policy, collector, updates_per_step=config.warmup_updates / rows, **shared))
            yield monitor.env_steps
        for _ in epochs(policy, collector, updates_per_step=config.updates_per_decision, **shared):
            yield monitor.env_steps

    def assess() -> float:
        result = evaluator(config.eval_episodes, seed + EVAL_SEEDS)
        logger.record("eval", result)
        return result["return"]

    def report() -> None:
        del monitor.outcomes[:-20]
        logger.record("train", summarize(monitor.outcomes) | {"decisions": collector.collect_step})

    with closing(evaluator), closing(envs):
        env_steps = _supervise(
            policy, config, folder, logger, progress(), stride, assess, report, config.stop_return
        )
        final = evaluator(config.final_episodes, seed + FINAL_SEEDS)
    counts = {"env_steps": env_steps, "updates": int(policy.n_updates), "episodes": config.final_episodes}
    return folder.finish(counts | final | {"seconds": time.monotonic() - began})


def _rows_per_collect(config: OffPolicyConfig) -> int:
    """Enough rounds of all environments to earn a whole number of updates, as the trainer rounds it."""
    per_round = config.n_envs * config.updates_per_decision
    return config.n_envs * Fraction(per_round).limit_denominator(max(4, math.ceil(1 / per_round))).denominator


def _replay(config: OffPolicyConfig, horizon: int) -> ReplayBuffer:
    # It is allocated whole. The quarter to spare is for skills that an episode's end cuts short.
    size = min(config.buffer_size, config.steps, math.ceil(1.25 * config.steps / horizon))
    if config.prioritized:
        return PrioritizedVectorReplayBuffer(size, config.n_envs, alpha=0.6, beta=0.4)
    return UniformVectorReplayBuffer(size, config.n_envs)

"""Runs that learn in an environment, from a replay or from fresh rollouts."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict
from fractions import Fraction
from typing import Any

import gymnasium as gym
from tianshou.data import Collector, PrioritizedVectorReplayBuffer, ReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.utils.torch_utils import policy_within_training_step

from tianshou_ext.envs.monitor import Monitor, summarize
from tianshou_ext.errors import require
from tianshou_ext.host import epochs
from tianshou_ext.host.buffer import UniformVectorReplayBuffer
from tianshou_ext.policies.base import Learner
from tianshou_ext.runs.config import OffPolicyConfig, OnlineConfig, OnPolicyConfig
from tianshou_ext.runs.evaluation import Evaluator
from tianshou_ext.runs.folder import RunFolder
from tianshou_ext.runs.logger import RunLogger
from tianshou_ext.runs.training import EVAL_SEEDS, FINAL_SEEDS, first_seed, supervise


class OnlineRun:
    """The training environments, their collector and the evaluations of one run.

    `for_training` wraps each training environment, and `more_results` adds to every evaluation.
    """

    def __init__(
        self,
        policy: Learner,
        new_env: Callable[[], gym.Env],
        config: OnlineConfig,
        folder: RunFolder,
        buffer: ReplayBuffer,
        new_collector: Callable[..., Collector] = Collector,
        for_training: Callable[[gym.Env], gym.Env] = lambda env: env,
        more_results: Callable[[], dict[str, float]] = dict,
    ) -> None:
        self.began, self.seed = time.monotonic(), first_seed(config)
        self.policy, self.config, self.folder, self.more_results = policy, config, folder, more_results
        self.evaluator = Evaluator(policy, new_env, max(config.eval_episodes, config.final_episodes))
        self.monitor = Monitor(DummyVectorEnv([lambda: for_training(new_env())] * config.n_envs))
        self.envs = policy.wrap(self.monitor)
        self.envs.seed(self.seed)
        self.collector = new_collector(policy, self.envs, buffer)
        self.collector.reset(reset_buffer=False)
        folder.create(asdict(config))
        self.logger = RunLogger(folder, "env_steps", config.steps, config.progress)

    def epochs(self, rows: int, **options: Any) -> Iterator[Any]:
        """The stock trainer's cycles of one collect of `rows` and its updates."""
        size = self.config.batch_size
        return epochs(self.policy, self.collector, steps=rows, batch_size=size, logger=self.logger, **options)

    def follow(self, cycles: Iterator[Any], stride: int) -> dict[str, Any]:
        """Spend the budget, `stride` steps at most in each of `cycles`, then evaluate the final policy."""
        config, progress = self.config, (self.monitor.env_steps for _ in cycles)
        with closing(self.evaluator), closing(self.envs):
            watchers = self._assess, self._report, config.stop_return
            env_steps = supervise(self.policy, config, self.folder, self.logger, progress, stride, *watchers)
            final = self.evaluator(config.final_episodes, self.seed + FINAL_SEEDS) | self.more_results()
        counts = {"env_steps": env_steps, "updates": int(self.policy.n_updates)}
        return counts | {"episodes": config.final_episodes, **final, "seconds": time.monotonic() - self.began}

    def _assess(self) -> float:
        result = self.evaluator(self.config.eval_episodes, self.seed + EVAL_SEEDS) | self.more_results()
        self.logger.record("eval", result)
        return result["return"]

    def _report(self) -> None:
        del self.monitor.outcomes[:-20]
        self.logger.record(
            "train", summarize(self.monitor.outcomes) | {"decisions": self.collector.collect_step}
        )


def on_policy_run(
    policy: Learner,
    new_env: Callable[[], gym.Env],
    config: OnPolicyConfig,
    folder: RunFolder,
    new_collector: Callable[..., Collector] = Collector,
    spent: int = 0,
) -> tuple[OnlineRun, int]:
    """A run of which `spent` steps are gone already, and the rows of its rollouts."""
    rows = rollout_size(config, spent)
    run = OnlineRun(
        policy, new_env, config, folder, UniformVectorReplayBuffer(rows, config.n_envs), new_collector
    )
    run.monitor.env_steps = spent
    return run, rows


def rollout_size(config: OnPolicyConfig, spent: int) -> int:
    rows = config.n_envs * config.rollout_steps
    require(config.steps >= spent + rows, f"steps must be at least {spent + rows}, to pay for one rollout")
    return rows


def train_off_policy(
    policy: Learner,
    new_env: Callable[[], gym.Env],
    config: OffPolicyConfig,
    folder: RunFolder,
    new_collector: Callable[..., Collector] = Collector,
    buffer: ReplayBuffer | None = None,
) -> dict[str, Any]:
    """Spend at most `config.steps` environment steps, then evaluate the final policy."""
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
    buffer = replay(config, horizon) if buffer is None else buffer
    run = OnlineRun(policy, new_env, config, folder, buffer, new_collector)

    def cycles() -> Iterator[Any]:
        while run.monitor.env_steps < warmup:
            with policy_within_training_step(policy):
                run.collector.collect(n_step=rows)
            yield
        if config.warmup_updates:
            yield next(run.epochs(rows, updates_per_step=config.warmup_updates / rows))
        yield from run.epochs(rows, updates_per_step=config.updates_per_decision)

    return folder.finish(run.follow(cycles(), stride))


def _rows_per_collect(config: OffPolicyConfig) -> int:
    """Enough rounds of all environments to earn a whole number of updates, as the trainer rounds it."""
    per_round = config.n_envs * config.updates_per_decision
    return config.n_envs * Fraction(per_round).limit_denominator(max(4, math.ceil(1 / per_round))).denominator


def replay(config: OffPolicyConfig, horizon: int, spare: int = 0) -> ReplayBuffer:
    """A buffer for the run's rows and `spare` more. It is allocated whole."""
    # The extra quarter is for skills that an episode's end cuts short.
    size = min(config.buffer_size, spare + min(config.steps, math.ceil(1.25 * config.steps / horizon)))
    if config.prioritized:
        return PrioritizedVectorReplayBuffer(size, config.n_envs, alpha=0.6, beta=0.4)
    return UniformVectorReplayBuffer(size, config.n_envs)

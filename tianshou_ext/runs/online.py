"""Runs that learn in an environment, from a replay or from fresh rollouts."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from fractions import Fraction
from typing import Any

import gymnasium as gym
from tianshou.data import Collector, ReplayBuffer
from tianshou.utils.torch_utils import policy_within_training_step

from tianshou_ext.core.policy import Learner
from tianshou_ext.envs.checked import CheckedEnv
from tianshou_ext.envs.monitor import Monitor
from tianshou_ext.envs.rewind import Rewindable
from tianshou_ext.errors import require
from tianshou_ext.host import epochs
from tianshou_ext.host.buffer import PrioritizedBuffer, UniformVectorReplayBuffer
from tianshou_ext.runs.config import OffPolicyConfig, OnlineConfig, OnPolicyConfig
from tianshou_ext.runs.evaluation import Evaluator
from tianshou_ext.runs.folder import RunFolder
from tianshou_ext.runs.training import EVAL_SEEDS, FINAL_SEEDS, Supervisor, first_seed
from tianshou_ext.runs.workers import vector_env


class OnlineRun(ExitStack):
    """The training environments, their collector and the evaluations of one run, until its block ends.

    `for_training` wraps each training environment, and `more_results` adds to every evaluation. `spent` steps
    of the budget are gone already.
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
        spent: int = 0,
    ) -> None:
        super().__init__()
        self.policy, self.config, self.more_results = policy, config, more_results
        self.seed, episodes = first_seed(config), max(config.eval_episodes, config.final_episodes)
        with ExitStack() as stack:
            self.evaluator = stack.enter_context(closing(Evaluator(policy, new_env, episodes)))
            keys = policy.frame_preprocessor.keys, (*policy.info_keys, *config.info_keys)
            envs = vector_env(
                lambda: for_training(CheckedEnv(new_env(), *keys)), config.n_envs, config.env_workers
            )
            self.monitor = Monitor(Rewindable(stack.enter_context(envs), self.seed))
            self.monitor.env_steps = spent
            self.collector = new_collector(policy, policy.wrap(self.monitor), buffer)
            self.collector.reset(reset_buffer=False)
            self.supervisor = Supervisor(policy, self.collector, config, folder)
            self.push(stack.pop_all())

    def epochs(self, rows: int, **options: Any) -> Iterator[Any]:
        """The stock trainer's cycles of one collect of `rows` and its updates."""
        options |= {"batch_size": self.config.batch_size, "logger": self.supervisor.logger}
        return epochs(self.policy, self.collector, steps=rows, **options)

    def follow(self, cycles: Iterator[Any], stride: int) -> dict[str, Any]:
        """Spend the budget, `stride` steps at most in each of `cycles`, then evaluate the final policy."""
        config, progress = self.config, (self.monitor.env_steps for _ in cycles)
        env_steps = self.supervisor.follow(progress, stride, self._assess, self._report, config.stop_return)
        final = self.evaluator(config.final_episodes, self.seed + FINAL_SEEDS) | self.more_results()
        counts = {"env_steps": env_steps, "updates": int(self.policy.n_updates)}
        return counts | {"episodes": config.final_episodes, **final, "seconds": self.supervisor.seconds}

    def _assess(self) -> float:
        result = self.evaluator(self.config.eval_episodes, self.seed + EVAL_SEEDS) | self.more_results()
        self.supervisor.logger.record("eval", result)
        return result["return"]

    def _report(self) -> None:
        decisions = {"decisions": self.collector.collect_step}
        self.supervisor.logger.record("train", self.monitor.recent() | decisions)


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

    def cycles() -> Iterator[Any]:
        while run.monitor.env_steps < warmup and not policy.n_updates:
            with policy_within_training_step(policy):
                run.collector.collect(n_step=rows)
            yield
        if config.warmup_updates and not policy.n_updates:
            yield next(run.epochs(rows, updates_per_step=config.warmup_updates / rows))
        yield from run.epochs(rows, updates_per_step=config.updates_per_decision)

    with OnlineRun(policy, new_env, config, folder, buffer, new_collector) as run:
        return run.follow(cycles(), stride)


def _rows_per_collect(config: OffPolicyConfig) -> int:
    """Enough rounds of all environments to earn a whole number of updates, as the trainer rounds it."""
    per_round = config.n_envs * config.updates_per_decision
    return config.n_envs * Fraction(per_round).limit_denominator(max(4, math.ceil(1 / per_round))).denominator


def replay(config: OffPolicyConfig, horizon: int, spare: int = 0) -> ReplayBuffer:
    """A buffer for the run's rows and `spare` more. It is allocated whole."""
    # The extra quarter is for skills that an episode's end cuts short.
    size = min(config.buffer_size, spare + min(config.steps, math.ceil(1.25 * config.steps / horizon)))
    if config.prioritized:
        return PrioritizedBuffer(size, config.n_envs, alpha=0.6, beta=0.4)
    return UniformVectorReplayBuffer(size, config.n_envs)

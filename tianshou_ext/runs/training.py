"""What the loop trains on: recorded data, or environments. Either gives it the host's trainer."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, closing
from fractions import Fraction
from typing import Any

import gymnasium as gym
import torch
from tianshou.env import BaseVectorEnv
from tianshou.utils.torch_utils import policy_within_training_step

from tianshou_ext.envs.checked import CheckedEnv
from tianshou_ext.envs.monitor import Monitor
from tianshou_ext.envs.rewind import Rewindable
from tianshou_ext.errors import require
from tianshou_ext.host import epochs
from tianshou_ext.runs.config import OfflineConfig, OffPolicyConfig, OnlineConfig, RunConfig
from tianshou_ext.runs.evaluation import Evaluator
from tianshou_ext.runs.setup import Setup
from tianshou_ext.runs.task import Task
from tianshou_ext.runs.workers import vector_env


class Training(ExitStack):
    """Holds a run's environments until its block ends. An iteration is one epoch of the host's trainer.

    Attributes:
        unit: what the budget counts.
        group: the heading under which evaluations are logged.
        source: the buffer or the collector.
        steps_per_iteration: the most that one iteration can spend of the budget.
        saves_on_failure: whether what it has collected is whole, and worth a checkpoint, after any exception.
    """

    unit: str
    group: str
    source: Any
    steps_per_iteration: int
    evaluator: Evaluator | None = None
    saves_on_failure = False

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.setup, self.policy = setup, setup.policy
        self._initial_updates = int(self.policy.n_updates)  # another run's, after --init

    @property
    def updates(self) -> int:
        return int(self.policy.n_updates) - self._initial_updates

    @property
    def step(self) -> int:
        """How much of the budget is spent."""
        raise NotImplementedError

    def start(self, logger: Any) -> None:
        """Make the trainer, once any checkpoint has been restored."""
        raise NotImplementedError

    def iterations(self) -> Iterator[Any]:
        """Whatever makes the next iteration."""
        raise NotImplementedError

    def evaluate(self) -> tuple[dict[str, float], float | None]:
        """The measures of one evaluation during training, and the score by which the best policy is kept."""
        raise NotImplementedError

    def recent(self) -> dict[str, float]:
        """What to log of the latest training episodes."""
        return {}

    def counts(self) -> dict[str, Any]:
        """The first entries of the result."""
        raise NotImplementedError


class OfflineTraining(Training):
    unit, group = "updates", "validation"

    def __init__(self, setup: Setup, config: RunConfig, task: Task) -> None:
        super().__init__(setup)
        self.config, self.source = config, setup.buffer
        if isinstance(config, OfflineConfig) and config.decay_lr:
            (optim, *_) = self.policy.optimizers().values()
            self.policy.lr_scheduler = torch.optim.lr_scheduler.LambdaLR(
                optim, lambda done: 1 - 0.98 * done / config.steps
            )
        if task.env_name and self.policy.acts and config.final_episodes:
            evaluator = Evaluator(self.policy, task.make_env, config.final_episodes)
            self.evaluator = self.enter_context(closing(evaluator))

    @property
    def step(self) -> int:
        return self.updates

    def start(self, logger: Any) -> None:
        c = self.config
        # Ten updates at a time, or as many as land on every evaluation and checkpoint, and on the end.
        self.steps_per_iteration = math.gcd(
            10, self.step, c.steps, c.eval_every or 0, c.checkpoint_every or 0
        )
        self._trainer = epochs(
            self.policy, self.source, steps=self.steps_per_iteration, batch_size=c.batch_size, logger=logger
        )

    def iterations(self) -> Iterator[Any]:
        return self._trainer

    def evaluate(self) -> tuple[dict[str, float], float | None]:
        validation = self.policy.validate()
        error = validation.get("loss", validation.get("action_error"))
        return validation, None if error is None else -error

    def counts(self) -> dict[str, Any]:
        return {"env_steps": 0, "updates": self.updates, "validation": self.policy.validate()}


class OnlineTraining(Training):
    """Collects `transitions` in each iteration, and then updates. On-policy, they fill the buffer."""

    unit, group = "env_steps", "eval"
    evaluator: Evaluator

    def __init__(self, setup: Setup, config: OnlineConfig, task: Task) -> None:
        super().__init__(setup)
        self.config = config
        self._plan()
        with ExitStack() as stack:
            episodes = max(config.eval_episodes, config.final_episodes)
            evaluator = Evaluator(self.policy, task.make_env, episodes, setup.wrap_evaluation_env)
            self.evaluator = stack.enter_context(closing(evaluator))
            self._open_envs(task, stack)
            self.push(stack.pop_all())

    def _open_envs(self, task: Task, stack: ExitStack) -> None:
        """Make the `monitor`, and the collector as the `source`."""
        setup, policy = self.setup, self.policy
        self.monitor = Monitor(Rewindable(self._vector_env(task, stack), self.config.train_seed))
        self.monitor.env_steps = setup.initial_steps
        self.source = setup.collector(policy, policy.wrap(self.monitor), setup.buffer)
        self.source.reset(reset_buffer=False)

    def _vector_env(self, task: Task, stack: ExitStack) -> BaseVectorEnv:
        config, policy, make_env, wrap = self.config, self.policy, task.make_env, self.setup.wrap_training_env
        kept = policy.frame_preprocessor.keys, (*policy.info_keys, *config.info_keys)

        def make_training_env() -> gym.Env:
            env = CheckedEnv(make_env(), *kept)
            return wrap(env) if wrap else env

        return stack.enter_context(vector_env(make_training_env, config.n_envs, config.env_workers))

    def _plan(self) -> None:
        self.transitions = self.steps_per_iteration = self.setup.buffer.maxsize
        least = self.setup.initial_steps + self.transitions
        require(self.config.steps >= least, f"steps must be at least {least}, to pay for one rollout")

    @property
    def step(self) -> int:
        return self.monitor.env_steps

    def start(self, logger: Any) -> None:
        self._trainer = self._epochs(logger, repeat=getattr(self.config, "repeat", 1))

    def _epochs(self, logger: Any, **options: Any) -> Iterator[Any]:
        options |= {"steps": self.transitions, "batch_size": self.config.batch_size, "logger": logger}
        return epochs(self.policy, self.source, **options)

    def iterations(self) -> Iterator[Any]:
        return self._trainer

    def evaluate(self) -> tuple[dict[str, float], float | None]:
        evaluate = self.setup.evaluate or Evaluator.__call__
        measures = evaluate(self.evaluator, self.config.eval_episodes, self.config.eval_seed)
        return measures, measures.get("return")

    def recent(self) -> dict[str, float]:
        return self.monitor.recent() | {"decisions": self.source.collect_step}

    def counts(self) -> dict[str, Any]:
        return {"env_steps": self.step, "updates": self.updates}


class OffPolicyTraining(OnlineTraining):
    """Collects without updating until the warm-up ends, then makes the `warmup_updates`, then goes on."""

    config: OffPolicyConfig

    def _plan(self) -> None:
        config, steps_per_action = self.config, self.policy.steps_per_action
        # Enough rounds of all environments to earn a whole number of updates, as the trainer rounds it.
        updates = config.n_envs * config.updates_per_transition
        rounds = Fraction(updates).limit_denominator(max(4, math.ceil(1 / updates))).denominator
        self.transitions = rounds * config.n_envs
        self.steps_per_iteration = most = self.transitions * steps_per_action
        self.warmup_steps, latest = config.warmup(steps_per_action), config.steps - 2 * most
        require(latest >= 0, f"steps must be at least {2 * most}, two collects of {self.transitions} actions")
        require(
            self.warmup_steps <= max(latest, most),
            f"warmup_steps must be at most {latest}, to leave steps to learn in",
        )

    def start(self, logger: Any) -> None:
        self._first = self._epochs(logger, updates_per_step=self.config.warmup_updates / self.transitions)
        self._trainer = self._epochs(logger, updates_per_step=self.config.updates_per_transition)

    def iterations(self) -> Iterator[Any]:
        if not self.updates and self.step < self.warmup_steps:
            return iter(self._collect, None)
        if not self.updates and self.config.warmup_updates:
            return self._first
        return self._trainer

    def _collect(self) -> Any:
        with policy_within_training_step(self.policy):
            return self.source.collect(n_step=self.transitions)

"""What a recipe's `build` hands to the loop."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
from tianshou.data import Collector, ReplayBuffer

from tianshou_ext.core.policy import Learner
from tianshou_ext.envs.monitor import Outcome
from tianshou_ext.host.buffer import PrioritizedBuffer, UniformVectorReplayBuffer
from tianshou_ext.host.collector import LeanCollector
from tianshou_ext.runs.config import OffPolicyConfig
from tianshou_ext.runs.evaluation import Evaluator
from tianshou_ext.runs.folder import RunFolder


class Schedule(Protocol):
    """Decides who plays a run's training episodes, from the steps of the budget that are spent."""

    def before_episodes(self, step: int) -> None: ...

    def after_episodes(
        self, episodes: Sequence[tuple[Outcome, np.ndarray]], began: int, step: int
    ) -> None: ...


@dataclass(frozen=True)
class Setup:
    """A policy and its buffer, and whatever the recipe does otherwise than the loop would.

    The buffer is the replay, or one rollout, or offline what `policy.process_buffer` returned.

    Attributes:
        collector: makes the training collector from the policy, the environments and the buffer.
        wrap_training_env: wraps each training environment.
        wrap_evaluation_env: wraps each environment that an online run is evaluated in.
        initial_steps: environment steps of the budget that `build` has spent.
        schedule: for a run of whole episodes, is told before and after each round of them.
        on_start: is called with the run folder, once that exists.
        evaluate: takes the place of `evaluator(episodes, seed)` at each evaluation of an online run, and
            returns the measures to log, with `return` among them. It may change the policy once it has
            played: the checkpoint comes after it, and an evaluation that is interrupted is made again.
        conclude: is given the evaluator when training is over, and may change how the final policy acts.
        finish: from the result, which holds the final evaluation, to further entries. It is also given the
            evaluator, if there is one, and the seed of that evaluation.
        summary: from the whole result to the lines to print. Default: `policy.summary`.
    """

    policy: Learner
    buffer: ReplayBuffer
    _: KW_ONLY
    collector: Callable[..., Collector] = LeanCollector
    wrap_training_env: Callable[[gym.Env], gym.Env] | None = None
    wrap_evaluation_env: Callable[[gym.Env], gym.Env] | None = None
    initial_steps: int = 0
    schedule: Schedule | None = None
    on_start: Callable[[RunFolder], None] | None = None
    evaluate: Callable[[Evaluator, int, int], dict[str, float]] | None = None
    conclude: Callable[[Any], None] | None = None
    finish: Callable[[dict[str, Any], Any, int], dict[str, Any]] | None = None
    summary: Callable[[dict[str, Any]], list[str]] | None = None


def replay_buffer(
    config: OffPolicyConfig, steps_per_action: int = 1, extra_capacity: int = 0
) -> ReplayBuffer:
    """A buffer for all of the run's transitions and `extra_capacity` more. It is allocated whole."""
    # The extra quarter is for skills that an episode's end cuts short.
    collected = min(config.steps, math.ceil(1.25 * config.steps / steps_per_action))
    size = min(config.buffer_size, collected + extra_capacity)
    if config.prioritized:
        return PrioritizedBuffer(size, config.n_envs, alpha=0.6, beta=0.4)
    return UniformVectorReplayBuffer(size, config.n_envs)

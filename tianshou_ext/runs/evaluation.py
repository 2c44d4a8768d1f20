"""Measuring a policy, without changing it or the random streams of a run."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from tianshou.data import Collector
from tianshou.env import DummyVectorEnv

from tianshou_ext.envs.make import make_env, step_limit
from tianshou_ext.envs.monitor import Monitor, summarize
from tianshou_ext.errors import InputError, require
from tianshou_ext.host import OfflineBase
from tianshou_ext.host.buffer import UniformVectorReplayBuffer
from tianshou_ext.policies.base import Learner
from tianshou_ext.runs.folder import environment_for
from tianshou_ext.runs.load import load

MOST_ENVS = 20
UNDECLARED_STEP_LIMIT = 10_000  # so that an episode without an end cannot hang an evaluation


class Evaluator:
    """Plays seeded episodes in environments of its own."""

    def __init__(self, policy: Learner, new_env: Callable[[], gym.Env], n_envs: int) -> None:
        def limited_env() -> gym.Env:
            env = new_env()
            return env if step_limit(env) else gym.wrappers.TimeLimit(env, UNDECLARED_STEP_LIMIT)

        self.policy = policy
        self._envs = [limited_env() for _ in range(min(n_envs, MOST_ENVS))]
        try:
            policy.check_env(self._envs[0])
        except InputError as error:
            raise InputError(f"{type(policy).__name__} was made for other spaces: {error}") from None

    def __call__(
        self, episodes: int, seed: int, random: bool = False, on_step: Any = None
    ) -> dict[str, float]:
        """Mean `return`, `length` and `success`. With `random`, of uniform actions in place of the policy."""
        chosen = self._envs[:episodes]
        monitor = Monitor(DummyVectorEnv([partial(chosen.__getitem__, i) for i in range(len(chosen))]))
        envs = self.policy.wrap(monitor)
        envs.seed(seed)
        unused = UniformVectorReplayBuffer(len(envs), len(envs), random_seed=0)
        collector = Collector(self.policy, envs, unused, on_step_hook=on_step)
        if random:
            collector._action_space = [env.action_space for env in chosen]  # 2.x reads it below wrappers
            for i, env in enumerate(chosen):
                env.action_space.seed(seed + i)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            collector.collect(n_episode=episodes, random=random, reset_before_collect=True)
        return summarize(monitor.outcomes)

    def beside_random(self, episodes: int, seed: int) -> dict[str, Any]:
        """The results of a policy that learned from data, with those of uniform actions under "random".

        Each gains `spread`: the deviation of the states visited, as a share of the data's. It tells a prior
        that moves like the demonstrations from one that does not, even where neither earns any reward.
        """
        frame, results = self.policy.single_frame, []
        data = self.policy.examples[:, -frame.size :] if not frame.images else None
        for random in (False, True) if self._envs[0].action_space.is_bounded() else (False,):
            visited: list[torch.Tensor] = []

            def visit(_: Any, step: Any, visited: list[torch.Tensor] = visited) -> None:
                visited.append(frame.flatten(step.obs))

            result = self(episodes, seed, random, None if data is None else visit)
            if data is not None:
                shares = torch.cat(visited).std(0) / data.std(0)
                result["spread"] = float(np.nan_to_num(shares[data.std(0) > 1e-6].mean().item()))
            results.append(result)
        return results[0] | {"random": results[1]} if len(results) > 1 else results[0]

    def close(self) -> None:
        for env in self._envs:
            env.close()


def evaluate_run(
    run: str | os.PathLike[str], env: str | None, episodes: int, seed: int, deterministic: bool | None
) -> dict[str, Any]:
    """What `tianshou-ext eval` reports."""
    require(episodes > 0, f"episodes must be positive, not {episodes}")
    require(seed >= 0, f"seed must be 0 or more, not {seed}")
    torch.set_num_threads(1)
    policy = load(run)
    if deterministic is not None:
        policy.config.deterministic_eval = deterministic
    name, options = environment_for(run, env)
    require(name, f"{run} names no environment: pass --env")
    evaluator = Evaluator(policy, partial(make_env, str(name), options), episodes)
    play = evaluator.beside_random if isinstance(policy, OfflineBase) else evaluator
    result = {"episodes": episodes, **play(episodes, seed)}
    evaluator.close()
    return result

"""Measuring a policy, without changing it or the random streams of a run."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from tianshou.data import Batch, Collector
from tianshou.utils.torch_utils import torch_train_mode

from tianshou_ext.core.policy import Learner
from tianshou_ext.data.episodes.matching import ENVIRONMENT
from tianshou_ext.envs.info import TAKEOVER
from tianshou_ext.envs.make import limited, step_limit
from tianshou_ext.envs.monitor import Monitor, Outcome, summarize, summarize_tasks
from tianshou_ext.envs.robot import Robot
from tianshou_ext.envs.watch import ROBOT, WatchedRobot, require_match
from tianshou_ext.errors import InputError
from tianshou_ext.host.buffer import UniformVectorReplayBuffer
from tianshou_ext.host.collector import LeanVectorEnv, play_one_episode_each
from tianshou_ext.host.spaces import env_ids
from tianshou_ext.nn.seeding import all_seeded, seeded


class Evaluator:
    """Plays episodes in environments of its own. Episode i starts from `seed` + i, whatever the policy does.

    `env_steps` counts all the steps that it has taken, and `success_key` is the entry of `info` that it read.
    """

    def __init__(
        self,
        policy: Learner,
        make_env: Callable[[], gym.Env],
        n_envs: int,
        wrap: Callable[[gym.Env], gym.Env] | None = None,
    ) -> None:
        self.policy, self.env_steps = policy, 0
        self.success_key: str | None = None
        self._on_robot = on_robot = isinstance(make_env, Robot)
        n_envs, info_keys = (1, [TAKEOVER]) if on_robot else (min(n_envs, policy.evaluation_envs), [])
        envs = [limited(policy.checked(make_env(), *info_keys)) for _ in range(n_envs)]
        require_match(policy.deployment.schema, envs[0], ROBOT if on_robot else ENVIRONMENT)
        try:
            policy.check_env(envs[0])
        except InputError as error:
            raise InputError(f"{type(policy).__name__} was made for other spaces: {error}") from None
        envs = [watched(policy, env) for env in envs] if on_robot else envs
        self._envs = list(map(wrap, envs)) if wrap else envs
        if on_robot:
            rehearse(policy, self._envs[0].observation_space)

    def check_start(self) -> None:
        """For a simulator. A robot is checked at its first reset anyway, and is spared another."""
        if not self._on_robot:
            check_start(self.policy, self._envs[0])

    def __call__(self, episodes: int, seed: int, **options: Any) -> dict[str, Any]:
        """What `summarize_tasks` gives, and the return of each of the `extra_evaluations`."""
        result = summarize_tasks(self.play(episodes, seed, **options), self.policy.tasks)
        for name, (policy, wrap) in self.policy.extra_evaluations(self._envs[0]).items():
            outcomes = self.play(episodes, seed, policy=policy, wrap=wrap)
            result[f"{name}_return"] = summarize(outcomes)["return"]
        return result

    def play(
        self,
        episodes: int,
        seed: int,
        *,
        policy: Learner | None = None,
        wrap: Callable[[gym.Env], gym.Env] | None = None,
        on_step: Any = None,
    ) -> list[Outcome]:
        """Each episode's outcome, in the order of their seeds.

        Another `policy` may play, and `wrap` may change the environments. `on_step` is a collector's hook.
        """
        policy, outcomes = policy or self.policy, list[Outcome]()
        with all_seeded(seed, policy.n_updates.device):
            while len(outcomes) < episodes:
                envs = [wrap(env) if wrap else env for env in self._envs[: episodes - len(outcomes)]]
                monitor = _OneEpisodeEach(envs, seed + len(outcomes))
                if on_step:
                    unused = UniformVectorReplayBuffer(len(envs), len(envs), random_seed=0)
                    collector = Collector(policy, policy.wrap(monitor), unused, on_step_hook=on_step)
                    collector.collect(n_episode=len(envs), reset_before_collect=True)
                else:
                    play_one_episode_each(policy, policy.wrap(monitor))
                outcomes += monitor.outcomes_by_env()
                self.env_steps += monitor.env_steps
                self.success_key = monitor.success_key or self.success_key
        return outcomes

    def close(self) -> None:
        for env in self._envs:
            env.close()


def rehearse(policy: Learner, observation_space: gym.Space) -> None:
    """Record the acting code now, or a robot would wait for it in its first step."""
    batch = Batch(obs=np.array([observation_space.sample()]))
    with seeded(0, policy.n_updates.device), torch_train_mode(policy, enabled=False):
        for deterministic in (True, False):
            policy(batch, deterministic=deterministic)


def watched(policy: Learner, robot: gym.Env) -> gym.Env:
    return WatchedRobot(robot, schema) if (schema := policy.deployment.schema) else robot


def check_start(policy: Learner, simulator: gym.Env) -> None:
    """Refuse other units or swapped cameras, which show only in an observation."""
    schema = policy.deployment.schema
    if schema and any(part.ranges or part.view for part in schema.parts.values()):
        with all_seeded(0, policy.n_updates.device):
            schema.check_start(policy.checked(simulator).reset(seed=0)[0])


class _OneEpisodeEach(Monitor):
    """Environment i starts from `first_seed` + i."""

    def __init__(self, envs: list[gym.Env], first_seed: int) -> None:
        super().__init__(LeanVectorEnv([lambda env=env: env for env in envs]), step_limit(envs[0]))
        self._first_seed, self._finished = first_seed, list[int]()

    def reset(self, env_id: Any = None, **kwargs: Any) -> tuple[np.ndarray, np.ndarray]:
        starts = [Monitor.reset(self, i, seed=self._first_seed + i) for i in env_ids(self, env_id).tolist()]
        obs, info = map(np.concatenate, zip(*starts, strict=True))
        return obs, info

    def step(self, action: np.ndarray, id: Any = None) -> tuple[np.ndarray, ...]:
        obs, rew, terminated, truncated, info = super().step(action, id)
        self._finished.extend(env_ids(self, id)[terminated | truncated])
        return obs, rew, terminated, truncated, info

    def outcomes_by_env(self) -> list[Outcome]:
        return [self.outcomes[i] for i in np.argsort(self._finished)]

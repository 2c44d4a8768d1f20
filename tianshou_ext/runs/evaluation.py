"""Measuring a policy, without changing it or the random streams of a run."""

import os
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from tianshou.data import Collector
from tianshou.env import DummyVectorEnv

from tianshou_ext.algorithms.icvf.policy import ICVFPolicy
from tianshou_ext.algorithms.skills.vae import SkillVAEPolicy
from tianshou_ext.core.policy import Learner
from tianshou_ext.envs.make import limited, make_env
from tianshou_ext.envs.monitor import Monitor, summarize
from tianshou_ext.errors import InputError, require
from tianshou_ext.host.buffer import UniformVectorReplayBuffer
from tianshou_ext.nn.seeding import seeded
from tianshou_ext.runs.folder import environment_for
from tianshou_ext.runs.load import load_to_act
from tianshou_ext.runs.video import film

MOST_ENVS = 20


class Evaluator:
    """Plays seeded episodes in environments of its own."""

    def __init__(self, policy: Learner, new_env: Callable[[], gym.Env], n_envs: int) -> None:
        self.policy = policy
        self._envs = [limited(policy.checked(new_env())) for _ in range(min(n_envs, MOST_ENVS))]
        try:
            policy.check_env(self._envs[0])
        except InputError as error:
            raise InputError(f"{type(policy).__name__} was made for other spaces: {error}") from None

    def __call__(self, episodes: int, seed: int, on_step: Any = None) -> dict[str, float]:
        """Mean `return`, `length` and `success`, and each side task's return. `on_step` is a step hook."""
        result = _play(self.policy, self._envs[:episodes], episodes, seed, on_step)
        for name, (policy, wrap) in self.policy.extra_evaluations(self._envs[0]).items():
            envs = [wrap(env) for env in self._envs[:episodes]]
            result[f"{name}_return"] = _play(policy, envs, episodes, seed)["return"]
        return result

    def close(self) -> None:
        for env in self._envs:
            env.close()


def _play(
    policy: Learner, envs: list[gym.Env], episodes: int, seed: int, on_step: Any = None
) -> dict[str, float]:
    monitor = Monitor(DummyVectorEnv([lambda env=env: env for env in envs]))
    wrapped = policy.wrap(monitor)
    wrapped.seed(seed)
    unused = UniformVectorReplayBuffer(len(envs), len(envs), random_seed=0)
    collector = Collector(policy, wrapped, unused, on_step_hook=on_step)
    with seeded(seed, policy.n_updates.device):
        collector.collect(n_episode=episodes, reset_before_collect=True)
    return summarize(monitor.outcomes)


def evaluate_run(
    run: str | os.PathLike[str],
    env: str | None,
    episodes: int,
    seed: int,
    deterministic: bool | None,
    env_kwargs: dict[str, Any] | None = None,
    video: str | None = None,
) -> dict[str, Any]:
    """What `tianshou-ext eval` reports."""
    require(episodes > 0, f"episodes must be positive, not {episodes}")
    require(seed >= 0, f"seed must be 0 or more, not {seed}")
    require(isinstance(env_kwargs or {}, dict), f"env_kwargs must be a JSON object, not {env_kwargs}")
    torch.set_num_threads(1)
    policy = load_to_act(run)
    require(
        not isinstance(policy, ICVFPolicy), f"{run} holds a value function, which has no actor to evaluate"
    )
    if deterministic is not None:
        policy.config.deterministic_eval = deterministic
    name, options = environment_for(run, env)
    require(name, f"{run} names no environment: pass --env")

    def new_env(**more: Any) -> gym.Env:
        return make_env(str(name), options | (env_kwargs or {}) | more)

    if video:
        film(policy, new_env, Path(video), seed)
    if isinstance(policy, SkillVAEPolicy):
        policy.action_space.seed(seed)
        random = _explore(policy, lambda: _ActionsFrom(new_env(), policy.action_space.sample), episodes, seed)
        return {"episodes": episodes, **_explore(policy, new_env, episodes, seed), "random": random}
    with closing(Evaluator(policy, new_env, episodes)) as evaluate:
        result = {"episodes": episodes, **evaluate(episodes, seed)}
    detector = getattr(policy, "detector", None)
    return result | ({"detector": type(detector).__name__} if detector else {})


class _ActionsFrom(gym.ActionWrapper):
    """Ignores the policy."""

    def __init__(self, env: gym.Env, source: Callable[[], np.ndarray]) -> None:
        super().__init__(env)
        self.source = source

    def action(self, action: np.ndarray) -> np.ndarray:
        return self.source()


def _explore(
    skills: SkillVAEPolicy, new_env: Callable[[], gym.Env], episodes: int, seed: int
) -> dict[str, float]:
    """The prior's results, with `spread`: the deviation of the states it visits, as a share of the data's.

    That tells a prior which moves like the demonstrations from one which does not, even where neither earns
    any reward. Images have no such measure.
    """
    frame, visited = skills.frame_preprocessor, []
    with closing(Evaluator(skills, new_env, episodes)) as evaluate:
        if frame.images:
            return evaluate(episodes, seed)
        result = evaluate(episodes, seed, lambda _, step: visited.append(frame.flatten(step.obs)))
    demonstrated = skills.examples[:, -frame.size :].std(0)
    shares = (torch.cat(visited).std(0) / demonstrated)[demonstrated > 1e-6]
    return result | {"spread": shares.mean().nan_to_num().item()}

"""Evaluating a saved policy in its run's environment, or in another."""

import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import gymnasium as gym

from tianshou_ext.core.policy import Learner
from tianshou_ext.envs.robot import one_robot
from tianshou_ext.envs.tasks import for_tasks
from tianshou_ext.errors import require
from tianshou_ext.runs.evaluation import Evaluator
from tianshou_ext.runs.folder import environment_for
from tianshou_ext.runs.record import label
from tianshou_ext.runs.report.page import Report
from tianshou_ext.runs.task import env_factory
from tianshou_ext.runs.video import film

EPISODES = 50


def play(
    policy: Learner,
    run: str | os.PathLike[str],
    env: str | Callable[..., gym.Env] | None,
    env_kwargs: dict[str, Any] | None = None,
    *,
    episodes: int | None = None,
    seed: int = 0,
    task: str | int | None = None,
    robot: bool | None = None,
    video: str | os.PathLike[str] | None = None,
    report: Report | None = None,
) -> dict[str, Any]:
    """The report of `policy`, which was loaded from `run`. The arguments are those of `evaluate`."""
    require(episodes is None or episodes > 0, f"episodes must be positive, not {episodes}")
    episodes = episodes or EPISODES
    name, saved_kwargs = environment_for(run, label(env) if callable(env) else env)
    require(name, f"{run} names no environment: pass --env")
    options = saved_kwargs | (env_kwargs or {})
    make_env = env_factory(env or name, options, policy.deployment.env_keys)
    with ExitStack() as stack:
        if policy.deployment.robot if robot is None else robot:
            require(not video, "--video needs an environment of its own, so it cannot film a robot")
            make_env = stack.enter_context(one_robot(make_env))
        make_env = for_tasks(make_env, env or name, options, policy.tasks, task)
        if video:
            film(policy, make_env, Path(video), seed)
        if report:
            return report.write(make_env, episodes, seed)
        evaluator = stack.enter_context(closing(Evaluator(policy, make_env, episodes)))
        evaluator.check_start()
        return {"episodes": episodes, **policy.report(evaluator, episodes, seed)}

"""The recipe `mdgps`. Each environment plays every condition once in an iteration."""

import re
from dataclasses import asdict, replace
from functools import partial

import gymnasium as gym

from tianshou_ext.algorithms.gps import costs
from tianshou_ext.algorithms.gps.config import NAVIGATION, MDGPSRecipe
from tianshou_ext.algorithms.gps.expansion import Cost
from tianshou_ext.algorithms.gps.policy import MDGPSPolicy
from tianshou_ext.algorithms.gps.report import condition_report
from tianshou_ext.envs.conditions import Conditions, distinct_starts
from tianshou_ext.envs.make import import_named
from tianshou_ext.errors import require
from tianshou_ext.host.buffer import UniformVectorReplayBuffer
from tianshou_ext.runs.config import EVAL_SEEDS
from tianshou_ext.runs.evaluation import Evaluator
from tianshou_ext.runs.setup import Setup
from tianshou_ext.runs.task import Task

BUILT_IN = {
    "Reacher-v5": costs.reacher,
    "Pendulum-v1": costs.pendulum,
    NAVIGATION: costs.navigation,
    "TianshouExt/PegInsertion-v0": costs.peg_insertion,
}


def resolve(config: MDGPSRecipe, task: Task) -> MDGPSRecipe:
    limit = task.step_limit
    horizon = config.policy.episode_length or limit or 0
    require(horizon, f"{config.env} has no TimeLimit: give its episodes' length as --policy.episode_length")
    require(
        limit in (None, horizon), f"episode_length must be the time limit, {limit}: set max_episode_steps"
    )
    most = min(max(config.steps // (6 * config.rollouts_per_condition * horizon), 1), 25)
    count = config.policy.n_conditions or len(distinct_starts(task.env, config.train_seed, most))
    require(count <= EVAL_SEEDS, f"n_conditions must be at most {EVAL_SEEDS}")
    return replace(config, policy=replace(config.policy, episode_length=horizon, n_conditions=count))


def build(config: MDGPSRecipe, task: Task) -> Setup:
    own = task.networks if "cost" in task.networks else task.networks | {"cost": _cost(config)}
    policy = MDGPSPolicy(**task.spaces, device=config.device, **asdict(config.policy), **own)
    # Conditions are seeds of `reset`.
    train = _training_seeds(task.env, config.train_seed, policy.n_conditions)
    test = range(config.eval_seed, config.eval_seed + config.eval_episodes)
    size = config.rollouts_per_condition * policy.n_conditions * policy.horizon
    require(config.steps >= size, f"steps must be at least {size}, one iteration of all conditions")

    def report(evaluator: Evaluator) -> dict[str, float]:
        evaluator.env_steps += (2 * len(train) + len(test)) * policy.horizon
        return condition_report(policy, task.env, train, test)

    return Setup(
        policy,
        UniformVectorReplayBuffer(size, config.n_envs),
        wrap_training_env=partial(Conditions, conditions=train),
        evaluate=lambda evaluator, episodes, seed: evaluator(episodes, seed) | report(evaluator),
        finish=lambda result, evaluator, seed: report(evaluator),
    )


def _training_seeds(env: gym.Env, first: int, count: int) -> list[int]:
    """A start is repeated only if the environment has too few."""
    distinct = distinct_starts(env, first, count)
    repeats = [seed for seed in range(first, first + count) if seed not in distinct]
    return sorted((distinct + repeats)[:count])


def _cost(config: MDGPSRecipe) -> Cost:
    if config.cost:
        return import_named(config.cost)
    require(
        config.env in BUILT_IN, f"pass --cost module:function: costs are built in for {', '.join(BUILT_IN)}"
    )
    changed = [name for name in config.env_kwargs if re.search("cost|weight|bonus|radius", name)]
    require(not changed, f"the built-in cost does not follow {', '.join(changed)}: pass --cost")
    if config.env == NAVIGATION and "goal" in config.env_kwargs:
        return partial(costs.navigation, goal=config.env_kwargs["goal"])
    return BUILT_IN[str(config.env)]

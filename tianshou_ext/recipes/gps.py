"""The recipe `mdgps`."""

import re
from contextlib import closing
from dataclasses import asdict
from functools import partial
from typing import Any

from tianshou_ext.algorithms.gps import costs
from tianshou_ext.algorithms.gps.expansion import Cost
from tianshou_ext.algorithms.gps.policy import MDGPSPolicy
from tianshou_ext.algorithms.gps.report import condition_report
from tianshou_ext.envs.conditions import Conditions
from tianshou_ext.envs.make import import_named, step_limit
from tianshou_ext.errors import require
from tianshou_ext.host.buffer import UniformVectorReplayBuffer
from tianshou_ext.recipes.common import env_factory, spaces_of
from tianshou_ext.recipes.configs import MDGPSRecipe
from tianshou_ext.runs.folder import RunFolder, flattened
from tianshou_ext.runs.online import OnlineRun
from tianshou_ext.runs.training import EVAL_SEEDS, first_seed, recipe

NAVIGATION = "TianshouExt/Navigation-v0"
BUILT_IN = {"Reacher-v5": costs.reacher, "Pendulum-v1": costs.pendulum, NAVIGATION: costs.navigation}


@recipe
def train_mdgps(config: MDGPSRecipe, folder: RunFolder) -> dict[str, Any]:
    """Each environment plays every condition once in an iteration. Conditions are seeds of `reset`."""
    if config.env == NAVIGATION:
        config.env_kwargs = {"terminate": False} | config.env_kwargs
    new_env, options, first = env_factory(config), config.policy, first_seed(config)
    with closing(new_env()) as env:
        limit = step_limit(env)
        horizon = options.horizon = options.horizon or limit or 0
        require(horizon, f"{config.env} has no TimeLimit: give its episodes' length as --policy.horizon")
        require(
            limit in (None, horizon), f"the horizon must be the time limit, {limit}: set max_episode_steps"
        )
        if folder.checkpoint.exists():  # a larger budget does not add conditions
            options.n_conditions = flattened(folder.read(folder.config)).get("policy.n_conditions")
        count = options.n_conditions = options.n_conditions or min(
            max(config.steps // (6 * config.n_envs * horizon), 1), 25
        )
        require(count <= EVAL_SEEDS, f"n_conditions must be at most {EVAL_SEEDS}")
        train, test = (
            range(first, first + count),
            range(first + EVAL_SEEDS, first + EVAL_SEEDS + config.eval_episodes),
        )
        policy = MDGPSPolicy(**spaces_of(env), cost=_cost(config), device=config.device, **asdict(options))
        rows = config.n_envs * count * horizon
        require(config.steps >= rows, f"steps must be at least {rows}, one iteration of all conditions")
        with OnlineRun(
            policy,
            new_env,
            config,
            folder,
            UniformVectorReplayBuffer(rows, config.n_envs),
            for_training=partial(Conditions, conditions=train),
            more_results=partial(condition_report, policy, env, train, test),
        ) as run:
            return run.follow(run.epochs(rows), rows)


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

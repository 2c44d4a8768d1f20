"""The recipes `sac`, `ddpg`, `hiu-sac` and `hiu-ddpg`."""

from contextlib import closing
from dataclasses import asdict
from typing import Any

from tianshou_ext.algorithms.sac.config import HIUConfig
from tianshou_ext.algorithms.sac.ddpg import DDPGPolicy
from tianshou_ext.algorithms.sac.hiu import HIUDDPGPolicy, HIUSACPolicy
from tianshou_ext.algorithms.sac.sac import SACPolicy
from tianshou_ext.envs.subtasks import count_subtasks, first_info
from tianshou_ext.errors import require
from tianshou_ext.recipes.common import env_factory, spaces_of
from tianshou_ext.recipes.configs import DDPGRecipe, HIUDDPGRecipe, HIUSACRecipe, SACRecipe
from tianshou_ext.recipes.online import collector_for, discount_for
from tianshou_ext.runs.folder import RunFolder
from tianshou_ext.runs.online import train_off_policy
from tianshou_ext.runs.training import recipe

POLICIES = {"sac": SACPolicy, "ddpg": DDPGPolicy, "hiu-sac": HIUSACPolicy, "hiu-ddpg": HIUDDPGPolicy}


@recipe
def train(config: SACRecipe | DDPGRecipe | HIUSACRecipe | HIUDDPGRecipe, folder: RunFolder) -> dict[str, Any]:
    options = config.policy
    if options.gamma is None:
        options.gamma = min(discount_for(config, 1) or 0.99, 0.99)
    with closing(env_factory(config)()) as env:
        if isinstance(options, HIUConfig):
            key = options.subtasks.reward_key
            found = count_subtasks(first_info(env, key), key)
            require(
                options.n_subtasks in (None, found),
                f"info[{key!r}] has {found} sub-tasks, not {options.n_subtasks}",
            )
            options.n_subtasks = found
        spaces = spaces_of(env)
    policy = POLICIES[config.recipe](**spaces, device=config.device, **asdict(options))
    return train_off_policy(policy, env_factory(config), config, folder, collector_for(config))

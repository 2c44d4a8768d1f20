"""The recipe `icvf`."""

from contextlib import closing
from dataclasses import asdict
from typing import Any

from tianshou_ext.algorithms.icvf.policy import ICVFPolicy
from tianshou_ext.data.validation import infer_observation_space, matching_keys
from tianshou_ext.envs.checked import CheckedEnv
from tianshou_ext.envs.shaping import GoalPotential
from tianshou_ext.envs.shaping_config import GOAL_KEY
from tianshou_ext.recipes.common import default_to_recorded_env, env_factory, read_data
from tianshou_ext.recipes.configs import ICVFRecipe
from tianshou_ext.runs.folder import RunFolder
from tianshou_ext.runs.training import recipe, train_offline
from tianshou_ext.runs.value_picture import check_dims, plot_value


@recipe
def train_icvf(config: ICVFRecipe, folder: RunFolder) -> dict[str, Any]:
    """An environment is optional: it gives the space to check the data against, and the picture's goal."""
    data, info = read_data(config), {}
    space = infer_observation_space(data)
    default_to_recorded_env(config, data, folder)
    if config.env:
        with closing(CheckedEnv(env_factory(config)(), (), [GOAL_KEY])) as env:
            space, info = env.observation_space, env.reset(seed=config.seed)[1]
    config.policy.obs_keys = config.policy.obs_keys or matching_keys(data, space)
    policy = ICVFPolicy(observation_space=space, device=config.device, **asdict(config.policy))
    buffer = policy.process_buffer(data)

    goal = info.get(GOAL_KEY, buffer.view(buffer.final_row[0])) if config.goal is None else config.goal
    GoalPotential(policy, goal)  # checks the goal now, not after training
    drawable = policy.observations.size - policy.observations.n_pixels >= 2
    dims = config.picture_dims or ((0, 1) if drawable else None)
    if dims:
        check_dims(policy, dims)
    result = train_offline(policy, buffer, config, folder)
    if dims:
        plot_value(policy, data, goal, folder.picture, dims)
    return result | {"stride": policy.config.stride}

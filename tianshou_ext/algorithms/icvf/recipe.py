"""The recipe `icvf`. An environment is optional: it gives a space to check the data against, and a goal."""

from dataclasses import asdict, replace
from typing import Any

from tianshou_ext.algorithms.icvf.config import ICVFRecipe
from tianshou_ext.algorithms.icvf.picture import check_dims, plot_value
from tianshou_ext.algorithms.icvf.policy import ICVFPolicy, default_stride
from tianshou_ext.data.episodes.validation import matching_keys
from tianshou_ext.envs.checked import CheckedEnv
from tianshou_ext.envs.shaping import GoalPotential
from tianshou_ext.envs.shaping_config import GOAL_KEY
from tianshou_ext.nn.observations import ObservationPreprocessor
from tianshou_ext.runs.setup import Setup
from tianshou_ext.runs.task import Task


def resolve(config: ICVFRecipe, task: Task) -> ICVFRecipe:
    options, space = config.policy, task.observation_space
    observations = ObservationPreprocessor(space, options.obs_keys or matching_keys(task.data, space))
    options = replace(options, obs_keys=observations.keys, stride=options.stride or default_stride(task.data))
    drawable = observations.n_numbers >= 2
    return replace(config, policy=options, picture_dims=config.picture_dims or ((0, 1) if drawable else None))


def build(config: ICVFRecipe, task: Task) -> Setup:
    space, dims = task.observation_space, config.picture_dims
    policy = ICVFPolicy(
        observation_space=space, device=config.device, **asdict(config.policy), **task.networks
    )
    buffer = policy.process_buffer(task.data)

    goal = config.goal
    if goal is None:
        info = CheckedEnv(task.env, (), [GOAL_KEY]).reset(seed=config.seed)[1] if task.env_name else {}
        goal = info.get(GOAL_KEY, buffer.view(buffer.final_row[0]))
    GoalPotential(policy, goal)  # the picture's goal and dimensions are checked now, not after training
    if dims:
        check_dims(policy, dims)

    def finish(*_: Any) -> dict[str, Any]:
        if dims:
            plot_value(policy, task.data, goal, task.folder.picture, dims)
        return {"stride": config.policy.stride}

    return Setup(policy, buffer, finish=finish)

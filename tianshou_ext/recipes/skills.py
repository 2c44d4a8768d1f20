"""The recipes `skills` and `skill-sac`."""

from contextlib import closing
from dataclasses import asdict
from typing import Any

from tianshou_ext.algorithms.skills.sac import SkillPriorSACPolicy
from tianshou_ext.algorithms.skills.vae import SkillVAEPolicy
from tianshou_ext.data.validation import infer_action_space, infer_observation_space, matching_keys
from tianshou_ext.recipes.common import default_to_recorded_env, env_factory, read_data
from tianshou_ext.recipes.configs import SkillSACRecipe, SkillsRecipe
from tianshou_ext.recipes.online import train_over_skills
from tianshou_ext.runs.evaluation import Evaluator
from tianshou_ext.runs.folder import RunFolder
from tianshou_ext.runs.training import recipe, train_offline


@recipe
def train_skills(config: SkillsRecipe, folder: RunFolder) -> dict[str, Any]:
    """Without an environment, the spaces come from the data and the prior is not rolled out."""
    data = read_data(config)
    default_to_recorded_env(config, data, folder)
    if config.env:
        with closing(env_factory(config)()) as env:
            observation_space, action_space = env.observation_space, env.action_space
    else:
        observation_space, action_space = infer_observation_space(data), infer_action_space(data)
    config.policy.obs_keys = config.policy.obs_keys or matching_keys(data, observation_space)
    policy = SkillVAEPolicy(
        observation_space=observation_space,
        action_space=action_space,
        device=config.device,
        **asdict(config.policy),
    )
    result = train_offline(policy, data, config, folder)
    if config.env:
        with closing(Evaluator(policy, env_factory(config), config.final_episodes)) as evaluate:
            result |= {"episodes": config.final_episodes, **evaluate(config.final_episodes, config.seed)}
    return result


@recipe
def train_skill_sac(config: SkillSACRecipe, folder: RunFolder) -> dict[str, Any]:
    return train_over_skills(SkillPriorSACPolicy, config, folder)

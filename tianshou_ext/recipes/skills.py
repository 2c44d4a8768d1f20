"""The recipes `skills` and `skill-sac`."""

from contextlib import closing
from dataclasses import asdict
from typing import Any

from tianshou_ext.data.fitting import action_space_of, observation_space_of
from tianshou_ext.policies.skills.sac import SkillPriorSACPolicy
from tianshou_ext.policies.skills.vae import SkillVAEPolicy
from tianshou_ext.recipes.common import discount_for, env_factory, load_skills, read_data
from tianshou_ext.recipes.configs import SkillSACRecipe, SkillsRecipe
from tianshou_ext.recipes.icvf import collector_for
from tianshou_ext.runs.evaluation import Evaluator
from tianshou_ext.runs.folder import RunFolder
from tianshou_ext.runs.training import start, train_off_policy, train_offline


def train_skills(config: SkillsRecipe, folder: RunFolder) -> dict[str, Any]:
    """Without an environment, the spaces come from the data and the prior is not rolled out."""
    start(config, folder)
    data = read_data(config)
    if config.env:
        with closing(env_factory(config)()) as env:
            observation_space, action_space = env.observation_space, env.action_space
    else:
        observation_space, action_space = observation_space_of(data), action_space_of(data)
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
    return folder.finish(result)


def train_skill_sac(config: SkillSACRecipe, folder: RunFolder) -> dict[str, Any]:
    start(config, folder)
    skills = load_skills(config)
    if config.policy.gamma is None:
        config.policy.gamma = discount_for(config, skills.horizon)
    policy = SkillPriorSACPolicy(skills=skills, device=config.device, **asdict(config.policy))
    return train_off_policy(policy, env_factory(config), config, folder, collector_for(config))

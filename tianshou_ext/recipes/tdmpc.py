"""The recipes `tdmpc` and `skill-tdmpc`."""

from contextlib import closing
from dataclasses import asdict
from typing import Any

from tianshou_ext.algorithms.tdmpc.policy import TDMPCPolicy
from tianshou_ext.algorithms.tdmpc.prior import TDMPCPriorPolicy
from tianshou_ext.recipes.common import env_factory, spaces_of
from tianshou_ext.recipes.configs import SkillTDMPCRecipe, TDMPCRecipe
from tianshou_ext.recipes.online import collector_for, discount_for, train_over_skills
from tianshou_ext.runs.folder import RunFolder
from tianshou_ext.runs.online import train_off_policy
from tianshou_ext.runs.training import recipe


@recipe
def train_tdmpc(config: TDMPCRecipe, folder: RunFolder) -> dict[str, Any]:
    if config.policy.gamma is None:
        config.policy.gamma = discount_for(config, config.policy.action_repeat)
    with closing(env_factory(config)()) as env:
        policy = TDMPCPolicy(**spaces_of(env), device=config.device, **asdict(config.policy))
    return train_off_policy(policy, env_factory(config), config, folder, collector_for(config))


@recipe
def train_skill_tdmpc(config: SkillTDMPCRecipe, folder: RunFolder) -> dict[str, Any]:
    return train_over_skills(TDMPCPriorPolicy, config, folder)

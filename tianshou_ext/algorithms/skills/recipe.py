"""The recipes `skills` and `skill-sac`."""

import math
from dataclasses import asdict, replace
from typing import Any

from tianshou_ext.algorithms.common.recipe import build_over_skills, resolve_over_skills
from tianshou_ext.algorithms.skills.config import SkillSACRecipe, SkillsRecipe
from tianshou_ext.algorithms.skills.sac import SkillPriorSACPolicy
from tianshou_ext.algorithms.skills.vae import SkillVAEPolicy, default_frames, resolve_options
from tianshou_ext.core.policy import require_box
from tianshou_ext.core.skills import warn_if_no_control
from tianshou_ext.data.episodes.validation import matching_keys
from tianshou_ext.nn.observations import ObservationPreprocessor
from tianshou_ext.runs.load import start_from
from tianshou_ext.runs.setup import Setup
from tianshou_ext.runs.task import Task
from tianshou_ext.storage.spaces import space_from_data


def default_steps(config: SkillsRecipe, task: Task) -> int:
    return config.default_steps(math.prod(task.offline_spaces()["action_space"].shape))


def resolve(config: SkillsRecipe | SkillSACRecipe, task: Task) -> SkillsRecipe | SkillSACRecipe:
    if isinstance(config, SkillSACRecipe):
        return resolve_over_skills(config, task)
    options, spaces = config.policy, task.offline_spaces()
    keys = options.obs_keys or matching_keys(task.data, spaces["observation_space"])
    frame = ObservationPreprocessor(spaces["observation_space"], keys)
    options = replace(options, frames=options.frames or default_frames(frame))
    return replace(config, policy=resolve_options(options, frame, spaces["action_space"]))


def build(config: SkillsRecipe | SkillSACRecipe, task: Task) -> Setup:
    if isinstance(config, SkillSACRecipe):
        return build_over_skills(SkillPriorSACPolicy, config, task)
    saved = task.start if task.start.get("policy") == SkillVAEPolicy.__name__ else {}
    options = asdict(config.policy) | saved.get("arguments", {})  # the weights' shapes follow from those
    policy = SkillVAEPolicy(**task.offline_spaces(), device=config.device, **options, **task.networks)
    if config.init and saved and policy.bounds_from_data:  # its bounds go with its weights
        policy.action_space = require_box(space_from_data(saved["spaces"]["action_space"]))
        start_from(policy, config.init)

    def finish(*_: Any) -> dict[str, Any]:
        warn_if_no_control(policy)
        return {}

    return Setup(policy, policy.process_buffer(task.data), finish=finish)

"""Sample-efficient reinforcement learning from what you already have, as Tianshou policies."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

if TYPE_CHECKING:
    from tianshou_ext.data.episodes import Episode, Episodes
    from tianshou_ext.data.load import load_episodes
    from tianshou_ext.envs.conditions import Conditions
    from tianshou_ext.envs.features import FeatureVectorEnv
    from tianshou_ext.envs.shaping import GoalPotential, ShapedCollector
    from tianshou_ext.envs.skills import SkillVectorEnv
    from tianshou_ext.envs.subtasks import SubtaskEnv, SubtaskRewards
    from tianshou_ext.errors import InputError
    from tianshou_ext.host.buffer import UniformVectorReplayBuffer
    from tianshou_ext.nn.adapters import EncoderExtractor, EncoderNet
    from tianshou_ext.policies.compositional.ddpg import DDPGPolicy
    from tianshou_ext.policies.compositional.hiu import HIUDDPGPolicy, HIUSACPolicy
    from tianshou_ext.policies.compositional.sac import SACPolicy
    from tianshou_ext.policies.gps.costs import action_cost, state_cost, time_weight
    from tianshou_ext.policies.gps.policy import MDGPSPolicy
    from tianshou_ext.policies.gps.report import condition_report
    from tianshou_ext.policies.icvf.policy import ICVFPolicy
    from tianshou_ext.policies.objects.discovery import discover_objects
    from tianshou_ext.policies.objects.policy import ObjectCentricPPOPolicy
    from tianshou_ext.policies.objects.variants import OCARLPolicy, SMORLPolicy
    from tianshou_ext.policies.skills.sac import SkillPriorSACPolicy
    from tianshou_ext.policies.skills.seeding import seed_replay
    from tianshou_ext.policies.skills.vae import SkillVAEPolicy
    from tianshou_ext.policies.tdmpc.policy import TDMPCPolicy
    from tianshou_ext.policies.tdmpc.prior import TDMPCPriorPolicy
    from tianshou_ext.runs.agent import Agent
    from tianshou_ext.runs.export import export
    from tianshou_ext.runs.load import load
    from tianshou_ext.runs.resume.callbacks import resumable
    from tianshou_ext.runs.value_picture import plot_value

__version__ = "0.1.0"

__all__ = [
    "Agent",
    "Conditions",
    "DDPGPolicy",
    "EncoderExtractor",
    "EncoderNet",
    "Episode",
    "Episodes",
    "FeatureVectorEnv",
    "GoalPotential",
    "HIUDDPGPolicy",
    "HIUSACPolicy",
    "ICVFPolicy",
    "InputError",
    "MDGPSPolicy",
    "OCARLPolicy",
    "ObjectCentricPPOPolicy",
    "SACPolicy",
    "SMORLPolicy",
    "ShapedCollector",
    "SkillPriorSACPolicy",
    "SkillVAEPolicy",
    "SkillVectorEnv",
    "SubtaskEnv",
    "SubtaskRewards",
    "TDMPCPolicy",
    "TDMPCPriorPolicy",
    "UniformVectorReplayBuffer",
    "action_cost",
    "condition_report",
    "discover_objects",
    "export",
    "load",
    "load_episodes",
    "plot_value",
    "resumable",
    "seed_replay",
    "state_cost",
    "time_weight",
]

# Imported on first use, so that `--help` does not wait for torch.
_HOMES = {
    "Agent": "runs.agent",
    "Conditions": "envs.conditions",
    "DDPGPolicy": "policies.compositional.ddpg",
    "EncoderExtractor": "nn.adapters",
    "EncoderNet": "nn.adapters",
    "Episode": "data.episodes",
    "Episodes": "data.episodes",
    "FeatureVectorEnv": "envs.features",
    "GoalPotential": "envs.shaping",
    "HIUDDPGPolicy": "policies.compositional.hiu",
    "HIUSACPolicy": "policies.compositional.hiu",
    "ICVFPolicy": "policies.icvf.policy",
    "InputError": "errors",
    "MDGPSPolicy": "policies.gps.policy",
    "OCARLPolicy": "policies.objects.variants",
    "ObjectCentricPPOPolicy": "policies.objects.policy",
    "SACPolicy": "policies.compositional.sac",
    "SMORLPolicy": "policies.objects.variants",
    "ShapedCollector": "envs.shaping",
    "SkillPriorSACPolicy": "policies.skills.sac",
    "SkillVAEPolicy": "policies.skills.vae",
    "SkillVectorEnv": "envs.skills",
    "SubtaskEnv": "envs.subtasks",
    "SubtaskRewards": "envs.subtasks",
    "TDMPCPolicy": "policies.tdmpc.policy",
    "TDMPCPriorPolicy": "policies.tdmpc.prior",
    "UniformVectorReplayBuffer": "host.buffer",
    "action_cost": "policies.gps.costs",
    "condition_report": "policies.gps.report",
    "discover_objects": "policies.objects.discovery",
    "export": "runs.export",
    "load": "runs.load",
    "load_episodes": "data.load",
    "plot_value": "runs.value_picture",
    "resumable": "runs.resume.callbacks",
    "seed_replay": "policies.skills.seeding",
    "state_cost": "policies.gps.costs",
    "time_weight": "policies.gps.costs",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


gymnasium.register("TianshouExt/Maze-v0", "tianshou_ext.envs.maze:Maze", max_episode_steps=800)
gymnasium.register("TianshouExt/Hunter-v0", "tianshou_ext.envs.hunter:Hunter", max_episode_steps=64)
gymnasium.register(
    "TianshouExt/Navigation-v0", "tianshou_ext.envs.navigation:Navigation", max_episode_steps=30
)

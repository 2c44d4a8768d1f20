"""Sample-efficient reinforcement learning from what you already have, as Tianshou policies."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

if TYPE_CHECKING:
    from tianshou_ext.data.episodes import Episode, Episodes
    from tianshou_ext.data.load import load_episodes
    from tianshou_ext.envs.features import FeatureVectorEnv
    from tianshou_ext.envs.shaping import GoalPotential, ShapedCollector
    from tianshou_ext.envs.skills import SkillVectorEnv
    from tianshou_ext.errors import InputError
    from tianshou_ext.host.buffer import UniformVectorReplayBuffer
    from tianshou_ext.nn.adapters import EncoderExtractor, EncoderNet
    from tianshou_ext.policies.icvf.policy import ICVFPolicy
    from tianshou_ext.policies.objects.discovery import discover_objects
    from tianshou_ext.policies.objects.policy import ObjectCentricPPOPolicy
    from tianshou_ext.policies.objects.variants import OCARLPolicy, SMORLPolicy
    from tianshou_ext.policies.skills.sac import SkillPriorSACPolicy
    from tianshou_ext.policies.skills.vae import SkillVAEPolicy
    from tianshou_ext.policies.tdmpc.policy import TDMPCPolicy
    from tianshou_ext.policies.tdmpc.prior import TDMPCPriorPolicy
    from tianshou_ext.runs.agent import Agent
    from tianshou_ext.runs.load import load
    from tianshou_ext.runs.value_picture import plot_value

__version__ = "0.1.0"

__all__ = [
    "Agent",
    "EncoderExtractor",
    "EncoderNet",
    "Episode",
    "Episodes",
    "FeatureVectorEnv",
    "GoalPotential",
    "ICVFPolicy",
    "InputError",
    "OCARLPolicy",
    "ObjectCentricPPOPolicy",
    "SMORLPolicy",
    "ShapedCollector",
    "SkillPriorSACPolicy",
    "SkillVAEPolicy",
    "SkillVectorEnv",
    "TDMPCPolicy",
    "TDMPCPriorPolicy",
    "UniformVectorReplayBuffer",
    "discover_objects",
    "load",
    "load_episodes",
    "plot_value",
]

# Imported on first use, so that `--help` does not wait for torch.
_HOMES = {
    "Agent": "runs.agent",
    "EncoderExtractor": "nn.adapters",
    "EncoderNet": "nn.adapters",
    "Episode": "data.episodes",
    "Episodes": "data.episodes",
    "FeatureVectorEnv": "envs.features",
    "GoalPotential": "envs.shaping",
    "ICVFPolicy": "policies.icvf.policy",
    "InputError": "errors",
    "OCARLPolicy": "policies.objects.variants",
    "ObjectCentricPPOPolicy": "policies.objects.policy",
    "SMORLPolicy": "policies.objects.variants",
    "ShapedCollector": "envs.shaping",
    "SkillPriorSACPolicy": "policies.skills.sac",
    "SkillVAEPolicy": "policies.skills.vae",
    "SkillVectorEnv": "envs.skills",
    "TDMPCPolicy": "policies.tdmpc.policy",
    "TDMPCPriorPolicy": "policies.tdmpc.prior",
    "UniformVectorReplayBuffer": "host.buffer",
    "discover_objects": "policies.objects.discovery",
    "load": "runs.load",
    "load_episodes": "data.load",
    "plot_value": "runs.value_picture",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


gymnasium.register("TianshouExt/Maze-v0", "tianshou_ext.envs.maze:Maze", max_episode_steps=800)
gymnasium.register("TianshouExt/Hunter-v0", "tianshou_ext.envs.hunter:Hunter", max_episode_steps=64)

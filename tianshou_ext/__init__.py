"""Sample-efficient reinforcement learning from what you already have, as Tianshou policies."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

from tianshou_ext.registry import public_names
from tianshou_ext.version import __version__ as __version__

if TYPE_CHECKING:  # for editors and type checkers
    from tianshou_ext.algorithms.bc.policy import BCPolicy as BCPolicy
    from tianshou_ext.algorithms.common.discovery import discover_objects as discover_objects
    from tianshou_ext.algorithms.common.seeding import seed_replay as seed_replay
    from tianshou_ext.algorithms.gps.costs import action_cost as action_cost
    from tianshou_ext.algorithms.gps.costs import state_cost as state_cost
    from tianshou_ext.algorithms.gps.costs import time_weight as time_weight
    from tianshou_ext.algorithms.gps.policy import MDGPSPolicy as MDGPSPolicy
    from tianshou_ext.algorithms.gps.report import condition_report as condition_report
    from tianshou_ext.algorithms.icvf.picture import plot_value as plot_value
    from tianshou_ext.algorithms.icvf.policy import ICVFPolicy as ICVFPolicy
    from tianshou_ext.algorithms.ppo.policy import ObjectCentricPPOPolicy as ObjectCentricPPOPolicy
    from tianshou_ext.algorithms.ppo.variants import OCARLPolicy as OCARLPolicy
    from tianshou_ext.algorithms.ppo.variants import SMORLPolicy as SMORLPolicy
    from tianshou_ext.algorithms.refine.policy import RefinePolicy as RefinePolicy
    from tianshou_ext.algorithms.sac.ddpg import DDPGPolicy as DDPGPolicy
    from tianshou_ext.algorithms.sac.hiu import HIUDDPGPolicy as HIUDDPGPolicy
    from tianshou_ext.algorithms.sac.hiu import HIUSACPolicy as HIUSACPolicy
    from tianshou_ext.algorithms.sac.sac import SACPolicy as SACPolicy
    from tianshou_ext.algorithms.skills.sac import SkillPriorSACPolicy as SkillPriorSACPolicy
    from tianshou_ext.algorithms.skills.vae import SkillVAEPolicy as SkillVAEPolicy
    from tianshou_ext.algorithms.tdmpc.policy import TDMPCPolicy as TDMPCPolicy
    from tianshou_ext.algorithms.tdmpc.prior import TDMPCPriorPolicy as TDMPCPriorPolicy
    from tianshou_ext.api import evaluate as evaluate
    from tianshou_ext.api import train as train
    from tianshou_ext.commands.record import record as record
    from tianshou_ext.data.episodes.episode import Episode as Episode
    from tianshou_ext.data.episodes.episode import Episodes as Episodes
    from tianshou_ext.data.load import load_episodes as load_episodes
    from tianshou_ext.envs.checked import CheckedEnv as CheckedEnv
    from tianshou_ext.envs.conditions import Conditions as Conditions
    from tianshou_ext.envs.features import FeatureVectorEnv as FeatureVectorEnv
    from tianshou_ext.envs.lerobot import lerobot_env as lerobot_env
    from tianshou_ext.envs.people.teleoperated import Teleoperated as Teleoperated
    from tianshou_ext.envs.shaping import GoalPotential as GoalPotential
    from tianshou_ext.envs.shaping import ShapedCollector as ShapedCollector
    from tianshou_ext.envs.skills import SkillVectorEnv as SkillVectorEnv
    from tianshou_ext.envs.subtasks import SubtaskEnv as SubtaskEnv
    from tianshou_ext.envs.subtasks import SubtaskRewards as SubtaskRewards
    from tianshou_ext.envs.tasks import TaskEnv as TaskEnv
    from tianshou_ext.errors import InputError as InputError
    from tianshou_ext.host.buffer import UniformVectorReplayBuffer as UniformVectorReplayBuffer
    from tianshou_ext.nn.adapters import EncoderExtractor as EncoderExtractor
    from tianshou_ext.nn.adapters import EncoderNet as EncoderNet
    from tianshou_ext.registry import register as register
    from tianshou_ext.runs.agent import Agent as Agent
    from tianshou_ext.runs.export import export as export
    from tianshou_ext.runs.load import load as load
    from tianshou_ext.runs.resume.callbacks import resumable as resumable

# Imported on first use, so that `--help` does not wait for torch. The families' names are in the registry.
_SHARED = [
    "api.evaluate",
    "api.train",
    "algorithms.common.discovery.discover_objects",
    "algorithms.common.seeding.seed_replay",
    "commands.record.record",
    "data.episodes.episode.Episode",
    "data.episodes.episode.Episodes",
    "data.load.load_episodes",
    "envs.checked.CheckedEnv",
    "envs.conditions.Conditions",
    "envs.features.FeatureVectorEnv",
    "envs.lerobot.lerobot_env",
    "envs.people.teleoperated.Teleoperated",
    "envs.shaping.GoalPotential",
    "envs.shaping.ShapedCollector",
    "envs.skills.SkillVectorEnv",
    "envs.subtasks.SubtaskEnv",
    "envs.subtasks.SubtaskRewards",
    "envs.tasks.TaskEnv",
    "errors.InputError",
    "host.buffer.UniformVectorReplayBuffer",
    "nn.adapters.EncoderExtractor",
    "nn.adapters.EncoderNet",
    "runs.agent.Agent",
    "runs.export.export",
    "runs.load.load",
    "runs.resume.callbacks.resumable",
    "registry.register",
]
_PATHS = {path.rpartition(".")[2]: f"{__name__}.{path}" for path in _SHARED} | public_names()
__all__ = sorted(_PATHS)


def __getattr__(name: str) -> Any:
    if name not in _PATHS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, _, attribute = _PATHS[name].rpartition(".")
    return getattr(import_module(module), attribute)


def __dir__() -> list[str]:
    return __all__


gymnasium.register("TianshouExt/Maze-v0", "tianshou_ext.envs.maze:Maze", max_episode_steps=800)
gymnasium.register("TianshouExt/Hunter-v0", "tianshou_ext.envs.hunter:Hunter", max_episode_steps=64)
gymnasium.register(
    "TianshouExt/Navigation-v0", "tianshou_ext.envs.navigation:Navigation", max_episode_steps=30
)
gymnasium.register("TianshouExt/Pusher-v0", "tianshou_ext.envs.arms:Pusher", max_episode_steps=50)
gymnasium.register(
    "TianshouExt/PegInsertion-v0", "tianshou_ext.envs.arms:PegInsertion", max_episode_steps=100
)

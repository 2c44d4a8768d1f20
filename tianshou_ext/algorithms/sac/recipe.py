"""The recipes `sac`, `ddpg`, `hiu-sac` and `hiu-ddpg`."""

from dataclasses import asdict, replace

from tianshou_ext.algorithms.common.recipe import collector_for
from tianshou_ext.algorithms.sac.config import ActorCriticRun, HIUConfig, SACConfig
from tianshou_ext.algorithms.sac.ddpg import DDPGPolicy
from tianshou_ext.algorithms.sac.hiu import HIUDDPGPolicy, HIUSACPolicy
from tianshou_ext.algorithms.sac.sac import SACPolicy
from tianshou_ext.core.policy import require_box
from tianshou_ext.envs.subtasks import count_subtasks, first_info
from tianshou_ext.errors import require
from tianshou_ext.runs.setup import Setup, replay_buffer
from tianshou_ext.runs.task import Task

POLICIES = {"sac": SACPolicy, "ddpg": DDPGPolicy, "hiu-sac": HIUSACPolicy, "hiu-ddpg": HIUDDPGPolicy}


def resolve(config: ActorCriticRun, task: Task) -> ActorCriticRun:
    options = config.policy
    if options.gamma is None:
        options = replace(options, gamma=task.discount(high=0.99) or options.default_gamma)
    if isinstance(options, SACConfig) and options.tune_alpha and options.target_entropy is None:
        options = replace(options, target_entropy=-float(require_box(task.env.action_space).low.size))
    if isinstance(options, HIUConfig):
        key, given = options.subtasks.reward_key, options.n_subtasks
        found = count_subtasks(first_info(task.env, key), key)
        require(given in (None, found), f"info[{key!r}] has {found} sub-tasks, not {given}")
        options = replace(options, n_subtasks=found)
    return replace(config, policy=options, warmup_steps=config.warmup())


def build(config: ActorCriticRun, task: Task) -> Setup:
    collector, kind = collector_for(config, task), POLICIES[config.recipe]
    policy = kind(**task.spaces, device=config.device, **asdict(config.policy), **task.networks)
    return Setup(policy, replay_buffer(config), collector=collector)

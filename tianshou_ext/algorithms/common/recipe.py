"""The steps of `resolve` and `build` for shaped rewards, and for a learner over skills."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
from tianshou.data import Batch, Collector

from tianshou_ext.algorithms.common.config import ShapingOptions
from tianshou_ext.algorithms.common.seeding import add_segments, skill_segments
from tianshou_ext.envs.shaping import GoalPotential, ShapedCollector
from tianshou_ext.errors import require
from tianshou_ext.host.collector import LeanCollector
from tianshou_ext.runs.config import DataConfig
from tianshou_ext.runs.setup import Setup, replay_buffer
from tianshou_ext.runs.task import Task


def collector_for(config: ShapingOptions, task: Task) -> Callable[..., Collector]:
    """Tianshou's collector, or with `--icvf` one that shapes the rewards. The goal is checked here."""
    if config.icvf is None:
        return LeanCollector
    shaping, icvf = config.shaping, task.load("icvf")
    potential = GoalPotential(icvf, shaping.goal, shaping.scale, shaping.zero_at)
    env = icvf.checked(task.env, *config.info_keys)
    env.reset(seed=config.seed)
    obs, *_, info = env.step(env.action_space.sample())
    potential(np.array([obs]), Batch([info]))
    return partial(ShapedCollector, potential=potential, discounted=shaping.discounted)


def resolve_over_skills(config: Any, task: Task, pretrains: bool = False) -> Any:
    """For a `SkillRunConfig` with a `policy`. One that `pretrains` keeps the data, even if not to replay."""
    skills, options = task.load("skills"), config.policy
    if config.skills is None:
        config = replace(config, skills=task.runs["skills"], pretrain={}, replay_data=config.seeds_replay)
        if not (pretrains or config.seeds_replay):
            config = replace(config, replay_data=None, **vars(DataConfig()))
    idle = config.data and not (pretrains or config.seeds_replay)
    require(not idle, "with --skills and --replay-data false, --data has no effect here")
    gamma = options.gamma
    if gamma is None:
        gamma = task.discount(skills.horizon) or options.default_gamma
    options = replace(options, gamma=gamma, skill_range=options.skill_range or skills.config.skill_range)
    return replace(config, policy=options, warmup_steps=config.warmup(skills.horizon))


def build_over_skills(kind: type, config: Any, task: Task) -> Setup:
    """A policy of class `kind`, with any demonstrations already in its replay."""
    skills, collector = task.load("skills"), collector_for(config, task)
    policy = kind(skills=skills, device=config.device, **asdict(config.policy), **task.networks)
    segments = skill_segments(policy, task.data) if config.seeds_replay else []
    lengths = [len(segment) for segment in segments]
    # A segment goes whole into one environment's part of the buffer, so each part needs some slack.
    buffer = replay_buffer(config, skills.horizon, sum(lengths) + config.n_envs * max(lengths, default=0))
    add_segments(buffer, segments)
    return Setup(policy, buffer, collector=collector)

"""The recipe `refine`."""

import math
from dataclasses import asdict, fields, replace
from functools import partial
from typing import Any

from tianshou_ext.algorithms.refine.config import DEFAULT_GAMMA, RefineRecipe
from tianshou_ext.algorithms.refine.networks import build_critics
from tianshou_ext.algorithms.refine.policy import RefinePolicy
from tianshou_ext.algorithms.refine.replay import EncodingBuffer
from tianshou_ext.algorithms.refine.report import comparison, describe_demonstrations
from tianshou_ext.algorithms.refine.rewards import kind_of_rewards
from tianshou_ext.algorithms.refine.schedule import TrialSchedule
from tianshou_ext.algorithms.refine.trajectories import encode
from tianshou_ext.data.episodes.episode import Episodes
from tianshou_ext.envs.make import limited
from tianshou_ext.envs.monitor import summarize_tasks
from tianshou_ext.errors import InputError, require
from tianshou_ext.host.action_spaces import column_bounds
from tianshou_ext.host.buffer import UniformVectorReplayBuffer
from tianshou_ext.runs.config import DataConfig
from tianshou_ext.runs.folder import RunFolder, folder_of
from tianshou_ext.runs.load import saved_blueprint
from tianshou_ext.runs.setup import Setup
from tianshou_ext.runs.task import Task, read_data

LEAST_ROUNDS, MOST_ENVS = 100, 4


def check(config: RefineRecipe, task: Task) -> None:
    """What `build` or the loop would refuse, before the clone is trained."""
    column_bounds(task.env.action_space)
    if config.data:
        kind_of_rewards(config.policy).check(task.data)
    require(config.warmup() < config.steps, "warmup_steps must leave steps to learn in")
    least = _n_envs(config, task) * (2 * task.step_limit + 1) if task.step_limit else 0
    require(
        config.buffer_size >= min(least, config.steps),
        f"buffer_size must be at least {least}, to hold two episodes of each environment",
    )
    if config.init:
        held = saved_blueprint(config.init).get("policy")
        require(
            held == "RefinePolicy", f"cannot start from {config.init}: it holds a {held}, not a RefinePolicy"
        )
    build_critics(1, config.policy)  # they may not fit in memory


def pretraining(config: RefineRecipe) -> dict[str, Any]:
    """The clone's options. It plays no episode there, as its trial is the first thing that this run does."""
    return {"final_episodes": 0} | ({"policy.keep_failures": True} if config.policy.ends_in_success else {})


def _n_envs(config: RefineRecipe, task: Task) -> int:
    """Several share the cost of acting, but the learner hears of their episodes only when all have ended."""
    rounds = config.steps // (task.step_limit or config.steps)
    fitting = 1 if task.robot else min(max(rounds // LEAST_ROUNDS, 1), MOST_ENVS)
    return config.n_envs or fitting


def resolve(config: RefineRecipe, task: Task) -> RefineRecipe:
    options = config.policy
    gamma = options.gamma or task.discount(lookaheads=3, low=0.98, high=0.999) or DEFAULT_GAMMA
    return replace(
        config,
        n_envs=_n_envs(config, task),
        warmup_steps=config.warmup(),
        warmup_updates=options.critic_warmup if config.warmup_updates is None else config.warmup_updates,
        policy=replace(options, gamma=gamma),
    )


def build(config: RefineRecipe, task: Task) -> Setup:
    clone, n_envs = task.load("bc"), _n_envs(config, task)
    data = task.data if config.data else _data_of_clone(task)
    options = asdict(config.policy) | task.networks
    policy = RefinePolicy(clone=clone, demonstrations=data, device=config.device, **options)
    # One environment's episodes may be the longer ones, and a full sub-buffer loses its oldest.
    size = min(config.buffer_size, config.steps + n_envs if n_envs == 1 else math.ceil(1.5 * config.steps))
    buffer = UniformVectorReplayBuffer(size, n_envs)
    if policy.observations.images:
        buffer = EncodingBuffer(size, n_envs, partial(encode, policy.clone))
    schedule = TrialSchedule(policy, config, buffer)

    def finish(result: dict[str, Any], *_: Any) -> dict[str, Any]:
        return {
            "incumbent_updates": policy.incumbent.conduct.updates,
            "sampling": policy.incumbent.conduct.sampling._asdict(),
            "clone": {"episodes": len(schedule.trials.clone)}
            | summarize_tasks(schedule.trials.outcomes(policy.rewards)[0], policy.tasks),
            "demonstrations": describe_demonstrations(data, config.policy.ends_in_success),
        } | policy.rewards.report()

    def summary(result: dict[str, Any]) -> list[str]:
        clone.samplings = [policy.incumbent.conduct.sampling]
        return comparison(result) + clone.notes()

    return Setup(
        policy,
        buffer,
        initial_steps=0 if config.bc else _steps_of(RunFolder(task.runs["bc"])),
        schedule=schedule,
        evaluate=lambda *_: policy.standing(),
        wrap_training_env=limited,
        wrap_evaluation_env=partial(policy.rewards.judged, clone=policy.clone),
        finish=finish,
        summary=summary,
    )


def _steps_of(cloning: RunFolder) -> int:
    """Those that the clone's own run was asked to play count too."""
    return cloning.read(cloning.result, "eval_steps")["eval_steps"]


def _data_of_clone(task: Task) -> Episodes:
    """The demonstrations that the clone's run read, in the way that it read them."""
    path, names = task.runs["bc"], [field.name for field in fields(DataConfig)]
    saved = folder_of(path).saved_config()
    require(saved.get("data"), f"{path} does not say what its demonstrations are: pass them as --data")
    try:
        options = DataConfig(**{name: saved[name] for name in names if name in saved})
        return read_data(options, observation_space=task.observed_space)
    except InputError as error:
        raise InputError(
            f"cannot read the demonstrations of {path}, so pass them as --data: {error}"
        ) from None

"""The recipe `refine`."""

import math
from dataclasses import asdict, fields, replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from tianshou_ext.algorithms.refine.config import (
    DEFAULT_GAMMA,
    OFFLINE_UPDATES,
    ONLINE_STEPS,
    RefineConfig,
    RefineRecipe,
)
from tianshou_ext.algorithms.refine.logs import Logs
from tianshou_ext.algorithms.refine.marks import successes, unread_flag
from tianshou_ext.algorithms.refine.networks import build_critics
from tianshou_ext.algorithms.refine.policy import RefinePolicy
from tianshou_ext.algorithms.refine.replay import EncodingBuffer
from tianshou_ext.algorithms.refine.report import comparison, describe_demonstrations, offline_summary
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

_read = WeakKeyDictionary[Task, Episodes]()  # each hook needs the data, and reading it may be slow


def check(config: RefineRecipe, task: Task) -> None:
    """What `build` or the loop would refuse, before the clone is trained."""
    if config.data:
        data = _data(config, task)
        rewards = kind_of_rewards(_options(config, task, data))
        rewards.check(rewards.read(data))
    if config.init:
        held = saved_blueprint(config.init).get("policy")
        require(
            held == "RefinePolicy", f"cannot start from {config.init}: it holds a {held}, not a RefinePolicy"
        )
    build_critics(1, config.policy)  # they may not fit in memory
    if task.env_name:
        _check_online(replace(config, steps=config.budget), task)


def _check_online(config: RefineRecipe, task: Task) -> None:
    column_bounds(task.env.action_space)
    require(config.warmup() < config.budget, "warmup_steps must leave steps to learn in")
    least = _n_envs(config, task) * (2 * task.step_limit + 1) if task.step_limit else 0
    require(
        config.buffer_size >= min(least, config.budget),
        f"buffer_size must be at least {least}, to hold two episodes of each environment",
    )


def default_steps(config: RefineRecipe, task: Task) -> int:
    return ONLINE_STEPS if task.env_name else OFFLINE_UPDATES


def inherited(config: RefineRecipe) -> dict[str, Any]:
    """The defaults of a run that starts from an offline one: its clone, and what its critics' values mean."""
    if not (saved := _offline_start(config)):
        return {}
    own = folder_of(str(config.init)).path / "bc"
    meaning = {
        f"policy.{name}": saved["policy"][name] for name in ("gamma", "assume_success", "learned_reward")
    }
    return meaning | {"bc": saved["bc"] or str(own)}


def _offline_start(config: RefineRecipe) -> dict[str, Any]:
    """The options of `--init`, if that is an offline run."""
    saved = folder_of(config.init).saved_config() if config.init else {}
    return saved if saved.get("recipe") == config.recipe and not saved.get("env") else {}


def pretraining(config: RefineRecipe, task: Task) -> dict[str, Any]:
    """The clone's options. It plays no episode there, as its trial is the first thing that this run does."""
    keeps_failures = _options(config, task, _data(config, task)).ends_in_success
    return {"final_episodes": 0} | ({"policy.keep_failures": True} if keeps_failures else {})


def _options(config: RefineRecipe, task: Task, data: Episodes) -> RefineConfig:
    """Offline, a detector is never told that an episode succeeds which the logs mark as a failure."""
    has_marks = config.policy.learned_reward and not task.env_name and any(successes(data))
    return replace(config.policy, learned_reward="marked") if has_marks else config.policy


def _n_envs(config: RefineRecipe, task: Task) -> int:
    """Several share the cost of acting, but the learner hears of their episodes only when all have ended."""
    rounds = config.budget // (task.step_limit or config.budget)
    fitting = 1 if task.robot else min(max(rounds // LEAST_ROUNDS, 1), MOST_ENVS)
    return config.n_envs or fitting


def resolve(config: RefineRecipe, task: Task) -> RefineRecipe:
    options = config.policy
    if not task.env_name:
        data = _data(config, task)
        # The task may be longer than any episode, if the logs show it only in parts.
        fitting = round(min(max(1 - 2 / max(one.n_steps for one in data), 0.98), 0.999), 4)
        warmup = min(options.critic_warmup, config.budget // 2)
        options = replace(_options(config, task, data), gamma=options.gamma or fitting, critic_warmup=warmup)
        return replace(config, policy=options)
    gamma = options.gamma or task.discount(lookaheads=3, low=0.98, high=0.999) or DEFAULT_GAMMA
    return replace(
        config,
        n_envs=_n_envs(config, task),
        warmup_steps=config.warmup(),
        warmup_updates=options.critic_warmup if config.warmup_updates is None else config.warmup_updates,
        policy=replace(options, gamma=gamma),
    )


def build(config: RefineRecipe, task: Task) -> Setup:
    clone, data = task.load("bc"), _data(config, task)
    options = asdict(config.policy) | task.networks
    policy = RefinePolicy(clone=clone, demonstrations=data, device=config.device, **options)
    if not task.env_name:
        return _offline_setup(policy, data)
    start = task.load("init") if _offline_start(config) else None
    if start:
        policy.continue_offline(start)
    n_envs = _n_envs(config, task)
    # One environment's episodes may be the longer ones, and a full sub-buffer loses its oldest.
    size = min(config.buffer_size, config.budget + n_envs if n_envs == 1 else math.ceil(1.5 * config.budget))
    buffer = UniformVectorReplayBuffer(size, n_envs)
    if policy.observations.images:
        buffer = EncodingBuffer(size, n_envs, partial(encode, policy.clone))
    schedule = TrialSchedule(policy, config, buffer)

    def finish(result: dict[str, Any], *_: Any) -> dict[str, Any]:
        return {
            "incumbent_updates": policy.incumbent.conduct.updates
            - (start.learner.conduct.updates if start else 0),
            **({"started_offline": True} if start else {}),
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


def _offline_setup(policy: RefinePolicy, data: Episodes) -> Setup:
    def finish(*_: Any) -> dict[str, Any]:
        return {
            "evaluated": False,
            "mixed_logs": policy.has_mixed_logs,
            "samples": policy.learner.conduct.samples,
            "sampling": policy.learner.conduct.sampling._asdict(),
            "demonstrations": describe_demonstrations(data, policy.config.ends_in_success),
        } | policy.rewards.report()

    def summary(result: dict[str, Any]) -> list[str]:
        return offline_summary(result) + policy.clone.notes()

    return Setup(policy, policy.process_buffer(Logs()), finish=finish, summary=summary)


def _steps_of(cloning: RunFolder) -> int:
    """Those that the clone's own run was asked to play count too."""
    return cloning.read(cloning.result, "eval_steps")["eval_steps"]


def _data(config: RefineRecipe, task: Task) -> Episodes:
    if task not in _read:
        _read[task] = _read_data(config, task)
    return _read[task]


def _read_data(config: RefineRecipe, task: Task) -> Episodes:
    """For an offline run and one that starts from it, marks of success stand in for missing rewards."""
    data = task.data if config.data else _data_of_clone(task, {})
    if task.env_name and not _offline_start(config):
        return data
    if not config.policy.assume_success and (flag := unread_flag(data)):
        try:
            data = task.read_data({"rew": flag}) if config.data else _data_of_clone(task, {"rew": flag})
        except InputError as error:
            raise InputError(f"cannot read {flag!r} as the rewards, with one flag a step: {error}") from None
    return kind_of_rewards(config.policy).offline(data)


def _data_of_clone(task: Task, keys: dict[str, str]) -> Episodes:
    """The demonstrations that the clone's run read, in the way that it read them."""
    path, names = task.runs["bc"], [field.name for field in fields(DataConfig)]
    saved = folder_of(path).saved_config()
    require(saved.get("data"), f"{path} does not say what its demonstrations are: pass them as --data")
    try:
        options = DataConfig(**{name: saved[name] for name in names if name in saved})
        options = replace(options, data_keys=options.data_keys | keys)
        return read_data(options, observation_space=task.observed_space)
    except InputError as error:
        raise InputError(
            f"cannot read the demonstrations of {path}, so pass them as --data: {error}"
        ) from None

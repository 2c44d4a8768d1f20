"""The recipe `refine`."""

from dataclasses import asdict, fields, replace
from functools import partial
from typing import Any

import numpy as np

from tianshou_ext.algorithms.refine.config import DEFAULT_GAMMA, RefineRecipe, default_schedule
from tianshou_ext.algorithms.refine.demonstrations import encode, require_rewards
from tianshou_ext.algorithms.refine.policy import RefinePolicy, noise_for
from tianshou_ext.algorithms.refine.replay import EncodingBuffer
from tianshou_ext.algorithms.refine.report import (
    NotingRewards,
    agreement,
    comparison,
    describe_demonstrations,
    describe_detector,
    warn_about_rewards,
)
from tianshou_ext.core.policy import require_box
from tianshou_ext.data.episodes import Episodes
from tianshou_ext.envs.make import limited
from tianshou_ext.errors import InputError, require
from tianshou_ext.runs.config import DataConfig
from tianshou_ext.runs.evaluation import Evaluator
from tianshou_ext.runs.folder import folder_of
from tianshou_ext.runs.setup import Setup, replay_buffer
from tianshou_ext.runs.task import Task, read_data

MEASURES = ("success", "success_last", "return", "return_std", "length")


def check(config: RefineRecipe, task: Task) -> None:
    """What `build` would refuse, before the clone is trained."""
    require_box(task.env.action_space)
    if config.data:
        require_rewards(task.data, config.policy.ends_in_success)


def resolve(config: RefineRecipe, task: Task) -> RefineRecipe:
    options = config.policy
    gamma = options.gamma or task.discount(lookaheads=3, low=0.9, high=0.999) or DEFAULT_GAMMA
    n_step, updates = default_schedule(require_box(task.env.action_space).low.size)
    noise = noise_for(options, task.load("bc"))
    return replace(
        config,
        updates_per_transition=config.updates_per_transition or updates,
        warmup_steps=config.warmup(),
        warmup_updates=options.critic_warmup if config.warmup_updates is None else config.warmup_updates,
        policy=replace(options, gamma=gamma, noise=noise, n_step=options.n_step or n_step),
    )


def build(config: RefineRecipe, task: Task) -> Setup:
    clone = task.load("bc")
    data = task.data if config.data else _data_of_clone(task)
    options = asdict(config.policy) | task.networks
    policy = RefinePolicy(clone=clone, demonstrations=data, device=config.device, **options)
    policy.close_gate()
    buffer, verdicts = replay_buffer(config), list[Any]()
    if policy.observations.images:
        buffer = EncodingBuffer(buffer.maxsize, config.n_envs, partial(encode, policy.clone))

    def evaluate(evaluator: Evaluator, episodes: int, seed: int) -> dict[str, float]:
        if not policy.detector:
            return _challenge_and_warn(policy, evaluator, episodes, seed)
        measures = policy.challenge(evaluator, episodes, seed) | agreement(verdicts)
        verdicts.clear()
        policy.refit_detector(buffer)
        return measures

    def conclude(evaluator: Evaluator) -> None:
        if config.policy.deterministic_eval is None and policy.noise:
            policy.keep_noise_if_better(evaluator, config.eval_episodes, config.eval_seed)
        verdicts.clear()

    def finish(result: dict[str, Any], evaluator: Evaluator, seed: int) -> dict[str, Any]:
        of_detector = {"detector": describe_detector(policy.detector, verdicts)} if policy.detector else {}
        noisy = not policy.config.deterministic_eval
        if policy.incumbent_updates or noisy:
            cloned = evaluator(config.final_episodes, seed, policy=clone)
        else:
            cloned = {name: result[name] for name in MEASURES if name in result}
        demonstrated = describe_demonstrations(data, config.policy.ends_in_success)
        return {
            "incumbent_updates": int(policy.incumbent_updates),
            "noisy": noisy,
            "clone": cloned,
            "demonstrations": demonstrated,
        } | of_detector

    def summary(result: dict[str, Any]) -> list[str]:
        return comparison(result) + clone.notes()

    return Setup(
        policy,
        buffer,
        evaluate=evaluate,
        wrap_training_env=limited,
        wrap_evaluation_env=partial(policy.judged, verdicts=verdicts),
        conclude=conclude,
        finish=finish,
        summary=summary,
    )


def _challenge_and_warn(
    policy: RefinePolicy, evaluator: Evaluator, episodes: int, seed: int
) -> dict[str, float]:
    """The gate. The first time, the clone plays too, which shows what the environment pays."""
    steps: list[tuple[float, bool]] = []
    measures = policy.challenge(evaluator, episodes, seed, partial(NotingRewards, steps=steps))
    if steps:
        paid, terminated = map(np.array, zip(*steps, strict=True))
        warn_about_rewards(paid, bool(terminated.any()), policy.demonstrations)
    return measures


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

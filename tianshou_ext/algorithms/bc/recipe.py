"""The recipe `bc`."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any

import gymnasium as gym

from tianshou_ext.algorithms.bc.config import (
    ENCODER_UPDATES,
    LEAST_STEPS,
    STEPS,
    TWO_STAGE_STEPS,
    BCConfig,
    BCRecipe,
)
from tianshou_ext.algorithms.bc.policy import BCPolicy, resolve_options
from tianshou_ext.core.gate import admits, is_weak, rules_out
from tianshou_ext.data.episodes.validation import matching_keys
from tianshou_ext.data.sampling.corrections import shown_steps
from tianshou_ext.envs.monitor import Outcome
from tianshou_ext.errors import require
from tianshou_ext.nn.features import describe_object_encoder
from tianshou_ext.nn.observations import ObservationPreprocessor
from tianshou_ext.runs.evaluation import Evaluator
from tianshou_ext.runs.setup import Setup
from tianshou_ext.runs.task import Task
from tianshou_ext.storage.spaces import space_from_data

HELD_OUT = 0.1
MOST_TASKS = 10  # that each add a task's updates to the default
TRIAL_EPISODES, ROUND = 20, 5


def _resolved(config: BCRecipe, task: Task) -> BCConfig:
    keys = config.policy.obs_keys or matching_keys(task.data, task.observation_space, with_goal=True)
    observations = ObservationPreprocessor(task.observation_space, keys)
    space = task.offline_spaces(discrete=True)["action_space"]
    return resolve_options(config.policy, observations, space, task.networks)


def _has_two_stages(config: BCRecipe, task: Task) -> bool:
    """Whether the encoder is one of ours that gives coordinates, and is fixed once it has found them."""
    return bool(_resolved(config, task).keypoints or describe_object_encoder(task.networks.get("encoder")))


def default_steps(config: BCRecipe, task: Task) -> int:
    """Many more passes over a few demonstrations would learn their tremor by heart."""
    rows = sum(int(steps.sum()) for steps in shown_steps(list(task.data)))
    share = min(len(task.tasks) or 1, MOST_TASKS)
    if _has_two_stages(config, task):
        return share * TWO_STAGE_STEPS
    return min(max(rows, share * LEAST_STEPS), share * STEPS)


def resolve(config: BCRecipe, task: Task) -> BCRecipe:
    """With an environment, the clone is judged there, and every episode is left to learn from."""
    options = _resolved(config, task)
    if options.validation is None:
        options = replace(options, validation=0.0 if task.env_name else HELD_OUT)
    if config.policy.encoder_updates is None and _has_two_stages(config, task):
        share = max((config.steps or 0) * ENCODER_UPDATES // TWO_STAGE_STEPS, 1)
        options = replace(options, encoder_updates=share)
    return replace(config, policy=options)


def build(config: BCRecipe, task: Task) -> Setup:
    spaces, options = task.offline_spaces(discrete=True), asdict(config.policy)
    if (saved := task.start).get("policy") == BCPolicy.__name__:
        spaces, options = _for_saved_weights(saved, config.policy, spaces, options)
    policy = BCPolicy(**spaces, device=config.device, **options, **task.networks)
    tries = task.env_name and config.final_episodes
    conclude = partial(try_samplings, policy, config, task.discount() or 0.99) if tries else None
    return Setup(policy, policy.process_buffer(task.data), conclude=conclude)


def _for_saved_weights(
    saved: dict[str, Any], config: BCConfig, spaces: dict[str, Any], options: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Weights mean something only with the findings and the bounds of actions that they were trained with."""
    findings = saved["arguments"]["findings"]
    if findings:
        samplings = [
            (head, config.temperature or temperature, config.chunk_size or chunk_size)
            for head, temperature, chunk_size in findings["samplings"]
            if config.head in (None, head)
        ]
        fits = (
            samplings
            and samplings[0][2] <= findings["horizon"]
            and config.history in (None, findings.get("history", False))
        )
        require(fits, "cannot start from a clone with another head or history, or with shorter chunks")
        findings = findings | {"samplings": samplings}
    options = options | {"findings": findings}
    if config.bounds_from_data and isinstance(
        box := space_from_data(saved["spaces"]["action_space"]), gym.spaces.Box
    ):
        spaces = spaces | {"action_space": box}
    return spaces, options


def try_samplings(policy: BCPolicy, config: BCRecipe, gamma: float, evaluator: Evaluator) -> None:
    """If the way of acting that the data suggests mostly fails, let the others challenge it."""
    episodes, (first, *others) = min(TRIAL_EPISODES, config.final_episodes), policy.samplings
    if not others or episodes < ROUND:
        return
    clone: list[Outcome] = []
    while len(clone) < episodes:
        clone += evaluator.play(ROUND, config.eval_seed + len(clone))
        if not is_weak(clone):
            return
    best, incumbent = first, clone
    try:
        for sampling in others:
            policy.samplings, candidate = [sampling], list[Outcome]()
            while len(candidate) < episodes and not rules_out(candidate, incumbent, gamma):
                candidate += evaluator.play(ROUND, config.eval_seed + len(candidate))
            if admits(candidate, clone, incumbent, gamma):
                best, incumbent = sampling, candidate
    finally:
        policy.samplings = list(dict.fromkeys([best, first, *others]))

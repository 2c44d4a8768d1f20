"""The recipes `ppo`, `ocarl`, `rrl` and `smorl`."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from matplotlib.image import imsave

from tianshou_ext.algorithms.common.discovery import discover_objects, frame_reader
from tianshou_ext.algorithms.common.recipe import collector_for
from tianshou_ext.algorithms.ppo.config import (
    DEFAULT_QUERIES,
    DiscoveryConfig,
    ObjectRunConfig,
    OCARLConfig,
    PPORun,
    SMORLConfig,
)
from tianshou_ext.algorithms.ppo.policy import ObjectCentricPPOPolicy
from tianshou_ext.algorithms.ppo.variants import OCARLPolicy, SMORLPolicy, names_a_goal
from tianshou_ext.errors import require
from tianshou_ext.host.buffer import UniformVectorReplayBuffer
from tianshou_ext.nn.features import build_encoder
from tianshou_ext.nn.observations import image_keys, leaves
from tianshou_ext.runs.load import saved_detector
from tianshou_ext.runs.setup import Setup
from tianshou_ext.runs.task import Task

POLICIES = {"ppo": ObjectCentricPPOPolicy, "ocarl": OCARLPolicy, "rrl": OCARLPolicy, "smorl": SMORLPolicy}


def resolve(config: PPORun, task: Task) -> PPORun:
    options = config.policy
    if options.gamma is None:
        gamma = task.discount(lookaheads=6.4, low=0.9, high=0.99) or options.default_gamma
        options = replace(options, gamma=gamma)
    if isinstance(config, ObjectRunConfig):
        detects, given = _needs_detector(config, task), "detector" in task.networks
        if isinstance(options, SMORLConfig) and options.queries is None and "encoder" not in task.networks:
            options = replace(options, queries=DEFAULT_QUERIES if detects or given else 0)
        if isinstance(options, SMORLConfig) and detects and "encoder" not in task.networks:
            options = replace(options, obs_keys=options.obs_keys or _image_and_goal(task))
        if detects and not (given or config.oracle) and config.discovery.method != "centres":
            tile = config.discovery.tile or getattr(options, "tile", None)
            config = replace(config, discovery=replace(config.discovery, tile=tile))
    return replace(config, policy=options)


def _image_and_goal(task: Task) -> list[str] | None:
    """The keys of an observation that has both."""
    space = task.env.observation_space
    images = image_keys(space)
    return [*images, "goal"] if images and "goal" in leaves(space) else None


def _needs_detector(config: ObjectRunConfig, task: Task) -> bool:
    if isinstance(config.policy, OCARLConfig):
        return config.policy.needs_objects
    return not names_a_goal(task.env.observation_space)


def build(config: PPORun, task: Task) -> Setup:
    collector, kind = collector_for(config, task), POLICIES[config.recipe]
    new_policy = partial(kind, **task.spaces, device=config.device, **asdict(config.policy), **task.networks)
    detector, steps = task.networks.get("detector"), 0
    if isinstance(config, ObjectRunConfig):
        detector, steps = _detector(config, task, new_policy)
    policy = new_policy(detector=detector)
    drawable = detector and len(policy.observations.images) == 1 and not task.resumes
    picture = _picture(policy, policy.checked(task.env)) if drawable else None
    found = {"detector": type(detector).__name__, "categories": detector.n_categories} if detector else {}
    return Setup(
        policy,
        UniformVectorReplayBuffer(config.n_envs * config.rollout_steps, config.n_envs),
        collector=collector,
        initial_steps=steps,
        on_start=None if picture is None else lambda folder: imsave(folder.objects, picture),
        finish=lambda *_: found,
    )


def _detector(config: ObjectRunConfig, task: Task, new_policy: Callable[..., Any]) -> tuple[Any, int]:
    """The detector, if the policy needs one, and the environment steps that it took."""
    space, options, given = task.env.observation_space, config.discovery, task.networks.get("detector")
    needed = _needs_detector(config, task)
    require(needed or not config.oracle, "this policy detects no objects, so it has no use for --oracle")
    require(not (given and config.oracle), "give a detector of your own or --oracle, not both")
    if config.oracle or given or not needed:
        require(options == DiscoveryConfig(), "no objects are discovered in this run: drop --discovery.*")
    if config.oracle:
        return _oracle(space), 0
    if given or not needed:
        return given, 0
    if task.resumes:  # the checkpoint has its weights
        return saved_detector(task.folder.checkpoint), 0 if config.init else options.steps
    if config.init:  # its weights know the categories of its own detector
        return getattr(task.load("init"), "detector", None), 0

    # Whatever would be refused after discovery is refused now.
    least = options.steps + config.n_envs * config.rollout_steps
    require(config.steps >= least, f"steps must be at least {least}, to pay for discovery and one rollout")
    key = config.policy.obs_keys[0] if config.policy.obs_keys else None
    shape = frame_reader(space, key).image_shape
    with torch.random.fork_rng(devices=[]):
        untrained = (
            ("SpriteModel", shape, 1, 1, options.tile) if options.tile else ("CentreDetector", shape, 1)
        )
        new_policy(detector=build_encoder(*untrained))
    arguments = {name: x for name, x in asdict(options).items() if x != getattr(DiscoveryConfig, name)}
    arguments |= {"obs_key": key, "verbose": config.progress}
    return discover_objects(task.env, seed=config.train_seed, **arguments), options.steps


def _oracle(space: gym.Space) -> Any:
    labels: Any = leaves(space).get("labels")
    require(
        isinstance(labels, gym.spaces.Box) and labels.is_bounded(),
        "--oracle needs a dict observation with a bounded grid of `labels`; "
        "for Hunter, pass --env-kwargs '{\"labels\": true}'",
    )
    return build_encoder("Oracle", int(np.max(labels.high)))


def _picture(policy: ObjectCentricPPOPolicy, env: gym.Env) -> np.ndarray:
    """What the policy's detector finds at the start of four episodes, side by side."""
    obs = np.array([env.reset(seed=seed)[0] for seed in range(4)])
    with torch.no_grad():
        _, objects = policy.perception.inputs(obs, policy.perception.detect(obs))
    pixels = policy.observations.tensors(obs)[policy.observations.images[0]]
    pictures = policy.detector.draw(pixels, objects).numpy()
    return np.hstack([np.pad(one, [(4,), (4,), (0,)], constant_values=255) for one in pictures])

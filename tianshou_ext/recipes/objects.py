"""The recipes `ppo`, `ocarl`, `rrl` and `smorl`."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from matplotlib.image import imsave

from tianshou_ext.algorithms.ppo.discovery import discover_objects, frame_reader
from tianshou_ext.algorithms.ppo.policy import ObjectCentricPPOPolicy
from tianshou_ext.algorithms.ppo.variants import OCARLPolicy, SMORLPolicy, names_a_goal
from tianshou_ext.errors import require
from tianshou_ext.host.buffer import UniformVectorReplayBuffer
from tianshou_ext.nn.features import build_encoder
from tianshou_ext.nn.observations import leaves
from tianshou_ext.recipes.common import env_factory, spaces_of
from tianshou_ext.recipes.configs import DiscoveryConfig, OCARLRecipe, PPORecipe, RRLRecipe, SMORLRecipe
from tianshou_ext.recipes.online import collector_for, episode_limit
from tianshou_ext.runs.folder import RunFolder
from tianshou_ext.runs.online import OnlineRun, rollout_size
from tianshou_ext.runs.training import first_seed, recipe

AnyRecipe = PPORecipe | OCARLRecipe | RRLRecipe | SMORLRecipe


@recipe
def train_ppo(config: PPORecipe, folder: RunFolder) -> dict[str, Any]:
    return _train(ObjectCentricPPOPolicy, config, folder)


@recipe
def train_ocarl(config: OCARLRecipe | RRLRecipe, folder: RunFolder) -> dict[str, Any]:
    return _train(OCARLPolicy, config, folder)


@recipe
def train_smorl(config: SMORLRecipe, folder: RunFolder) -> dict[str, Any]:
    return _train(SMORLPolicy, config, folder)


def _train(kind: type[ObjectCentricPPOPolicy], config: AnyRecipe, folder: RunFolder) -> dict[str, Any]:
    if config.policy.gamma is None and (limit := episode_limit(config)):
        config.policy.gamma = round(min(max(1 - 6.4 / limit, 0.9), 0.99), 4)
    with closing(env_factory(config)()) as env:
        new_policy = partial(kind, **spaces_of(env), device=config.device, **asdict(config.policy))
        detector, spent = (None, 0) if isinstance(config, PPORecipe) else _detector(config, env, new_policy)
        policy = new_policy(detector=detector)
        picture = (
            _picture(policy, policy.checked(env))
            if detector and len(policy.observations.images) == 1
            else None
        )
    rows = rollout_size(config, spent)
    buffer = UniformVectorReplayBuffer(rows, config.n_envs)
    with OnlineRun(
        policy, env_factory(config), config, folder, buffer, collector_for(config), spent=spent
    ) as run:
        if picture is not None:
            imsave(folder.objects, picture)
        result = run.follow(run.epochs(rows, repeat=config.repeat), rows)
    if detector:
        result |= {"detector": type(detector).__name__, "categories": detector.n_categories}
    return result


def _detector(
    config: OCARLRecipe | RRLRecipe | SMORLRecipe, env: gym.Env, new_policy: Callable[..., Any]
) -> tuple[Any, int]:
    """The detector, if the policy needs one, and the environment steps that it took."""
    space, options = env.observation_space, config.discovery
    needed = not names_a_goal(space) if isinstance(config, SMORLRecipe) else config.policy.needs_objects
    require(needed or not config.oracle, "this policy detects no objects, so it has no use for --oracle")
    if config.oracle or not needed:
        require(options == DiscoveryConfig(), "no objects are discovered in this run: drop --discovery.*")
    if config.oracle:
        labels = leaves(space).get("labels")
        require(
            isinstance(labels, gym.spaces.Box) and labels.is_bounded(),
            "--oracle needs a dict observation with a bounded grid of `labels`; "
            "for Hunter, pass --env-kwargs '{\"labels\": true}'",
        )
        return build_encoder("Oracle", int(np.max(labels.high))), 0  # type: ignore[union-attr]
    if not needed:
        return None, 0
    keys, tile = config.policy.obs_keys, options.tile or getattr(config.policy, "tile", 8)
    # Whatever would be refused after discovery is refused now.
    rollout_size(config, options.steps)
    shape = frame_reader(space, keys[0] if keys else None).image_shape
    with torch.random.fork_rng(devices=[]):
        new_policy(detector=build_encoder("SpriteModel", shape, 1, 1, tile))
    given: dict[str, Any] = asdict(options) | {"tile": tile, "obs_key": keys[0] if keys else None}
    return discover_objects(env, seed=first_seed(config), **given), options.steps


def _picture(policy: ObjectCentricPPOPolicy, env: gym.Env) -> np.ndarray:
    """What the policy's detector finds at the start of four episodes, side by side."""
    obs = np.array([env.reset(seed=seed)[0] for seed in range(4)])
    with torch.no_grad():
        pixels, objects = policy.perception.inputs(obs, policy.perception.detect(obs))
    pictures = policy.detector.draw(pixels, objects).numpy()
    return np.hstack([np.pad(one, [(4,), (4,), (0,)], constant_values=255) for one in pictures])

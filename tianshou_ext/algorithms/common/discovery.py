"""From an environment or recordings to a detector."""

import sys
import warnings
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from tianshou_ext.data.episodes.validation import infer_observation_space
from tianshou_ext.data.load import load_episodes
from tianshou_ext.data.sampling.windows import EpisodeBuffer
from tianshou_ext.envs.checked import CheckedEnv
from tianshou_ext.errors import InputError, require
from tianshou_ext.nn.features import our_encoders
from tianshou_ext.nn.observations import ObservationPreprocessor, image_keys
from tianshou_ext.nn.seeding import seeded

LEAST_EXPLAINED = 0.75
OWN_DETECTOR = "For another scene, give a detector of your own: see encoders.Detector"


def discover_objects(
    env: gym.Env | None = None,
    *,
    data: Any = None,
    steps: int = 5_000,
    seed: int = 0,
    obs_key: str | None = None,
    verbose: bool = True,
    **options: Any,
) -> Any:
    """An `encoders.Detector`, fitted without labels to `steps` frames of random play in `env`, or of `data`.

    It is a `SpriteModel`, `LitSprites` or a `CentreDetector`, whichever explains held-out frames best. If
    `verbose`, a line says which. `obs_key` chooses among several images. The `options` are those of
    `encoders.discover`.
    """
    require((env is None) != (data is None), "objects are discovered in an environment or in data: give one")
    require(steps > 0, f"steps must be positive, not {steps}")
    frames = (
        recorded_frames(data, steps, obs_key) if env is None else random_frames(env, steps, seed, obs_key)
    )
    encoders = our_encoders()
    try:
        with seeded(seed, frames.device):
            detector, explained = encoders.discover(frames, **options)
    except encoders.NoObjectsError as error:
        raise InputError(
            f"{error}. Discovery needs objects that move before a still camera. {OWN_DETECTOR}"
        ) from None
    except ValueError as error:
        raise InputError(str(error)) from None
    shares = " and ".join(
        f"{name.replace('_', ' ')} explain {max(x, 0):.0%}" for name, x in explained.items()
    )
    if max(explained.values()) < LEAST_EXPLAINED:
        warnings.warn(
            f"the discovered objects are unreliable: {shares} of what moves in held-out frames. Discovery "
            f"needs a still camera, or a scene of tiles. {OWN_DETECTOR}",
            stacklevel=2,
        )
    if verbose:
        found = f"{type(detector).__name__}, with {detector.n_categories} categories"
        print(f"Chose {found}: {shares} of what moves in held-out frames.", file=sys.stderr)
    return detector


def random_frames(env: gym.Env, steps: int, seed: int, obs_key: str | None = None) -> Tensor:
    """What a random policy sees before each of its steps: uint8 [steps, C, H, W]."""
    reader = frame_reader(env.observation_space, obs_key)
    frames = torch.empty(steps, *reader.image_shape, dtype=torch.uint8)
    env = CheckedEnv(env, reader.keys)
    env.action_space.seed(seed)
    obs, _ = env.reset(seed=seed)
    for frame in frames:
        frame.copy_(reader.tensors(obs)[reader.images[0]])
        obs, _, terminated, truncated, _ = env.step(env.action_space.sample())
        if terminated or truncated:
            obs, _ = env.reset()
    return frames


def recorded_frames(data: Any, count: int, obs_key: str | None = None) -> Tensor:
    """Up to `count` frames at even intervals through the recordings: uint8 [n, C, H, W]."""
    episodes = load_episodes(data)
    reader, stored = frame_reader(infer_observation_space(episodes), obs_key), EpisodeBuffer(list(episodes))
    rows = np.linspace(0, len(stored) - 1, min(count, len(stored))).astype(int)
    parts = np.array_split(rows, len(rows) // 256 + 1)  # as floats, all at once would be large
    return torch.cat([reader.tensors(stored.view(part))[reader.images[0]].byte() for part in parts])


def frame_reader(space: gym.Space, obs_key: str | None) -> ObservationPreprocessor:
    reader = ObservationPreprocessor(space, [obs_key] if obs_key else image_keys(space))
    require(
        len(reader.images) == 1 and not reader.vectors,
        f"objects are found in one image (uint8, 0 to 255), but the observation is {space}",
    )
    return reader

"""From an environment to a detector: random play, then the sprite model."""

from typing import Any

import gymnasium as gym
import torch
from torch import Tensor

from tianshou_ext.envs.checked import CheckedEnv
from tianshou_ext.errors import InputError, require
from tianshou_ext.nn.features import our_encoders
from tianshou_ext.nn.observations import ObservationPreprocessor, image_keys
from tianshou_ext.nn.seeding import seeded


def discover_objects(
    env: gym.Env, *, steps: int = 5_000, seed: int = 0, obs_key: str | None = None, **options: Any
) -> Any:
    """An `encoders.SpriteModel`, fitted without labels to `steps` steps of random play in `env`.

    `obs_key` chooses among several images. The `options` are those of `encoders.fit_sprites`.
    """
    frames = random_frames(env, steps, seed, obs_key)
    try:
        with seeded(seed, frames.device):
            return our_encoders().fit_sprites(frames, **options)
    except ValueError as error:
        raise InputError(str(error)) from None


def random_frames(env: gym.Env, steps: int, seed: int, obs_key: str | None = None) -> Tensor:
    """What a random policy sees before each of its steps: uint8 [steps, C, H, W]."""
    reader = frame_reader(env.observation_space, obs_key)
    require(steps > 0, f"steps must be positive, not {steps}")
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


def frame_reader(space: gym.Space, obs_key: str | None) -> ObservationPreprocessor:
    reader = ObservationPreprocessor(space, [obs_key] if obs_key else image_keys(space))
    require(
        len(reader.images) == 1 and not reader.vectors,
        f"objects are found in one image (uint8, 0 to 255), but the observation is {space}",
    )
    return reader

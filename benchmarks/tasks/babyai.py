"""BabyAI's "go to the red ball", as 64 x 64 pictures of the whole room with the three actions it needs."""

import gymnasium as gym
import numpy as np
from minigrid.wrappers import FullyObsWrapper, ImgObsWrapper, RGBImgObsWrapper


class _GoToRedBall(gym.Wrapper):
    def __init__(self, env: gym.Env, distractors: list[int]) -> None:
        super().__init__(env)
        self.distractors, self.action_space = distractors, gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        rng = self.np_random if seed is None else np.random.default_rng(seed)
        self.unwrapped.num_dists = int(rng.choice(self.distractors))
        return super().reset(seed=seed, options=options)

    def step(self, action):
        obs, reward, terminated, truncated, info = super().step(action)
        return obs, float(reward), terminated, truncated, info | {"success": reward > 0}


def make(distractors: list[int] = (1, 2), grey: bool = True) -> gym.Env:
    env = gym.make(f"BabyAI-GoToRedBall{'Grey' if grey else ''}-v0", highlight=False, max_episode_steps=64)
    return _GoToRedBall(ImgObsWrapper(RGBImgObsWrapper(env, tile_size=8)), list(distractors))


def true_labels(env: gym.Env) -> np.ndarray:
    """A number for each kind, colour and direction, and 0 for the floor and the fixed border."""
    cells = FullyObsWrapper(env.unwrapped).observation({})["image"].swapaxes(0, 1).astype(int)
    return np.where(cells[..., 0] > 2, cells @ [100, 10, 1], 0)

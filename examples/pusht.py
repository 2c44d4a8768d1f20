"""Push-T with a sparse reward. Needs `pip install gym-pusht 'pymunk<7'`.

tianshou-ext train refine --data pusht_human_sparse80.npz --env examples/pusht.py:make --out runs/pusht
"""

import gymnasium as gym
import numpy as np

COVERAGE = 0.8  # the environment asks for 0.95, which nobody in the recordings reaches


class SparsePushT(gym.Wrapper):
    """Pays 1 when the block covers enough of its goal, which by default ends the episode."""

    def __init__(self, env: gym.Env, ends_on_success: bool) -> None:
        super().__init__(env)
        self.ends_on_success = ends_on_success

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        obs, _, _, truncated, info = self.env.step(action)
        success = bool(info["coverage"] > COVERAGE)
        return obs, float(success), success and self.ends_on_success, truncated, {"success": success}


def make(ends_on_success: bool = True, **options: object) -> gym.Env:
    return SparsePushT(gym.make("gym_pusht:gym_pusht/PushT-v0", **options), ends_on_success)

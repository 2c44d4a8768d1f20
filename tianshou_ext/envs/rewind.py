"""Bringing environments back to the middle of their episodes, without saving the environments."""

from typing import Any

import numpy as np
from tianshou.env import BaseVectorEnv, VectorEnvWrapper

from tianshou_ext.host.spaces import env_ids
from tianshou_ext.nn.observations import differ

LONGEST_EPISODE = 20_000  # so that an episode without an end does not grow the checkpoint without end


class Rewindable(VectorEnvWrapper):
    """Seeds every episode from `seed`, and remembers the open ones as their seed and their actions.

    That is enough for any environment whose episodes follow from those two.
    """

    def __init__(self, envs: BaseVectorEnv, seed: int) -> None:
        super().__init__(envs)
        self.first_seed = seed
        self.counts = [0] * len(envs)  # of each environment's episodes
        self.actions: list[list[np.ndarray]] = [[] for _ in range(len(envs))]
        self.latest: list[Any] = [None] * len(envs)

    def reset(self, env_id: Any = None, **kwargs: Any) -> tuple[np.ndarray, np.ndarray]:
        results = []
        for i in env_ids(self, env_id).tolist():
            self.counts[i] += 1
            seed = np.random.SeedSequence([self.first_seed, i, self.counts[i]]).generate_state(1)[0] >> 1
            results.append(self.venv.reset(i, **kwargs | {"seed": int(seed)}))
            self.actions[i], self.latest[i] = [], results[-1][0].copy()
        obs, info = map(np.concatenate, zip(*results, strict=True))
        return obs, info

    def step(self, action: np.ndarray, id: Any = None) -> tuple[np.ndarray, ...]:
        kept = np.array(action)  # an environment may write into the action that it is given
        obs, *rest = self.venv.step(action, id)
        seen, latest, actions = obs.copy(), self.latest, self.actions
        for row, i in enumerate(env_ids(self, id).tolist()):
            latest[i] = seen[row : row + 1]
            if len(actions[i]) < LONGEST_EPISODE:
                actions[i].append(kept[row])
        return obs, *rest

    def state(self) -> dict[str, Any]:
        return {"counts": self.counts, "actions": list(map(np.array, self.actions)), "latest": self.latest}

    def rewind(self, counts: list[int], actions: list[np.ndarray], latest: list[Any]) -> bool:
        """Play the open episodes of a `state` again, and say whether all came to the same observations."""
        self.counts = [count - 1 for count in counts]
        self.reset()
        for i, episode in enumerate(actions):
            for action in episode:
                _, _, terminated, truncated, _ = self.step(np.array([action]), [i])
                if terminated[0] or truncated[0]:
                    return False
        return not any(differ(*pair, leading=1).any() for pair in zip(latest, self.latest, strict=True))

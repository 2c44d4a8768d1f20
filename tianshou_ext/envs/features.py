"""Vector environments that observe frozen features."""

from typing import Any, Protocol

import gymnasium as gym
import numpy as np
from tianshou.env import BaseVectorEnv, VectorEnvWrapper

from tianshou_ext.errors import require
from tianshou_ext.nn.observations import ObservationPreprocessor


class FeatureModel(Protocol):
    observations: ObservationPreprocessor

    def features(self, obs: Any, member: int | None = None) -> np.ndarray: ...


class FeatureVectorEnv(VectorEnvWrapper):
    """Environments that observe `model.features(obs)`, computed in one call for all of them.

    With `keep_obs`, the observation's own numbers, but not its pixels, come first. The model is outside the
    learner, so no optimiser or target averaging can move it.
    """

    def __init__(
        self, envs: BaseVectorEnv, model: FeatureModel, *, keep_obs: bool = True, member: int | None = None
    ) -> None:
        require(
            isinstance(envs, BaseVectorEnv), "FeatureVectorEnv wraps a vector env, such as DummyVectorEnv"
        )
        super().__init__(envs)
        self.model, self.keep_obs, self.member = model, keep_obs, member
        self.feature_space = gym.spaces.Box(
            -np.inf, np.inf, self.observe(model.observations.blank()).shape[1:]
        )

    def __getattribute__(self, key: str) -> Any:
        # The base class intercepts this name, so a property would be ignored.
        return (
            [self.feature_space] * len(self) if key == "observation_space" else super().__getattribute__(key)
        )

    def observe(self, obs: Any) -> np.ndarray:
        """What the learner sees of `obs`, one observation or a batch."""
        features, reader = self.model.features(obs, self.member), self.model.observations
        if not self.keep_obs:
            return features
        return np.concatenate([reader.flatten(obs)[..., reader.n_pixels :].cpu().numpy(), features], -1)

    def reset(self, env_id: Any = None, **kwargs: Any) -> tuple[np.ndarray, np.ndarray]:
        obs, info = self.venv.reset(env_id, **kwargs)
        return self.observe(obs), info

    def step(self, action: np.ndarray, id: Any = None) -> tuple[np.ndarray, ...]:
        obs, *rest = self.venv.step(action, id)
        return self.observe(obs), *rest

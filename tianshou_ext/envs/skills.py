"""Vector environments whose step is a whole skill."""

from dataclasses import dataclass
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
from tianshou.env import BaseVectorEnv, VectorEnvWrapper
from torch import Tensor

from tianshou_ext.errors import require
from tianshou_ext.host.spaces import action_space_of, env_ids

SKILL_STEPS = "skill_steps"


class Skills(Protocol):
    """Turns one skill into `horizon` actions. Arrays have the environments on their first axis."""

    horizon: int
    frames: int
    action_space: gym.spaces.Box
    skill_space: gym.spaces.Box
    bounds_from_data: bool  # if so, the actions fit any space that encloses `action_space`

    def start_skill(self, obs: Any, skill: np.ndarray) -> np.ndarray:
        """What `skill_action` needs to know of a skill that starts at `obs`."""

    def skill_action(self, obs: Any, plan: np.ndarray, step: np.ndarray) -> np.ndarray:
        """The actions, in the environment's units, for step `step` [N] of the skills begun as `plan`."""

    def blank_plan(self) -> dict[str, np.ndarray]:
        """Zeros for one plan, under its name in an exported model."""

    def traced_skill_action(
        self, obs: Any, skill: Tensor, plan: Tensor, step: Tensor
    ) -> tuple[Tensor, Tensor]:
        """For export, on tensors: the action, and the plan, which is `skill`'s if `step` is 0."""


@dataclass
class ActionRepeat:
    """The simplest skills: each is an action, held for `horizon` steps."""

    action_space: gym.spaces.Box
    horizon: int
    frames: int = 1
    bounds_from_data: bool = False

    def __post_init__(self) -> None:
        self.skill_space = self.action_space

    def start_skill(self, obs: Any, skill: np.ndarray) -> np.ndarray:
        return skill

    def skill_action(self, obs: Any, plan: np.ndarray, step: np.ndarray) -> np.ndarray:
        return plan

    def blank_plan(self) -> dict[str, np.ndarray]:
        return {"skill": np.zeros((1, *self.skill_space.shape), np.float32)}

    def traced_skill_action(
        self, obs: Any, skill: Tensor, plan: Tensor, step: Tensor
    ) -> tuple[Tensor, Tensor]:
        plan = plan.where(step > 0, skill)
        return plan, plan


def stacked_space(space: gym.Space, frames: int) -> gym.Space:
    return space if frames == 1 else gym.spaces.Dict({"previous": space, "current": space})


def check_action_space(ours: gym.Space, space: gym.Space, wider_fits: bool = False) -> None:
    fits = space == ours or (
        isinstance(space, gym.spaces.Box)
        and isinstance(ours, gym.spaces.Box)
        and space.shape == ours.shape
        and (np.isclose(space.low, ours.low) | (wider_fits & (space.low < ours.low))).all()
        and (np.isclose(space.high, ours.high) | (wider_fits & (space.high > ours.high))).all()
    )
    require(fits, f"the model gives actions in {ours}, but the environment takes {space}")


class SkillVectorEnv(VectorEnvWrapper):
    """Environments whose action is a skill: one step runs `skills.horizon` steps, or to the episode's end.

    The reward is the undiscounted sum. The flags and `info` are those of the last step, and
    `info["skill_steps"]` counts the steps taken. Each step decodes once, for all running environments.
    """

    def __init__(self, envs: BaseVectorEnv, skills: Skills) -> None:
        require(isinstance(envs, BaseVectorEnv), "SkillVectorEnv wraps a vector env, such as DummyVectorEnv")
        require(not envs.is_async, "skills cannot run on asynchronous environments")
        require(not isinstance(envs, SkillVectorEnv), "these environments are already a SkillVectorEnv")
        check_action_space(skills.action_space, action_space_of(envs), skills.bounds_from_data)
        super().__init__(envs)
        self.skills = skills
        self._previous = self._current = np.empty(0)

    def __getattribute__(self, key: str) -> Any:
        # The base class intercepts these names, so properties would be ignored.
        if key == "action_space":
            return [self.skills.skill_space] * len(self)
        if key == "observation_space":
            return [stacked_space(space, self.skills.frames) for space in self.venv.observation_space]
        return super().__getattribute__(key)

    def seed(self, seed: int | list[int] | None = None) -> Any:
        self.skills.skill_space.seed(seed[0] if isinstance(seed, list) else seed)
        return super().seed(seed)

    def reset(self, env_id: Any = None, **kwargs: Any) -> tuple[np.ndarray, np.ndarray]:
        ids = env_ids(self, env_id)
        obs, info = self.venv.reset(ids, **kwargs)
        if not len(self._current):
            self._previous, self._current = np.empty((2, len(self), *obs.shape[1:]), obs.dtype)
        self._previous[ids] = self._current[ids] = obs
        return self._frames(ids), np.array([{**one, SKILL_STEPS: 0} for one in info])

    def step(self, action: np.ndarray, id: Any = None) -> tuple[np.ndarray, ...]:
        ids = env_ids(self, id)
        wanted = (len(ids), *self.skills.skill_space.shape)
        require(np.shape(action) == wanted, f"skills should have shape {wanted}, not {np.shape(action)}")
        plan = self.skills.start_skill(self._frames(ids), np.asarray(action))
        total, steps = np.zeros(len(ids)), np.zeros(len(ids), int)
        terminated, truncated = np.zeros((2, len(ids)), bool)
        info = np.empty(len(ids), object)
        live = np.arange(len(ids))
        for _ in range(self.skills.horizon):
            running = ids[live]
            act = self.skills.skill_action(self._frames(running), plan[live], steps[live])
            obs, rew, terminated[live], truncated[live], info[live] = self.venv.step(act, running)
            self._previous[running], self._current[running] = self._current[running], obs
            total[live] += rew
            steps[live] += 1
            live = live[~(terminated[live] | truncated[live])]
            if not len(live):
                break
        info = np.array([{**one, SKILL_STEPS: n} for one, n in zip(info, steps, strict=True)])
        return self._frames(ids), total, terminated, truncated, info

    def _frames(self, ids: np.ndarray) -> np.ndarray:
        """What the skills and a policy above them see: observations, or with two frames, pairs of them."""
        if self.skills.frames == 1:
            return self._current[ids]
        pairs = zip(self._previous[ids], self._current[ids], strict=True)
        return np.array([{"previous": previous, "current": current} for previous, current in pairs])

"""A trained policy as something that takes one observation and gives one action."""

import math
import os
from collections.abc import Mapping
from typing import Any, Self

import gymnasium as gym
import numpy as np
import torch

from tianshou_ext.core.policy import Learner
from tianshou_ext.data.episodes.tasks import listed_tasks, one_hot, task_named
from tianshou_ext.envs.checked import copied
from tianshou_ext.envs.info import RESTING_ACTION, human_action, reported_action, with_our_keys
from tianshou_ext.envs.limit import within_reach
from tianshou_ext.envs.watch import FrozenCameras
from tianshou_ext.errors import InputError, require
from tianshou_ext.host.batches import stacked
from tianshou_ext.nn.observations import GOALS, TASK, leaves
from tianshou_ext.runs.load import load_to_act


class Agent:
    """Acts in one environment, with no wrapper. It carries the policy's state, such as a running skill.

    It acts as the run's own evaluation does, within the same `max_action_change`, and with the same noise
    unless `deterministic` says otherwise. It refuses a first observation in other units than the policy
    learned. On a `robot`, by default if the run drove one, it also raises if a camera freezes.
    """

    def __init__(
        self, policy: Learner, deterministic: bool | None = None, *, robot: bool | None = None
    ) -> None:
        require(
            isinstance(policy, Learner),
            f"Agent takes a policy of tianshou-ext, not {type(policy).__name__}: for a path, use Agent.load",
        )
        self.policy, self.deterministic = policy, deterministic
        self._vector_shape = policy.frame_preprocessor.vector_shape
        self._limit, self._unmatched = policy.action_limit, policy.deployment.schema
        on_robot = policy.deployment.robot if robot is None else robot
        self._cameras = FrozenCameras(self._unmatched) if on_robot and self._unmatched else None
        self.reset()

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        deterministic: bool | None = None,
        robot: bool | None = None,
        device: str | torch.device = "cpu",
        **networks: Any,
    ) -> Self:
        """From a checkpoint or a run folder, as `tianshou_ext.load`."""
        return cls(load_to_act(path, device=device, **networks), deterministic, robot=robot)

    def reset(self, *, task: str | int | None = None, goal: Any = None) -> None:
        """Call at the start of every episode, with what a policy for several tasks or goals is to do in it.

        `task` is a name or a number of `policy.tasks`. Both replace what an observation says of them.
        """
        self._told: tuple[Any, Any] | None = None  # first, so that a refusal leaves no earlier task in force
        if task is not None or goal is not None:
            self._told = self._checked_task(task), self._checked_goal(goal)
        self._state: Any = None
        self._previous: Any = None  # the action before the next

    def _checked_task(self, task: Any) -> np.ndarray | None:
        name, tasks = None if task is None else task_named(task, self.policy.tasks), self.policy.tasks
        return one_hot(name, tasks) if name and len(tasks) > 1 else None

    def _checked_goal(self, goal: Any) -> np.ndarray | None:
        if goal is None:
            return None
        reader = self.policy.frame_preprocessor
        require(reader.goal_path, f"the policy reads no goal, as its observation has no part {GOALS[0]!r}")
        shape, goal = reader.spaces[reader.goal_path].shape, np.array(copied(goal), ndmin=1)
        fits = goal.shape == shape and goal.dtype.kind in "biuf" and np.isfinite(goal).all()
        require(
            fits, f"the goal must be finite numbers of shape {shape}, not {goal.dtype} of shape {goal.shape}"
        )
        return goal

    def act(
        self, obs: Any, *, info: Mapping[str, Any] | None = None, deterministic: bool | None = None
    ) -> np.ndarray:
        """One observation as the environment gives it, to one action in the environment's units.

        `info` is what came with `obs`. On a robot, it tells of the resting action and of a person's.
        """
        deterministic = self.deterministic if deterministic is None else deterministic
        if info is not None:
            self._read_info(info)
        batch = self._batch_of_one(obs)
        if self._unmatched or self._cameras:
            self._watch(batch)
        act, self._state = self.policy.next_action(batch, self._state, deterministic)
        if self._limit is None:
            return act[0]
        self._previous = within_reach(act[0], self._previous, self._limit).astype(act.dtype)
        return self._previous.copy()

    def _watch(self, batch: Any) -> None:
        parts = {path: part[0] for path, part in self.policy.frame_preprocessor.select(batch).items()}
        if self._unmatched:
            self._unmatched.check_start(parts.get("", parts), "the observation")
            self._unmatched = None
        if self._cameras:
            self._cameras(parts.get("", parts))

    def _read_info(self, info: Mapping[str, Any]) -> None:
        require(isinstance(info, Mapping), f"info must be the environment's dict, not {type(info).__name__}")
        info, space = with_our_keys(info, self.policy.deployment.env_keys), self.policy.env_action_space
        if self.policy.bounds_from_data:  # the robot itself may be outside them
            space = gym.spaces.Box(-np.inf, np.inf, space.shape)
        if self._state is None:
            self._previous = reported_action(info, RESTING_ACTION, space)
        elif (human := human_action(info, space)) is not None:
            self._previous, self._state = human, self.policy.interrupted(self._state, np.ones(1, bool))

    def _batch_of_one(self, obs: Any) -> Any:
        is_vector = type(obs) is np.ndarray and obs.shape == self._vector_shape and obs.dtype.kind == "f"
        if is_vector and math.isfinite(sum(obs.tolist())):  # the common case, which needs no other check
            return obs[None].copy()
        if isinstance(obs, tuple) and obs and isinstance(obs[-1], dict):
            raise InputError("act takes the observation alone, not all that reset or step returns")
        observations = self.policy.frame_preprocessor
        obs = observations.completed(obs, *self._told) if self._told else obs
        if observations.n_tasks and TASK not in leaves(obs):
            raise InputError(f"first call reset(task=...), with one of {listed_tasks(self.policy.tasks)}")
        try:
            batch = np.array([copied(obs)])
            batch = stacked(batch) if isinstance(obs, dict) else batch
        except (ValueError, RuntimeError) as error:
            raise InputError(f"the observation is not an array of numbers: {error}") from None
        for path, part in observations.select(batch).items():
            shape = observations.spaces[path].shape
            require(
                part.shape[1:] == shape, f"act takes one observation of shape {shape}, not {part.shape[1:]}"
            )
            if part.dtype == np.uint8:
                continue
            require(np.isfinite(part).all(), "the observation holds NaN or infinity")
            if path in observations.images and path not in observations.depths:
                require(
                    np.array_equal(part, part.round().clip(0, 255)),
                    "an image must hold whole numbers from 0 to 255, as in training: pass it as uint8",
                )
        return batch

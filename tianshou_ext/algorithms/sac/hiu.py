"""HIU: SAC or DDPG on sub-tasks and on their composition, all from one stream of experience."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import gymnasium as gym
import numpy as np
import torch
from tianshou.data import Batch
from tianshou.env import BaseVectorEnv
from torch import Tensor

from tianshou_ext.algorithms.sac.config import HIUDDPGConfig, HIUSACConfig, Subtasks
from tianshou_ext.algorithms.sac.ddpg import DDPGPolicy
from tianshou_ext.algorithms.sac.learner import ActorCritic
from tianshou_ext.algorithms.sac.sac import SACPolicy
from tianshou_ext.core.policy import Learner
from tianshou_ext.envs.subtasks import MarkSubtasks, SubtaskEnv, first_info, read_subtasks
from tianshou_ext.errors import require
from tianshou_ext.host.batches import batch_of


class _WithSubtasks(ActorCritic):
    @property
    def n_subtasks(self) -> int:  # type: ignore[override]
        require(self.config.n_subtasks, "n_subtasks is needed: the length of the sub-task rewards in info")
        return self.config.n_subtasks

    @property
    def subtasks(self) -> Subtasks:  # type: ignore[override]
        return self.config.subtasks

    def head(self, subtask: int) -> Self:
        """The policy of one sub-task. It shares this one's networks, and can be collected with or saved."""
        view = copy.copy(self)
        view.config = replace(self.config, subtasks=replace(self.subtasks, acting=subtask))
        view.is_within_training_step = False
        return view

    def train(self, mode: bool = True) -> Self:
        self.training = self.actor.training  # a head shares its networks, so its own flag can be stale
        return super().train(mode)

    @property
    def info_keys(self) -> tuple[str, ...]:
        return self.subtasks.reward_key, self.subtasks.terminated_key

    def wrap(self, envs: BaseVectorEnv) -> BaseVectorEnv:
        """Checks the sub-tasks' entries at every step, and lets all their rewards be 0 at once."""
        return MarkSubtasks(envs, self.subtasks.reward_key, self.subtasks.terminated_key)

    def extra_evaluations(self, env: gym.Env) -> dict[str, tuple[Learner, Callable[[gym.Env], gym.Env]]]:
        keys: dict[str, Any] = {
            "reward_key": self.subtasks.reward_key,
            "terminated_key": self.subtasks.terminated_key,
        }
        key = self.subtasks.reward_key
        count = self.n_subtasks if key in first_info(env, key) else 0
        return {f"subtask_{k}": (self.head(k), partial(SubtaskEnv, subtask=k, **keys)) for k in range(count)}

    def _sample(self, flat: Any, state: Batch | None) -> tuple[Tensor, Batch | None]:
        """In training, a head plays some whole episodes, or its critic would never see where it goes."""
        share, count = self.subtasks.head_episodes, self.n_subtasks
        if not (self.is_within_training_step and share and self.subtasks.acting is None):
            return super()._sample(flat, state)
        # Tasks count from 1, as a collector sets the state to 0 when an episode ends.
        task = np.zeros(len(flat), int) if state is None else state.task.copy()
        if (new := task == 0).any():
            task[new] = 1 + np.minimum(torch.rand(new.sum()).numpy() * count // share, count)
        actions = self.acting_tape(self._observed_actions, flat, False)
        act, noise = self._explore(actions[task - 1, np.arange(len(flat))], state)
        return act, batch_of(task=task, **noise or {})

    def _task_rewards(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        keys = self.subtasks.reward_key, self.subtasks.terminated_key
        rew, terminated = read_subtasks(batch.info, batch.terminated, self.n_subtasks, *keys)
        return np.column_stack([rew, batch.rew]), np.column_stack([terminated, batch.terminated])


class HIUSACPolicy(_WithSubtasks, SACPolicy):
    """SAC for each of `n_subtasks` heads, and for a mixer that composes their Gaussians in each dimension.

    Each head learns from its own reward in `info`, whichever policy acted (Esteban, Rozo and Caldwell,
    "Hierarchical Reinforcement Learning for Concurrent Discovery of Compound and Composable Policies", IROS
    2019). The arguments are those of `SACPolicy`, with the options of `HIUSACConfig`.
    """

    config: HIUSACConfig
    config_class = HIUSACConfig

    @property
    def composition(self) -> str:  # type: ignore[override]
        return self.config.composition


class HIUDDPGPolicy(_WithSubtasks, DDPGPolicy):
    """As `HIUSACPolicy`, with deterministic heads and their weighted mean. It takes `HIUDDPGConfig`."""

    config: HIUDDPGConfig
    config_class = HIUDDPGConfig

"""A trained policy as something that takes one observation and gives one action."""

import copy
import os
from typing import Any, Self

import numpy as np
import torch
from tianshou.data import Batch
from torch import nn

from tianshou_ext.core.policy import Learner
from tianshou_ext.envs.skills import stack_frames
from tianshou_ext.errors import require
from tianshou_ext.runs.load import load_to_act


class Agent:
    """Acts in one environment, with no wrapper. It carries the running skill and the planner's state.

    By default it acts as the run's own evaluation does; `deterministic` overrides that.
    """

    def __init__(self, policy: Learner, deterministic: bool | None = None) -> None:
        self.policy, self.deterministic = policy, deterministic
        self.reset()

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        deterministic: bool | None = None,
        device: str | torch.device = "cpu",
        **networks: nn.Module,
    ) -> Self:
        """From a checkpoint or a run folder, as `tianshou_ext.load`."""
        return cls(load_to_act(path, device=device, **networks), deterministic)

    def reset(self) -> None:
        """Call at the start of every episode."""
        self._step = 0
        self._state: Batch | None = None
        self._previous = self._plan = np.empty(0)

    def act(self, obs: Any, *, deterministic: bool | None = None) -> np.ndarray:
        """One observation as the environment gives it, to one action in the environment's units."""
        deterministic = self.deterministic if deterministic is None else deterministic
        current = np.array([copy.deepcopy(obs)])
        self._check(current)
        skills = self.policy.low_level
        if skills is None:
            return self._decide(current, deterministic)[0]
        seen = stack_frames(skills, self._previous if self._step else current, current)
        step = self._step % skills.horizon
        if step == 0:
            self._plan = skills.start_skill(seen, self._decide(seen, deterministic))
        self._previous, self._step = current, self._step + 1
        return skills.skill_action(seen, self._plan, np.array([step]))[0]

    def _decide(self, obs: np.ndarray, deterministic: bool | None) -> np.ndarray:
        result = self.policy.eval()(Batch(obs=obs), self._state, deterministic=deterministic)
        self._state = result.state
        return self.policy.map_action(result.act)

    def _check(self, obs: np.ndarray) -> None:
        observations = self.policy.frame_preprocessor
        for path, part in observations.select(obs).items():
            shape = observations.spaces[path].shape
            require(
                part.shape[1:] == shape, f"act takes one observation of shape {shape}, not {part.shape[1:]}"
            )
            require(np.isfinite(part).all(), "the observation holds NaN or infinity")

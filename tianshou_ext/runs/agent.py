"""A trained policy as something that takes one observation and gives one action."""

import copy
import os
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from tianshou_ext.core.policy import Learner
from tianshou_ext.errors import require
from tianshou_ext.runs.load import load_to_act


class Agent:
    """Acts in one environment, with no wrapper. It carries the policy's state, such as a running skill.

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
        self._state: Any = None

    def act(self, obs: Any, *, deterministic: bool | None = None) -> np.ndarray:
        """One observation as the environment gives it, to one action in the environment's units."""
        deterministic = self.deterministic if deterministic is None else deterministic
        current = np.array([copy.deepcopy(obs)])
        self._check(current)
        act, self._state = self.policy.next_action(current, self._state, deterministic)
        return act[0]

    def _check(self, obs: np.ndarray) -> None:
        observations = self.policy.frame_preprocessor
        for path, part in observations.select(obs).items():
            shape = observations.spaces[path].shape
            require(
                part.shape[1:] == shape, f"act takes one observation of shape {shape}, not {part.shape[1:]}"
            )
            require(np.isfinite(part).all(), "the observation holds NaN or infinity")

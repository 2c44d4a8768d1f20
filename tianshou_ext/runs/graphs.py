"""A policy as a function of tensors alone, with its state as inputs and outputs: what `export` traces."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from tianshou_ext.algorithms.icvf.policy import ICVFPolicy
from tianshou_ext.algorithms.skills.vae import SkillVAEPolicy


class Graph(nn.Module):
    """From one observation and `state`, with a batch axis of 1, to the action and the next state.

    `inputs` holds zeros for each argument in order; zeros are the state at the start of an episode.
    """

    def __init__(self, policy: Any) -> None:
        super().__init__()
        self.policy, self.paths = policy.eval(), list(policy.frame_preprocessor.spaces)
        self.decodes = isinstance(self.skills, SkillVAEPolicy)
        self.inputs, state = self._blank("obs"), {}
        if self.skills:
            is_open = self.decodes and self.skills.config.decoding != "closed"
            shape = (self.skills.horizon, self.skills.action_space.low.size) if is_open else None
            plan = np.zeros((1, *(shape or self.skills.skill_space.shape)), np.float32)
            state = {"step": np.zeros(1, np.int64), "plan" if is_open else "skill": plan}
            state |= self._blank("previous") if self.skills.frames == 2 else {}
        self.inputs |= state
        self.outputs = ["action", *(f"next_{name}" for name in state)]

    @property
    def skills(self) -> Any:
        return self.policy if isinstance(self.policy, SkillVAEPolicy) else self.policy.low_level

    def _blank(self, name: str) -> dict[str, np.ndarray]:
        """Images and other integers keep their type, and floats are float32."""
        return {
            f"{name}/{path}".rstrip("/"): part.astype(np.float32) if part.dtype.kind == "f" else part
            for path, part in self.policy.frame_preprocessor.blank().items()
        }

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        current = dict(zip(self.paths, inputs, strict=False))
        if self.skills is None:
            return (in_units(self.policy, self.policy.deterministic_action(current)),)
        step, plan, *previous = inputs[len(current) :]
        seen: dict[str, Any] = current
        if previous:
            before = {
                path: x.where(step > 0, current[path]) for path, x in zip(current, previous, strict=True)
            }
            seen = {"previous": before.get("", before), "current": current.get("", current)}
        skill = self.policy.deterministic_action(seen)
        skill = skill if self.policy is self.skills else in_units(self.policy, skill)
        is_open, phase = "plan" in self.inputs, step % self.skills.horizon
        plan = plan.where(phase > 0, self.skills.decode(seen, skill) if is_open else skill)
        act = plan
        if self.decodes:
            act = in_units(
                self.skills, plan.index_select(1, phase) if is_open else self.skills.decode(seen, plan)
            )
        return act, step + 1, plan, *(current[path].clone() for path in current if previous)


class ValueGraph(Graph):
    """From an observation and a goal to the value."""

    def __init__(self, policy: ICVFPolicy) -> None:
        super().__init__(policy)
        self.inputs, self.outputs = self.inputs | self._blank("goal"), ["value"]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        halves = inputs[: len(self.paths)], inputs[len(self.paths) :]
        obs, goal = (self.policy.observations(dict(zip(self.paths, half, strict=True))) for half in halves)
        return (self.policy.mean_value(obs, goal),)


def in_units(policy: Any, act: Tensor) -> Tensor:
    """`map_action`, on tensors."""
    space = policy.action_space
    if isinstance(space, gym.spaces.Discrete):
        return act + int(space.start)
    low, high = (torch.tensor(bound, dtype=torch.float32) for bound in (space.low, space.high))
    act = act.reshape(1, *space.shape)
    act = act.tanh() if policy.action_bound_method == "tanh" else act
    act = low + (high - low) * (act + 1) / 2 if policy.action_scaling else act
    return act.maximum(low).minimum(high)

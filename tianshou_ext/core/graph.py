"""A policy as a function of tensors alone, with its state as inputs and outputs: what `export` traces."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn


class Graph(nn.Module):
    """From one observation and the state, with a batch axis of 1, to the action and the next state.

    `inputs` holds zeros for each argument in order; zeros are the state at the start of an episode.
    `notes` say how the graph differs from the policy that was saved. One that is not `deterministic` draws
    standard normal numbers, in the order in which the policy does.
    """

    observed: Sequence[str] = ("obs",)  # the inputs that are observations
    output = "action"

    def __init__(self, policy: Any, notes: Sequence[str] = (), deterministic: bool = True) -> None:
        super().__init__()
        self.policy, self.notes, self.deterministic = policy.eval(), list(notes), deterministic
        self.paths, self.initial_state = list(policy.frame_preprocessor.spaces), policy.initial_state()
        self.inputs: dict[str, np.ndarray] = {}
        for name in self.observed:
            self.inputs |= blank_inputs(policy.frame_preprocessor, name)
        self.inputs |= self.initial_state
        self.outputs = [self.output, *(f"next_{name}" for name in self.initial_state)]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        obs = dict(zip(self.paths, inputs[: len(self.paths)], strict=True))
        state = dict(zip(self.initial_state, inputs[len(self.paths) :], strict=True))
        act, state = self.policy.traced_step(obs, state)
        return act, *(state[name] for name in self.initial_state)

    def expected(self, agent: Any, *observations: Any) -> np.ndarray:
        """What the first output should be at the next step of an episode."""
        return agent.act(*observations)


def input_name(name: str, path: str) -> str:
    return f"{name}/{path}".rstrip("/")


def blank_inputs(preprocessor: Any, name: str) -> dict[str, np.ndarray]:
    """Zeros for each part of an observation. Images and other integers keep their type."""
    return {
        input_name(name, path): part.astype(np.float32) if part.dtype.kind == "f" else part
        for path, part in preprocessor.blank().items()
    }

"""A policy as a function of tensors alone, with its state as inputs and outputs: what `export` traces."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tianshou_ext.envs.limit import within_reach
from tianshou_ext.nn.observations import TASK, leaves, without_task

LAST_ACTION = "last_action"


class Graph(nn.Module):
    """From one observation and the state, with a batch axis of 1, to the action and the next state.

    `inputs` holds zeros for each argument in order; zeros are the state at the start of an episode. The graph
    draws the random numbers that the policy does, in the same order.

    With a limit on each step, the state holds the last action and then a 1, which says that there is one.
    """

    observed: Sequence[str] = ("obs",)  # the inputs that are observations
    output = "action"

    def __init__(self, policy: Any) -> None:
        super().__init__()
        self.policy, self.limit = policy.eval(), policy.action_limit
        self.paths, self.initial_state = list(policy.frame_preprocessor.spaces), policy.initial_state()
        if self.limit is not None:
            self.initial_state[LAST_ACTION] = np.zeros((1, self.limit.size + 1), np.float32)
        self.inputs: dict[str, np.ndarray] = {}
        for name in self.observed:
            self.inputs |= blank_inputs(policy.frame_preprocessor, name)
        self.inputs |= self.initial_state
        self.outputs = [self.output, *(f"next_{name}" for name in self.initial_state)]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        obs = dict(zip(self.paths, inputs[: len(self.paths)], strict=True))
        before = dict(zip(self.initial_state, inputs[len(self.paths) :], strict=True))
        act, state = self.policy.traced_step(obs, before)
        if self.limit is not None:
            last, is_known = before[LAST_ACTION][0, :-1].view_as(act), before[LAST_ACTION][0, -1] > 0
            act = within_reach(act, last, act.new_tensor(self.limit.tolist())).where(is_known, act)
            state[LAST_ACTION] = nn.functional.pad(act.reshape(1, -1), (0, 1), value=1.0)
        return act, *(state[name] for name in self.initial_state)

    def arguments(self, observations: dict[str, Any], step: int) -> dict[str, Any]:
        """What to give the graph in a check, by name, for made-up `observations` of the policy's spaces."""
        return observations

    def expected(self, agent: Any, *observations: Any) -> np.ndarray:
        """What the first output should be at the next step of an episode."""
        return agent.act(*observations)


class TaskGraph(Graph):
    """For several tasks. It takes the environment's own observation, and then the task's number as `task`."""

    def __init__(self, policy: Any) -> None:
        super().__init__(policy)
        self.numbers = list(policy.tasks.values())
        blanks = dict(zip(self.paths, self.inputs.values(), strict=False))
        seen = {input_name("obs", path): part for path, part in leaves(without_task(blanks)).items()}
        self.inputs = {**seen, "task": np.array(self.numbers[:1], np.int64), **self.initial_state}

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        at, count = self.paths.index(TASK), len(self.numbers)
        matches = (inputs[at] == torch.tensor(self.numbers)).long()
        # A graph cannot raise, but a runtime does for the row past the last, which an unknown number gets.
        row = count - (matches * torch.arange(count, 0, -1)).sum(0, keepdim=True)
        return super().forward(*inputs[:at], torch.eye(count).index_select(0, row), *inputs[at + 1 :])

    def arguments(self, observations: dict[str, Any], step: int) -> dict[str, Any]:
        return {"obs": without_task(observations["obs"]), "task": self.numbers[step % len(self.numbers)]}

    def expected(self, agent: Any, *observations: Any) -> np.ndarray:
        obs, task = observations
        return agent.act(
            self.policy.observations.completed(obs, np.equal(self.numbers, task).astype(np.uint8))
        )


def input_name(name: str, path: str) -> str:
    return f"{name}/{path}".rstrip("/")


def blank_inputs(preprocessor: Any, name: str) -> dict[str, np.ndarray]:
    """Zeros for each part of an observation. Images and other integers keep their type."""
    return {
        input_name(name, path): part.astype(np.float32) if part.dtype.kind == "f" else part
        for path, part in preprocessor.blank().items()
    }

"""Running an ONNX model beside its agent, with the same random numbers."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from tianshou_ext.core.graph import Graph, input_name
from tianshou_ext.host.action_spaces import to_row
from tianshou_ext.nn.observations import ObservationPreprocessor, leaves
from tianshou_ext.nn.seeding import seeded
from tianshou_ext.runs.agent import Agent

CHECKED_STEPS = 64
CPU = torch.device("cpu")


class SeededModel:
    """Plays an ONNX model with the noise that torch would draw next. It leaves torch's generator as it is."""

    def __init__(self, model: Any) -> None:
        """`model` is changed."""
        import onnxruntime

        self._noise = _noise_as_inputs(model)
        self._session = onnxruntime.InferenceSession(
            model.SerializeToString(), providers=["CPUExecutionProvider"]
        )
        self.reset()

    def reset(self) -> None:
        self._state: dict[str, np.ndarray] = {}

    def __call__(self, **observations: Any) -> np.ndarray:
        """The first output, for one observation under each input's name, such as `obs`."""
        with torch.random.fork_rng(devices=[]):
            given = self._state | {name: draw().numpy() for name, draw in self._noise.items()}
        for name, obs in observations.items():
            given |= {input_name(name, path): np.asarray(part)[None] for path, part in leaves(obs).items()}
        feed = {}
        for port in self._session.get_inputs():
            dtype = np.dtype(port.type[len("tensor(") : -1].replace("float", "float32"))
            feed[port.name] = given.get(port.name, np.zeros(port.shape)).astype(dtype)
        answer, *state = self._session.run(None, feed)
        names = [port.name.removeprefix("next_") for port in self._session.get_outputs()[1:]]
        self._state = dict(zip(names, state, strict=True))
        return answer[0]


def _noise_as_inputs(model: Any) -> dict[str, Callable[[], torch.Tensor]]:
    """Replace the model's random numbers by inputs. Returns how to draw each, in the order of the draws."""
    from onnx import TensorProto, helper

    graph, draws, nodes = model.graph, dict[str, Callable[[], torch.Tensor]](), []
    known = {one.name: one.type.tensor_type for one in graph.value_info}
    for node in graph.node:
        if node.op_type.startswith(("RandomNormal", "RandomUniform")):
            name = like = node.output[0]
            draw: Any = torch.randn if "Normal" in node.op_type else torch.rand
        elif node.op_type == "Multinomial":  # torch takes the largest logit, after adding Gumbel noise
            name, like, draw = f"{node.output[0]}_noise", node.input[0], _gumbel
            nodes.append(helper.make_node("Add", [like, name], [noisy := f"{name}_added"]))
            nodes.append(helper.make_node("ArgMax", [noisy], node.output, axis=1))
        else:
            nodes.append(node)
            continue
        kind, shape = known[like].elem_type, [axis.dim_value for axis in known[like].shape.dim]
        graph.input.append(helper.make_tensor_value_info(name, kind, shape))
        draws[name] = partial(draw, shape, dtype=torch.double if kind == TensorProto.DOUBLE else torch.float)
    del graph.node[:]
    graph.node.extend(nodes)
    return draws


def _gumbel(shape: list[int], dtype: torch.dtype) -> torch.Tensor:
    return -torch.empty(shape, dtype=dtype).exponential_().log()


def largest_gap(model: Any, graph: Graph) -> float:
    """Between the model's answers and the agent's, as a share of their size, on made-up observations."""
    policy = graph.policy
    policy.deployment = replace(policy.deployment, schema=None)  # or the agent might refuse them
    played, agent = SeededModel(model), Agent(policy)
    rng, gaps = np.random.default_rng(0), []
    for step in range(CHECKED_STEPS):
        observations = {name: _plausible(policy.frame_preprocessor, rng) for name in graph.observed}
        observations = graph.arguments(observations, step)
        with seeded(step, CPU):
            answer, expected = played(**observations), graph.expected(agent, *observations.values())
        if isinstance(expected, dict | tuple):
            expected = to_row(policy.env_action_space, expected)
        gaps.append(np.abs(answer - expected).max() / max(np.abs(expected).max(), 1))
    return float(np.max(gaps))


def _plausible(observations: ObservationPreprocessor, rng: np.random.Generator) -> Any:
    """One observation within the spaces' bounds."""
    parts = {}
    for path, space in observations.spaces.items():
        space.seed(int(rng.integers(2**31)))
        parts[path] = (
            space.sample()
            if space.dtype.kind != "f"
            else rng.normal(size=space.shape).clip(space.low, space.high).astype(np.float32)
        )
    return parts.get("", parts)

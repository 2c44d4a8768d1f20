"""`tianshou-ext export`: a policy as an ONNX file that has been checked against its agent."""

import logging
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tianshou_ext.core.graph import Graph
from tianshou_ext.errors import InputError, import_extra, require
from tianshou_ext.files import replacing
from tianshou_ext.host.action_spaces import to_row
from tianshou_ext.nn.observations import ObservationPreprocessor
from tianshou_ext.nn.seeding import seeded
from tianshou_ext.runs.agent import Agent
from tianshou_ext.runs.load import load_to_act

CHECKED_STEPS, TOLERANCE = 64, 1e-3


def export(run: str | os.PathLike[str], out: str | os.PathLike[str], **networks: Any) -> str:
    """Write the policy saved at `run` to the ONNX file `out`, and describe its inputs and outputs.

    A clone or a refined policy acts as `Agent` does, with its noise drawn inside the model. Any other acts as
    with `deterministic=True`. `networks` are your own, as for `load`.
    """
    require(Path(out).suffix.lower() == ".onnx", f"{out} should end in .onnx")
    runtime = import_extra("onnxruntime", "export")
    import_extra("onnxscript", "export")
    policy = load_to_act(run, device="cpu", **networks)
    require(policy.n_updates, f"{run} has made no update yet")
    graph = policy.graph()
    model = _traced(graph)
    model.doc_string = " ".join([f"{type(policy).__name__} of tianshou-ext.", *graph.notes])
    content = model.SerializeToString()
    session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
    checked = session
    if noise := feed_the_noise(model):
        checked = runtime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    answers = _answers(checked, graph, noise)
    gap = max(np.abs(theirs - ours).max() / max(np.abs(ours).max(), 1) for theirs, ours in answers)
    require(
        gap <= TOLERANCE, f"the exported model differs from the agent by {gap:.2g}, so it was not written"
    )
    with replacing(Path(out)) as file:
        file.write(content)
    sides = {"inputs": session.get_inputs(), "outputs": session.get_outputs()}
    lines = [f"{side}: " + ", ".join(f"{x.name} {x.shape}" for x in ports) for side, ports in sides.items()]
    return "\n".join(
        [f"{out} is within {gap:.1g} of the agent over {CHECKED_STEPS} steps.", *lines, *graph.notes]
    )


def _traced(graph: Graph) -> Any:
    arguments = tuple(map(torch.from_numpy, graph.inputs.values()))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            names: dict[str, Any] = {"input_names": list(graph.inputs), "output_names": graph.outputs}
            program: Any = torch.onnx.export(graph.eval(), arguments, dynamo=True, verbose=False, **names)
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise InputError(f"torch cannot export this policy: {cause}") from None
    return program.model_proto


def feed_the_noise(model: Any) -> dict[str, list[int]]:
    """Make the model's random numbers inputs, so that it can be given the agent's. Returns their shapes."""
    shapes, known = {}, {one.name: one for one in model.graph.value_info}
    for node in [node for node in model.graph.node if node.op_type.startswith("RandomNormal")]:
        model.graph.input.append(port := known[node.output[0]])
        model.graph.node.remove(node)
        shapes[port.name] = [axis.dim_value for axis in port.type.tensor_type.shape.dim]
    return shapes


def _answers(
    session: Any, graph: Graph, noise: dict[str, list[int]]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The model's and the agent's, over one episode of made-up observations."""
    policy, feed, agent = graph.policy, dict(graph.inputs), Agent(graph.policy, graph.deterministic)
    rng, names = np.random.default_rng(0), list(feed)
    for step in range(CHECKED_STEPS):
        with seeded(step, policy.n_updates.device):
            feed |= {name: torch.randn(shape).numpy() for name, shape in noise.items()}
        samples = [_plausible(policy.frame_preprocessor, rng) for _ in graph.observed]
        for name, part in zip(names, [part for one in samples for part in one.values()], strict=False):
            feed[name] = part[None].astype(feed[name].dtype)
        answer, *state = session.run(None, {port.name: feed[port.name] for port in session.get_inputs()})
        feed |= {name.removeprefix("next_"): x for name, x in zip(graph.outputs[1:], state, strict=True)}
        observed = [one.get("", one) for one in samples]
        with seeded(step, policy.n_updates.device):
            expected = graph.expected(agent, *observed)
        yield (
            answer[0],
            to_row(policy.env_action_space, expected) if isinstance(expected, dict | tuple) else expected,
        )


def _plausible(observations: ObservationPreprocessor, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """One observation within the spaces' bounds."""
    parts = {}
    for path, space in observations.spaces.items():
        space.seed(int(rng.integers(2**31)))
        parts[path] = (
            space.sample()
            if space.dtype.kind != "f"
            else rng.normal(size=space.shape).clip(space.low, space.high).astype(np.float32)
        )
    return parts

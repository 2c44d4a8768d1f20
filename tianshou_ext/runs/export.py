"""`tianshou-ext export`: a policy as an ONNX file that has been checked against its agent."""

import json
import logging
import os
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from tianshou_ext.core.graph import Graph
from tianshou_ext.core.policy import Learner
from tianshou_ext.data.episodes.schema import Part, Schema, part_key
from tianshou_ext.errors import InputError, import_extra, require
from tianshou_ext.host.action_spaces import column_bounds
from tianshou_ext.host.spaces import LARGEST_BOUND
from tianshou_ext.nn.observations import BARE, TASK
from tianshou_ext.runs.export_check import CHECKED_STEPS, largest_gap
from tianshou_ext.runs.folder import folder_of
from tianshou_ext.runs.load import load_to_act
from tianshou_ext.runs.play import play
from tianshou_ext.storage.files import replacing
from tianshou_ext.version import __version__

TOLERANCE = 1e-3


def export(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    deterministic: bool | None = None,
    actor_only: bool = False,
    env: str | Callable[..., gym.Env] | None = None,
    episodes: int | None = None,
    **networks: Any,
) -> str:
    """Write the policy saved at `run` to the ONNX file `out`, and describe its inputs and outputs.

    The model acts as the run's evaluation did, with its noise, its memory and its limit on each step.

    Args:
        deterministic: whether to act without noise. Default: as the run's evaluation.
        actor_only: leave out a planner, which cannot be exported.
        env, episodes: as for `evaluate`. If those two options make another policy, it is evaluated there.
        networks: your own, as for `load`.
    """
    require(Path(out).suffix.lower() == ".onnx", f"{out} should end in .onnx")
    runtime = import_extra("onnxruntime", "export")
    import_extra("onnxscript", "export")
    policy = load_to_act(run, device="cpu", **networks)
    require(policy.n_updates, f"{run} has made no update yet")
    changes, evaluation, notes = _change(policy, deterministic, actor_only), None, []
    require(changes or not (env or episodes), "env and episodes are for another policy than the run's own")
    if changes:
        if env or actor_only or _names_a_simulator(run, policy):
            require(env or not policy.deployment.robot, "to evaluate it on the robot, name that with --env")
            evaluation = play(policy, run, env, episodes=episodes)
        score = (
            f"In {evaluation['episodes']} episodes of its own: {'; '.join(policy.summary(evaluation)[:1])}."
            if evaluation
            else "It has no score of its own: pass --env to evaluate it."
        )
        notes = [f"This is not the policy that the run evaluated: it acts {' and '.join(changes)}.", score]

    model = traced(graph := policy.graph())
    model.doc_string = " ".join([f"{type(policy).__name__} of tianshou-ext.", *notes])
    for key, value in (_metadata(policy) | {"evaluation": evaluation}).items():
        model.metadata_props.add(key=key, value=json.dumps(value))
    content = model.SerializeToString()
    session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
    gap = largest_gap(model, graph)
    require(
        gap <= TOLERANCE, f"the exported model differs from the agent by {gap:.2g}, so it was not written"
    )
    with replacing(Path(out)) as file:
        file.write(content)
    sides = {"inputs": session.get_inputs(), "outputs": session.get_outputs()}
    lines = [f"{side}: " + ", ".join(f"{x.name} {x.shape}" for x in ports) for side, ports in sides.items()]
    return "\n".join([f"{out} is within {gap:.1g} of the agent over {CHECKED_STEPS} steps.", *lines, *notes])


def _change(policy: Learner, deterministic: bool | None, actor_only: bool) -> list[str]:
    """Make the policy the one that was asked for, and say how it then differs."""
    name, plans = type(policy).__name__, policy.drop_planner()
    require(
        actor_only or not plans,
        f"{name} was evaluated with its planner, which cannot be exported. Use Agent, or pass --actor-only "
        "(in Python, actor_only=True) for its actor alone, which is then evaluated on its own",
    )
    require(plans or not actor_only, f"this {name} has no planner for --actor-only to leave out")
    require(policy.acts or deterministic is None, f"{name} takes no action, with noise or without")
    changes = ["without its planner"] * plans
    if deterministic is not None and deterministic != policy.acts_deterministically(None):
        policy.config = replace(policy.config, deterministic_eval=deterministic)
        changes.append("without noise" if deterministic else "with noise")
    return changes


def _names_a_simulator(run: str | os.PathLike[str], policy: Learner) -> bool:
    """Whether the run's environment may be made and driven unasked: an id, and no robot's."""
    name, _ = folder_of(run).environment()
    return bool(name and not set(name) & set(":<") and not policy.deployment.robot)


def traced(graph: Graph) -> Any:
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


def _metadata(policy: Learner) -> dict[str, Any]:
    """What a program needs to know of the model's numbers. Whatever is not known is None."""
    reader, limit = policy.frame_preprocessor, policy.action_limit
    schema = policy.deployment.schema or Schema({})
    is_bare = list(reader.spaces) == [BARE, TASK]
    observations = {
        part_key("" if is_bare else path): {"camera": True}
        if path in reader.images
        else _columns(schema.parts.get(part_key(path)), space.low, space.high)
        for path, space in reader.spaces.items()
        if path != TASK
    }
    described = {"version": __version__, "steps_per_second": schema.fps, "observations": observations}
    if not policy.acts:
        return described
    low, high, _ = column_bounds(policy.env_action_space)
    action = _columns(schema.parts.get("act"), low, high)
    if schema.action_units != "env":  # the recorded actions were scaled, and the model's are not
        action |= {"usual_low": None, "usual_high": None}
    return described | {
        "action": action,
        **({"tasks": policy.tasks} if policy.tasks else {}),
        "max_action_change": None if limit is None else limit.ravel().tolist(),
        "deterministic": policy.acts_deterministically(None),
    }


def _columns(part: Part | None, low: np.ndarray, high: np.ndarray) -> dict[str, Any]:
    """Their names, bounds and usual ranges, which show their units. JSON has no infinity."""
    ranges = part and part.ranges
    return {
        "names": part and part.names,
        "low": [x if x > -LARGEST_BOUND else None for x in low.ravel().tolist()],
        "high": [x if x < LARGEST_BOUND else None for x in high.ravel().tolist()],
        "usual_low": ranges and ranges.low,
        "usual_high": ranges and ranges.high,
    }

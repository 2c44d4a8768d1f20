"""Rebuilding a policy from its checkpoint."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from tianshou_ext import registry
from tianshou_ext.config.needs import options_checked
from tianshou_ext.core.deployment import Deployment
from tianshou_ext.core.policy import Learner
from tianshou_ext.envs.skills import check_action_space
from tianshou_ext.errors import InputError, require
from tianshou_ext.nn.devices import usable_device
from tianshou_ext.nn.features import build_detector, build_object_encoder, build_pretrained
from tianshou_ext.runs.folder import checkpoint_of
from tianshou_ext.storage.checkpoint import read_checkpoint, read_with_training, shapes_of
from tianshou_ext.storage.spaces import space_from_data


def load(path: str | os.PathLike[str], *, device: str | torch.device = "cpu", **networks: Any) -> Any:
    """The policy that `policy.save` wrote to `path`, or the final policy of a run folder.

    A file holds no code, so networks of your own are passed again, under the constructor's names; the saved
    weights are loaded into them. So is a subclass of a policy, under its parent's name: `SACPolicy=Mine`.
    """
    file, device = checkpoint_of(path), usable_device(device)
    contents = read_with_training(file, required=False)
    try:
        needed = _custom_networks(contents["blueprint"])
        if "encoder" not in networks and (described := _described_encoder(contents["blueprint"])):
            networks["encoder"] = described
        if missing := needed.keys() - networks.keys():
            name = min(missing)
            kind, value = ("a subclass", needed[name]) if needed[name] else ("a network", "...")
            raise InputError(
                f"it was saved with {kind} of your own: pass it again, as load(path, {name}={value})"
            )
        if surplus := networks.keys() - needed.keys():
            raise InputError(f"it was saved without a network of your own as {min(surplus)!r}")
        # Loading must not move the caller's random stream.
        with torch.random.fork_rng(devices=[]), options_checked():
            policy = _build(contents["blueprint"], networks, device)
        policy.restore(contents)
        for optim in policy.optimizers().values():
            for group in optim.param_groups:  # the policy comes without its scheduler, and what that did
                group["lr"] = group.pop("initial_lr", group["lr"])
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{file} does not fit the policy it describes: {error!r}") from None
    return policy


def load_to_act(path: str | os.PathLike[str], **options: Any) -> Any:
    """As `load`, but refuse a policy that cannot be given the environment's own observations."""
    policy, file = load(path, **options), checkpoint_of(path)
    require(
        not read_checkpoint(file).get("scaled_outside"),
        f"{file} was trained behind VectorEnvNormObs, which the policy does not hold: train without that "
        "wrapper, as our policies standardise observations themselves",
    )
    return policy


def start_from(policy: Learner, path: str | os.PathLike[str]) -> None:
    """Give `policy` the weights saved at `path`, which must be of its class and its networks."""
    contents, ours = read_checkpoint(checkpoint_of(path)), policy.constructor_spec()
    try:
        own_rows = policy.recordings()["recorded_weights"]
        theirs, weights = contents["blueprint"], contents["weights"] | own_rows
        require(theirs["policy"] == ours["policy"], f"it holds a {theirs['policy']}, not a {ours['policy']}")
        keys = [spec["options"].get("obs_keys") for spec in (theirs, ours)]
        require(keys[0] == keys[1], f"its obs_keys are {keys[0]}, not {keys[1]}")
        require(
            shapes_of(weights) == shapes_of(policy.state_dict()),
            "its networks have other sizes: the spaces and the policy's options must be as they were there",
        )
        spaces = [spec.get("spaces", {}).get("action_space") for spec in (theirs, ours)]
        if all(spaces):  # the weights' outputs are scaled to the bounds
            check_action_space(space_from_data(spaces[0]), space_from_data(spaces[1]))
        policy.start_from(weights)
    except (InputError, KeyError) as error:
        raise InputError(f"cannot start from {path}: {error}") from None


def custom_networks(path: str | os.PathLike[str]) -> set[str]:
    """The names of the user's own networks and subclasses that `load` needs for `path`."""
    file = checkpoint_of(path)
    try:
        return set(_custom_networks(read_checkpoint(file)["blueprint"]))
    except (KeyError, TypeError) as error:
        raise InputError(f"{file} does not describe a policy: {error!r}") from None


def saved_blueprint(path: str | os.PathLike[str]) -> dict[str, Any]:
    return read_checkpoint(checkpoint_of(path)).get("blueprint", {})


def saved_deployment(path: str | os.PathLike[str]) -> Deployment:
    return Deployment.from_data(saved_blueprint(path).get("deployment", {}))


def saved_sizes(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The options from which the shapes of the weights at `path` follow."""
    spec = saved_blueprint(path)
    names = registry.policy_class(spec.get("policy", "")).size_options
    return {name: value for name, value in spec["options"].items() if name in names}


def _custom_networks(spec: dict[str, Any]) -> dict[str, str | None]:
    """The keywords that `load` needs. That for a subclass comes with the subclass's name."""
    needed = dict.fromkeys(spec["own_networks"])
    if spec.get("subclass"):
        needed[spec["policy"]] = spec["subclass"]
    for inner in spec.get("policies", {}).values():
        needed |= _custom_networks(inner)
    return needed


def saved_encoder(checkpoint: Path) -> nn.Module | None:
    """An encoder to load the checkpoint's weights into, if it describes its own."""
    return _described_encoder(read_checkpoint(checkpoint)["blueprint"])


def saved_detector(checkpoint: Path) -> nn.Module | None:
    """As `saved_encoder`, for a detector."""
    described = read_checkpoint(checkpoint)["blueprint"].get("detectors", {}).get("detector")
    return described and build_detector(**described)


def _described_encoder(spec: dict[str, Any]) -> nn.Module | None:
    with torch.random.fork_rng(devices=[]):
        if "pretrained_encoder" in spec:
            return build_pretrained(spec["pretrained_encoder"])
        if "object_encoder" in spec:
            return build_object_encoder(**spec["object_encoder"])
    return next(filter(None, map(_described_encoder, spec.get("policies", {}).values())), None)


def _class_of(spec: dict[str, Any], networks: dict[str, Any]) -> Any:
    name, parent = spec["policy"], registry.policy_class(spec["policy"])
    given = networks[name] if spec.get("subclass") else parent
    kind = given.func if isinstance(given, partial) else given
    require(
        isinstance(kind, type) and issubclass(kind, parent),
        f"{name} must be a subclass of {name}, or a functools.partial of one",
    )
    return given


def _build(spec: dict[str, Any], networks: dict[str, Any], device: str | torch.device) -> Learner:
    policy = _class_of(spec, networks)(
        **{key: space_from_data(data) for key, data in spec.get("spaces", {}).items()},
        **{key: _build(inner, networks, device) for key, inner in spec.get("policies", {}).items()},
        **{key: build_detector(**data) for key, data in spec.get("detectors", {}).items()},
        **{key: networks[key] for key in spec["own_networks"]},
        **spec.get("arguments", {}),
        **({"joined_cameras": True} if spec["joined_cameras"] else {}),
        **spec["options"],
        device=device,
    )
    policy.deployment = Deployment.from_data(spec.get("deployment", {}))
    return policy

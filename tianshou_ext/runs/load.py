"""Rebuilding a policy from its checkpoint."""

import os
from typing import Any

import torch
from torch import nn

import tianshou_ext
from tianshou_ext.core.checkpoint import read_checkpoint, space_from_data
from tianshou_ext.core.policy import Learner
from tianshou_ext.errors import InputError, require
from tianshou_ext.nn.features import build_detector
from tianshou_ext.runs.folder import checkpoint_of

RENAMED = {"alpha_min": "min_alpha", "alpha_max": "max_alpha"}  # as some files of version 1 have them


def load(path: str | os.PathLike[str], *, device: str | torch.device = "cpu", **networks: nn.Module) -> Any:
    """The policy that `policy.save` wrote to `path`, or the final policy of a run folder.

    A file holds no code, so networks of your own are passed again, under the constructor's names; the saved
    weights are loaded into them.
    """
    file = checkpoint_of(path)
    contents = read_checkpoint(file)
    try:
        needed = _custom_networks(contents["blueprint"])
        for name in needed - networks.keys():
            raise InputError(
                f"it was saved with a network of your own: pass it again, as load(path, {name}=...)"
            )
        for name in networks.keys() - needed:
            raise InputError(f"it was saved without a network of your own as {name!r}")
        with torch.random.fork_rng(devices=[]):  # loading must not move the caller's random stream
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


def _custom_networks(spec: dict[str, Any]) -> set[str]:
    return set(spec["own_networks"]).union(*map(_custom_networks, spec.get("policies", {}).values()))


def _build(spec: dict[str, Any], networks: dict[str, nn.Module], device: str | torch.device) -> Learner:
    name = spec["policy"]
    require(name in tianshou_ext.__all__ and name.endswith("Policy"), f"this tianshou-ext has no {name}")
    return getattr(tianshou_ext, name)(
        **{key: space_from_data(data) for key, data in spec.get("spaces", {}).items()},
        **{key: _build(inner, networks, device) for key, inner in spec.get("policies", {}).items()},
        **{key: build_detector(**data) for key, data in spec.get("detectors", {}).items()},
        **{key: networks[key] for key in spec["own_networks"]},
        **{RENAMED.get(key, key): value for key, value in spec["options"].items()},
        device=device,
    )

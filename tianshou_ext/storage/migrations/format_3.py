"""From format 2 to format 3."""

from typing import Any

from tianshou_ext.storage.migrations.constants import checkpoint_without_constants

Plain = dict[str, Any]


def checkpoint(contents: Plain) -> Plain:
    """A clone gains a flow beside its regression, and a refiner its choice among samples."""
    contents = checkpoint_without_constants(contents)
    policy = contents["blueprint"].get("policy")
    if policy == "BCPolicy":
        weights = _clone_weights(
            contents["weights"], contents["blueprint"]["spaces"]["action_space"].get("n")
        )
        return contents | {"blueprint": _clone(contents["blueprint"]), "weights": weights}
    return _refiner(contents) if policy == "RefinePolicy" else contents


def _clone(blueprint: Plain) -> Plain:
    """It was a regression of just the actions that it played."""
    chunk_size = blueprint["options"]["chunk_size"]
    findings = {"horizon": chunk_size, "samplings": [("regression", 1.0, chunk_size)]}
    options = {"keypoints": 0, "image_shift": 0} | blueprint["options"]
    return blueprint | {"options": options, "arguments": {"findings": findings}}


def _clone_weights(old: Plain, n_choices: int | None = None) -> Plain:
    """A discrete action had one idle column, where it now has one for each choice."""
    weights = {name: x for name, x in old.items() if not name.startswith(("network.", "action_variance"))}
    if n_choices:
        weights |= {name: x[:0] for name, x in weights.items() if name.startswith("actions.")}
    variance = old["action_variance"].repeat(n_choices or 1)
    return weights | _under("heads.", _heads(_part("network.", old), variance))


def _heads(network: Plain, variance: Any) -> Plain:
    return _under("network.", network) | {"action_variance": variance, "flow_scale": variance.new_ones(())}


def _refiner(contents: Plain) -> Plain:
    """It was an editor of one sample. Its two critics count twice, and the first starts the value network."""
    blueprint, old, gate = contents["blueprint"], contents["weights"], contents["gate"]
    clone, variance = _clone(blueprint["policies"]["clone"]), old["clone.action_variance"]
    options = blueprint["options"]
    n_inputs = len(old["clone.input_noise"])

    def critics(prefix: str) -> Plain:
        doubled = {name: x.repeat(2, 1, 1) for name, x in _part(prefix, old).items()}
        first, width = doubled["0.weight"], len(variance)
        by_step = first[:, n_inputs:].unflatten(1, (-1, width))
        segments = by_step.tensor_split(max(min(by_step.shape[1], 32 // width), 1), 1)
        doubled["0.weight"] = first = first[:, : n_inputs + len(segments) * width].clone()
        for columns, steps in zip(first[:, n_inputs:].split(width, 1), segments, strict=True):
            columns.copy_(steps.sum(1))
        return doubled

    def actor(network: str, editor: str, updates: str) -> tuple[Plain, Plain]:
        weights = _under("heads.", _heads(_part(network, old), variance)) | _under(
            "editor.", _part(editor, old)
        )
        sampling = clone["arguments"]["findings"]["samplings"][0]
        conduct = {
            "sampling": sampling,
            "samples": 1,
            "noise": options["noise"],
            "updates": int(old[updates]),
        }
        return weights | _under("critics.", critics("target_critics.")), conduct

    learner = actor("clone.network.", "average_editor.", "n_updates")
    incumbent = actor("incumbent_network.", "incumbent_editor.", "incumbent_updates")
    actors = {"learner": learner, "candidate": learner, "incumbent": incumbent}
    if gate and gate.get("noisy_candidate"):
        actors |= {"incumbent": learner, "deterministic_incumbent": incumbent}
    value = {name: x[:1] for name, x in critics("critics.").items()}
    value["0.weight"] = value["0.weight"][:, :n_inputs]
    weights = {
        "n_updates": old["n_updates"],
        "returns.extremes": variance.new_tensor([0, 0, -3e38]),
        "returns.pays_on_the_way": variance.new_zeros(()).bool(),
        **_under("clone.", _clone_weights(_part("clone.", old))),
        **_under("critics.", critics("critics.")),
        **_under("value.", value),
        **_under("editor.", _part("editor.", old)),
        **_under("rewards.detector.", _part("detector.", old)),
        **_under("rewards.detector.first_network.", _part("detector.network.", old)),
    }
    for name, (own, _) in actors.items():
        weights |= _under(f"{name}.", own)
    (group,) = contents["optimizers"]["critic_optim"]["param_groups"]
    critic_optim = {"state": {}, "param_groups": [group | {"params": list(range(2 * len(group["params"])))}]}
    episodes = (
        {name: [(one, None, False) for one in gate[name]] for name in ("clone", "incumbent")} if gate else {}
    )
    return {name: x for name, x in contents.items() if name != "gate"} | {
        "blueprint": blueprint | {"options": options, "policies": {"clone": clone}},
        "weights": weights,
        "optimizers": {"critic_optim": critic_optim, "editor_optim": contents["optimizers"]["editor_optim"]},
        "actors": {name: conduct for name, (_, conduct) in actors.items()},
        "trials": gate and episodes | {"candidate": [], "clone_is_weak": True},
    }


def _part(prefix: str, weights: Plain) -> Plain:
    return {name.removeprefix(prefix): x for name, x in weights.items() if name.startswith(prefix)}


def _under(prefix: str, weights: Plain) -> Plain:
    return {prefix + name: x for name, x in weights.items()}

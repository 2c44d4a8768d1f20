"""From format 2 to format 3: options become constants, and clones and refiners get other networks."""

from typing import Any

from tianshou_ext.storage.migrations.constants import policy_without_constants, run_without_constants
from tianshou_ext.storage.migrations.plain import RECIPES, Plain, by_group, by_path, part, recipe_of, under

_PLAIN_TDMPC = {"latent_model": "plain", "td_lambda": 0.0, "actor_steps": None, "pre_tanh_penalty": 0.0}
# What a policy did before it had these options, by their paths.
ADDED: dict[str, Plain] = {
    "skills": {"prior_components": 1},
    "skill-sac": {"novelty": 0.0},
    "mdgps": {"predicted_states": 0},
    "tdmpc": _PLAIN_TDMPC,
    "skill-tdmpc": _PLAIN_TDMPC | {"novelty": 0.0},
    **{recipe: {"subtasks.head_episodes": 0.0} for recipe in ("hiu-sac", "hiu-ddpg")},
}


def options(saved: Plain) -> Plain:
    """A refiner that left it to its gate whether to act with noise began without."""
    if saved.get("recipe") == "refine" and saved.get("policy", {}).get("deterministic_eval", True) is None:
        saved = saved | {"policy": saved["policy"] | {"deterministic_eval": True}}
    if isinstance(saved.get("policy"), dict):
        saved = saved | {"policy": _with_added(saved.get("recipe"), saved["policy"])}
    return run_without_constants(saved)


def _with_added(name: Any, policy: Plain) -> Plain:
    added = ADDED.get(recipe_of(name))
    return by_group(added | by_path(policy)) if added else policy


def checkpoint(contents: Plain, run_options: Plain) -> Plain:
    contents = _ready_for_constants(contents)
    # Only the run's options said that it drove a robot, and within what limit.
    deployment = {name: x for name in ("max_action_change", "robot") if (x := run_options.get(name))}
    contents = contents | {"blueprint": {"deployment": deployment} | _blueprint(contents["blueprint"])}
    policy = contents["blueprint"]["policy"]
    if policy == "BCPolicy":
        weights = _clone_weights(
            contents["weights"], contents["blueprint"]["spaces"]["action_space"].get("n")
        )
        return contents | {"blueprint": _clone(contents["blueprint"]), "weights": weights}
    return _refiner(contents) if policy == "RefinePolicy" else contents


def _ready_for_constants(contents: Plain) -> Plain:
    """Two of the constants need more than to be dropped, for a policy to load and act as it did."""
    blueprint, weights = contents["blueprint"], contents["weights"]
    saved = dict(blueprint["options"])
    if saved.get("termination_weight") == 0:  # its planner ignored endings, as one does that has seen none
        weights = weights | {"seen_ending": weights["seen_ending"].new_zeros(())}
    if saved.get("renormalize_noise") is False:  # a wider one is now refused; it acts only in training
        saved["noise_width"] = min(saved["noise_width"], (saved["episode_length"] or 0) // 5)
    return contents | {"blueprint": blueprint | {"options": saved}, "weights": weights}


def _blueprint(saved: Plain) -> Plain:
    """`joined_cameras` is now an argument, of those policies that make their own encoders."""
    name, inner = saved["policy"], saved.get("policies", {})
    has_encoders = name in RECIPES.keys() - {"RefinePolicy", "SkillPriorSACPolicy", "MDGPSPolicy"}
    joined = has_encoders and saved["joined_cameras"]
    options = _with_added(name, saved["options"])
    if name == "TDMPCPolicy" and options["gamma"] is None:  # the default has changed
        options["gamma"] = 0.99
    if name == "SkillVAEPolicy":  # it read rotations as plain numbers
        saved = saved | {"arguments": {"rotations": ([], {})}}
    return saved | {
        "options": policy_without_constants(name, options),
        "joined_cameras": joined
        and _n_byte_arrays(inner.get("skills", saved)["spaces"]["observation_space"]) > 1,
        "policies": {key: _blueprint(one) for key, one in inner.items()},
    }


def _n_byte_arrays(space: Plain) -> int:
    return sum(map(_n_byte_arrays, space.get("parts", {}).values())) + (space.get("dtype") == "uint8")


def _clone(blueprint: Plain) -> Plain:
    """It was a regression of just the actions that it played."""
    chunk_size = blueprint["options"]["chunk_size"]
    findings = {"horizon": chunk_size, "samplings": [("regression", 1.0, chunk_size)]}
    return blueprint | {"arguments": {"findings": findings}}


def _clone_weights(old: Plain, n_choices: int | None = None) -> Plain:
    """A discrete action had one idle column, where it now has one for each choice."""
    weights = {name: x for name, x in old.items() if not name.startswith(("network.", "action_variance"))}
    if n_choices:
        weights |= {name: x[:0] for name, x in weights.items() if name.startswith("actions.")}
    variance = old["action_variance"].repeat(n_choices or 1)
    return weights | under("heads.", _heads(part("network.", old), variance))


def _heads(network: Plain, variance: Any) -> Plain:
    return under("network.", network) | {"action_variance": variance, "flow_scale": variance.new_ones(())}


def _refiner(contents: Plain) -> Plain:
    """It was an editor of one sample. Its two critics count twice, and the first starts the value network."""
    blueprint, old, gate = contents["blueprint"], contents["weights"], contents["gate"]
    clone, variance = _clone(blueprint["policies"]["clone"]), old["clone.action_variance"]
    n_inputs = len(old["clone.input_noise"])

    def critics(prefix: str) -> Plain:
        doubled = {name: x.repeat(2, 1, 1) for name, x in part(prefix, old).items()}
        first, width = doubled["0.weight"], len(variance)
        by_step = first[:, n_inputs:].unflatten(1, (-1, width))
        segments = by_step.tensor_split(max(min(by_step.shape[1], 32 // width), 1), 1)
        doubled["0.weight"] = first = first[:, : n_inputs + len(segments) * width].clone()
        for columns, steps in zip(first[:, n_inputs:].split(width, 1), segments, strict=True):
            columns.copy_(steps.sum(1))
        return doubled

    def actor(network: str, editor: str, updates: str) -> tuple[Plain, Plain]:
        weights = under("heads.", _heads(part(network, old), variance)) | under("editor.", part(editor, old))
        sampling = clone["arguments"]["findings"]["samplings"][0]
        conduct = {
            "sampling": sampling,
            "samples": 1,
            "noise": blueprint["options"]["noise"],
            "updates": int(old[updates]),
        }
        return weights | under("critics.", critics("target_critics.")), conduct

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
        **under("clone.", _clone_weights(part("clone.", old))),
        **under("critics.", critics("critics.")),
        **under("value.", value),
        **under("editor.", part("editor.", old)),
        **under("rewards.detector.", part("detector.", old)),
        **under("rewards.detector.first_network.", part("detector.network.", old)),
    }
    for name, (own, _) in actors.items():
        weights |= under(f"{name}.", own)
    (group,) = contents["optimizers"]["critic_optim"]["param_groups"]
    critic_optim = {"state": {}, "param_groups": [group | {"params": list(range(2 * len(group["params"])))}]}
    episodes = (
        {name: [(one, None, False) for one in gate[name]] for name in ("clone", "incumbent")} if gate else {}
    )
    return {name: x for name, x in contents.items() if name != "gate"} | {
        "blueprint": blueprint | {"policies": {"clone": clone}},
        "weights": weights,
        "optimizers": {"critic_optim": critic_optim, "editor_optim": contents["optimizers"]["editor_optim"]},
        "actors": {name: conduct for name, (_, conduct) in actors.items()},
        "trials": gate and episodes | {"candidate": [], "clone_is_weak": True},
    }

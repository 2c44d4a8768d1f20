"""From format 1 to format 2: options get other names, and policies gain options and buffers."""

import math
from typing import Any

from tianshou_ext.storage.migrations.plain import Plain, by_group, by_path, part, recipe_of, under

CLIP, NO_CLIP = 10.0, 3.4028234663852886e38
_MEANS = "observations.standardizer.mean"

_ACTOR_CRITIC = {
    "networks.width": "width",
    "networks.depth": "depth",
    "networks.layer_norm": "norm",
    "networks.init": "weight_init",
    "targets.tau": "tau",
    "targets.interval": "target_interval",
    "optimizer.name": "optimizer",
    "optimizer.actor_lr": "actor_lr",
    "optimizer.critic_lr": "critic_lr",
    "optimizer.weight_decay": "weight_decay",
    "entropy.alpha": "alpha",
    "entropy.tune": "tune_alpha",
    "entropy.target": "target_entropy",
    "entropy.lr": "alpha_lr",
    "entropy.min_alpha": "min_alpha",
    "entropy.max_alpha": "max_alpha",
    "entropy.action_prior": "action_prior",
    "subtasks.interval": "subtasks.target_interval",
}
_PLANNER = {"horizon": "unroll_steps", "reward_norm": "reward_head_norm"}
# The options of each recipe's policy.
RENAMED = {
    **dict.fromkeys(["sac", "ddpg", "hiu-sac", "hiu-ddpg"], _ACTOR_CRITIC),
    "skills": {"horizon": "skill_length", "target_kl": "target_kl_per_dim"},
    "skill-sac": {
        "critic_width": "width",
        "critic_depth": "depth",
        "critic_norm": "norm",
        "alpha_min": "min_alpha",
    },
    "tdmpc": _PLANNER,
    "skill-tdmpc": _PLANNER | {"alpha_min": "min_alpha", "alpha_max": "max_alpha"},
    "icvf": {"layer_norm": "norm", "reward_scale": "goal_reward"},
    "mdgps": {"horizon": "episode_length"},
}
# What a policy did before it had these options, where that is not their default.
ADDED: dict[str, Plain] = {
    "bc": {"keypoints": 0, "image_shift": 0},
    "skills": {
        "input_noise": 0.0,
        "velocity_noise": 0.0,
        "progress_noise": 0.0,
        "correction": 0.0,
        "normalize_actions": False,
        "decoded_steps": None,
        "posterior_sees_obs": True,
        "posterior_sees_start": False,
    },
    "skill-tdmpc": {"pretrain_updates": 0},
}


def options(saved: Plain) -> Plain:
    recipe, new = recipe_of(saved.get("recipe")), dict(saved)
    if "updates_per_decision" in new and "warmup_steps" in new:
        new["updates_per_transition"] = new.pop("updates_per_decision")
    if new.get("recipe") == "mdgps" and "n_envs" in new:
        new["rollouts_per_condition"] = new.pop("n_envs")
    if isinstance(new.get("policy"), dict):
        new["policy"] = ADDED.get(recipe, {}) | _renamed(recipe, new["policy"])
    if recipe in ("skill-sac", "skill-tdmpc") and new.get("pretrain"):  # it holds only what was given
        pretrain = by_group(by_path(new["pretrain"]))
        new["pretrain"] = by_group(
            by_path(pretrain | {"policy": _renamed("skills", pretrain.get("policy", {}))})
        )
    return new


def _renamed(recipe: str, policy: Plain) -> Plain:
    if recipe not in RENAMED:
        return policy
    new = {RENAMED[recipe].get(path, path): value for path, value in by_path(policy).items()}
    for name in new.keys() & {"norm", "reward_head_norm"}:
        if not isinstance(new[name], str):
            new[name] = "layer" if new[name] else "none"
    if mode := new.pop("normalize", None):
        new |= {"normalize_obs": mode != "none", "normalize_by_warmup": mode == "fixed"}
    if widths := new.pop("hidden", None):
        new |= {"width": widths[0] if len(set(widths)) == 1 else list(widths), "depth": len(widths)}
    if new.pop("periodic_target", False):
        new |= {"tau": 1.0, "target_interval": math.floor(1 / new["tau"])}
    return by_group(new)


def completed_record(record: Plain, config: Plain, checkpoint: Plain) -> Plain:
    """The resolved options were in config.yaml, which may have been edited, and some only in policy.pt."""
    asked, trained = record["asked"], checkpoint.get("blueprint", {}).get("options", {})
    resolved = _filled(asked, config)
    resolved["policy"] = _filled(resolved["policy"], {name: trained.get(name) for name in resolved["policy"]})
    if asked.get("recipe") == "icvf" and len(checkpoint.get("weights", {}).get(_MEANS, ())) >= 2:
        resolved["picture_dims"] = resolved["picture_dims"] or [0, 1]
    # Neither file has an id that ties it to the other, but the numbers may give another run's away.
    numbers = [(x, by_path(trained).get(path)) for path, x in by_path(resolved["policy"]).items()]
    is_foreign = any(a != b for a, b in numbers if {type(a), type(b)} <= {int, float})
    return record | {"resolved": resolved, "id": "not that of policy.pt" if is_foreign else None}


def _filled(given: Any, found: Any) -> Any:
    if isinstance(given, dict) and isinstance(found, dict):
        return {name: _filled(given.get(name), found.get(name)) for name in given | found}
    return found if given is None else given


def checkpoint(contents: Plain, run_options: Plain) -> Plain:
    blueprint, weights = contents["blueprint"], contents["weights"]
    if "joined_cameras" not in blueprint:  # which came with frozen encoders that stay so
        weights = _with_first_statistics(weights)
    return contents | {"blueprint": _blueprint(blueprint), "weights": _with_buffers(blueprint, weights)}


def _blueprint(saved: Plain) -> Plain:
    """All policies joined their cameras, and a subclass was not recorded."""
    recipe = recipe_of(saved["policy"])
    new = {"subclass": "", "joined_cameras": True} | saved
    new["options"] = ADDED.get(recipe, {}) | _renamed(recipe, saved["options"])
    return new | {"policies": {name: _blueprint(one) for name, one in saved.get("policies", {}).items()}}


def _with_buffers(blueprint: Plain, saved: Plain) -> Plain:
    """Each new buffer has the value with which the policy acts as it did."""
    weights, recipe, zero = dict(saved), recipe_of(blueprint["policy"]), saved["n_updates"].float() * 0
    for name, inner in blueprint.get("policies", {}).items():
        weights |= under(f"{name}.", _with_buffers(inner, part(f"{name}.", saved)))
    added = {}
    for name in saved:
        if name.endswith(("standardizer.variance", "return_moments.variance")):
            clipped = recipe == "bc" and name == "observations.standardizer.variance"
            added[f"{name.removesuffix('variance')}clip"] = zero + (CLIP if clipped else NO_CLIP)
    if "reward_scaler.largest" in saved:
        added["reward_scaler.second"] = saved["reward_scaler.largest"]
    if recipe == "skills":
        n_examples, size = saved["examples"].shape
        n_numbers, n_actions = len(saved[_MEANS]), blueprint["spaces"]["action_space"]["low"].numel()
        added |= {
            "probe_obs": zero.new_zeros(n_examples // 4 + 1, size),
            "action_variance": zero,
            "input_noise": zero.new_zeros(n_numbers),
            "gains": zero.new_zeros(n_numbers, n_actions),
            "action_scale": zero.new_ones(n_actions),
        }
    if recipe == "skill-tdmpc":
        added |= {"is_pretrained": zero.bool(), "prediction_error": zero}
    if recipe == "ocarl" and (n := _n_shares(blueprint, saved)):
        added["familiar.together"] = zero.new_zeros(n, n).long()
    return added | weights


def _n_shares(blueprint: Plain, weights: Plain) -> int:
    """The categories, with the background, that OCARL counts in its scenes. 0 if it counts none."""
    own, detector = blueprint["own_networks"], blueprint.get("detectors", {}).get("detector")
    if "encoder" in own or blueprint["options"]["trunk"] != "tile" or not (detector or "detector" in own):
        return 0
    if "encoder.predictor.2.bias" in weights:
        return len(weights["encoder.predictor.2.bias"])
    if (
        detector
        and (at := {"Oracle": 0, "CentreDetector": 1, "SpriteModel": 2}.get(detector["name"])) is not None
    ):
        return detector["arguments"][at] + 1
    return len({name.partition(".")[0] for name in part("head.0.experts.", weights)})


def _with_first_statistics(saved: Plain) -> Plain:
    """Each network had a copy of a frozen encoder, whose batch norms drifted apart. The first one acted."""
    statistics = ("running_mean", "running_var", "num_batches_tracked")
    weights, seen = dict(saved), list[tuple[str, Plain, Any]]()
    for name in (name for name in saved if name.endswith(statistics) and "encoder." in name):
        above, _, path = name.rpartition("encoder.")
        for owner in (f"{name.rpartition('.')[0]}.", f"{above}encoder."):  # a layer may have no parameters
            if parameters := {
                key: x for key, x in part(owner, saved).items() if not key.endswith(statistics)
            }:
                break
        seen.append((path, parameters, saved[name]))
        weights[name] = next(
            first for place, others, first in seen if place == path and _same(parameters, others)
        )
    return weights


def _same(one: Plain, other: Plain) -> bool:
    return one is other or (
        one.keys() == other.keys() and all(x.equal(other[name]) for name, x in one.items())
    )

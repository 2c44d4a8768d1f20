"""The options of format 2 that format 3 has as constants.

A checkpoint loses them, so its policy loads. A run's options keep one that had another value than the
constant, so that training it further is refused by that option's name.
"""

from typing import Any

Plain = dict[str, Any]

ANY = object()  # for an option that changed only the speed, so that no value stands in the way

_PPO = {"policy.advantage_normalization": True, "policy.max_grad_norm": 0.5}
_PLANNER = {
    "policy.rho": 0.5,
    "policy.consistency_weight": 2.0,
    "policy.reward_weight": 0.5,
    "policy.value_weight": 0.1,
    "policy.termination_weight": 1.0,
    "policy.max_grad_norm": 10.0,
}

# Under each recipe, the constants by their names on the command line.
CONSTANTS: dict[str, Plain] = {
    "refine": {
        "prioritized": False,
        "policy.elite": 0.3,
        "policy.actor_interval": 2,
        "policy.average_tau": 0.01,
        "policy.clone_interval": 1_875,
        "policy.clone_updates": 300,
        "policy.clone_noise": 0.3,
        "policy.clone_lr": 3e-4,
    },
    "skills": {"policy.reconstruction_weight": 1.0},
    "skill-sac": {"policy.target_kl_delay": 0, "policy.max_kl": 100.0, "policy.clip_q_target": False},
    "icvf": {"policy.intent_same_episode": False, "policy.max_distance": None, "policy.min_q": True},
    "mdgps": {
        "policy.renormalize_noise": True,
        "policy.sample_on_policy": False,
        "policy.prior_strength": 1.0,
        "policy.initial_state_var": 1e-6,
        "policy.min_multiplier": 0.5,
        "policy.max_multiplier": 3.0,
        "policy.entropy_weight": 0.0,
    },
    "tdmpc": _PLANNER,
    "skill-tdmpc": _PLANNER | {"policy.kl_samples": 100},
    **dict.fromkeys(["ppo", "ocarl", "rrl", "smorl"], _PPO),
}

# A checkpoint, and the run of a script, name the policy's class in place of a recipe.
RECIPES = {
    "BCPolicy": "bc",
    "RefinePolicy": "refine",
    "SkillVAEPolicy": "skills",
    "SkillPriorSACPolicy": "skill-sac",
    "TDMPCPolicy": "tdmpc",
    "TDMPCPriorPolicy": "skill-tdmpc",
    "ICVFPolicy": "icvf",
    "ObjectCentricPPOPolicy": "ppo",
    "OCARLPolicy": "ocarl",
    "SMORLPolicy": "smorl",
    "SACPolicy": "sac",
    "DDPGPolicy": "ddpg",
    "HIUSACPolicy": "hiu-sac",
    "HIUDDPGPolicy": "hiu-ddpg",
    "MDGPSPolicy": "mdgps",
}


def run_without_constants(options: Plain) -> Plain:
    recipe = str(options.get("recipe"))
    return _without(CONSTANTS.get(RECIPES.get(recipe, recipe), {}), options)


def checkpoint_without_constants(contents: Plain) -> Plain:
    """Two of the constants need more than to be dropped, for a policy to load and act as it did."""
    blueprint, weights = contents["blueprint"], contents["weights"]
    options = dict(blueprint["options"])
    if options.get("termination_weight") == 0:  # its planner ignored endings, as one does that has seen none
        weights = weights | {"seen_ending": weights["seen_ending"].new_zeros(())}
    if options.get("renormalize_noise") is False:  # a wider one is now refused; it acts only in training
        options["noise_width"] = min(options["noise_width"], (options["episode_length"] or 0) // 5)
    return contents | {"blueprint": _blueprint(blueprint | {"options": options}), "weights": weights}


def _blueprint(blueprint: Plain) -> Plain:
    constants = dict.fromkeys(CONSTANTS.get(RECIPES.get(blueprint["policy"], ""), {}), ANY)
    blueprint = blueprint | {"options": _without(constants, blueprint["options"], "policy.")}
    inner = {name: _blueprint(one) for name, one in blueprint.get("policies", {}).items()}
    return blueprint | {"policies": inner} if inner else blueprint


def _without(constants: Plain, options: Plain, above: str = "") -> Plain:
    kept = {}
    for name, value in options.items():
        path = f"{above}{name}"
        if path not in constants or constants[path] not in (ANY, value):
            kept[name] = _without(constants, value, f"{path}.") if isinstance(value, dict) else value
    return kept

"""The options of format 2 that format 3 has as constants.

A checkpoint loses them, so its policy loads. A run's options keep one that had another value than the
constant, so that training it further is refused by that option's name.
"""

from tianshou_ext.storage.migrations.plain import Plain, recipe_of

# For an option that does not change how a saved run goes on, so that no value stands in the way.
ANY = object()

_ACTOR_CRITIC = {"policy.compile": ANY}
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
    # The noise that `velocity_noise` led to is saved with the weights.
    "skills": {"policy.reconstruction_weight": 1.0, "policy.velocity_noise": ANY},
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
    **dict.fromkeys(["sac", "ddpg", "hiu-sac", "hiu-ddpg"], _ACTOR_CRITIC),
    "tdmpc": _PLANNER,
    "skill-tdmpc": _PLANNER | {"policy.kl_samples": 100},
    **dict.fromkeys(["ppo", "ocarl", "rrl", "smorl"], _PPO),
}


def run_without_constants(options: Plain) -> Plain:
    options = _without(CONSTANTS.get(recipe := recipe_of(options.get("recipe")), {}), options)
    if options.get("pretrain"):
        options["pretrain"] = _without(
            CONSTANTS.get("bc" if recipe == "refine" else "skills", {}), options["pretrain"]
        )
    return options


def policy_without_constants(name: str, options: Plain) -> Plain:
    return _without(dict.fromkeys(CONSTANTS.get(recipe_of(name), {}), ANY), options, "policy.")


def _without(constants: Plain, options: Plain, above: str = "") -> Plain:
    kept = {}
    for name, value in options.items():
        path = f"{above}{name}"
        if isinstance(value, dict) and value:
            if group := _without(constants, value, f"{path}."):
                kept[name] = group
        elif path not in constants or constants[path] not in (ANY, value):
            kept[name] = value
    return kept

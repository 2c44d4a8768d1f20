"""What the steps share. They use none of today's classes, which a later release is free to change."""

from typing import Any

Plain = dict[str, Any]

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


def recipe_of(name: Any) -> str:
    return RECIPES.get(str(name), str(name))


def part(prefix: str, weights: Plain) -> Plain:
    return {name.removeprefix(prefix): x for name, x in weights.items() if name.startswith(prefix)}


def under(prefix: str, weights: Plain) -> Plain:
    return {prefix + name: x for name, x in weights.items()}


def by_path(options: Plain) -> Plain:
    flat: Plain = {}
    for name, value in options.items():
        flat |= under(f"{name}.", by_path(value)) if isinstance(value, dict) else {name: value}
    return flat


def by_group(flat: Plain) -> Plain:
    options: Plain = {}
    for path, value in flat.items():
        *groups, name = path.split(".")
        holder = options
        for group in groups:
            holder = holder.setdefault(group, {})
        holder[name] = value
    return options

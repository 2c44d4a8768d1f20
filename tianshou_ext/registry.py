"""The families of algorithms. Exports, `load`, the command line and sweeps all read this table.

It holds only strings, and a family's modules are imported when they are first needed.
"""

from collections.abc import Sequence
from importlib import import_module
from pkgutil import resolve_name
from types import ModuleType
from typing import Any, NamedTuple

from tianshou_ext.errors import InputError, require


class Family(NamedTuple):
    """See `register`."""

    module: str
    recipes: Sequence[str]
    names: Sequence[str]

    def part(self, name: str) -> ModuleType:
        """The family's `config` or `recipe` module. A family that is one module is both."""
        module = import_module(self.module)
        return import_module(f"{self.module}.{name}") if hasattr(module, "__path__") else module


def _ours(folder: str, recipes: list[str], *names: str) -> Family:
    return Family(f"tianshou_ext.algorithms.{folder}", recipes, names)


FAMILIES = [
    _ours("bc", ["bc"], "policy.BCPolicy"),
    _ours("refine", ["refine"], "policy.RefinePolicy"),
    _ours("skills", ["skills", "skill-sac"], "vae.SkillVAEPolicy", "sac.SkillPriorSACPolicy"),
    _ours("tdmpc", ["tdmpc", "skill-tdmpc"], "policy.TDMPCPolicy", "prior.TDMPCPriorPolicy"),
    _ours("icvf", ["icvf"], "policy.ICVFPolicy", "picture.plot_value"),
    _ours(
        "ppo",
        ["ppo", "ocarl", "rrl", "smorl"],
        "policy.ObjectCentricPPOPolicy",
        "variants.OCARLPolicy",
        "variants.SMORLPolicy",
    ),
    _ours(
        "sac",
        ["sac", "ddpg", "hiu-sac", "hiu-ddpg"],
        "sac.SACPolicy",
        "ddpg.DDPGPolicy",
        "hiu.HIUSACPolicy",
        "hiu.HIUDDPGPolicy",
    ),
    _ours(
        "gps",
        ["mdgps"],
        "policy.MDGPSPolicy",
        "report.condition_report",
        "costs.action_cost",
        "costs.state_cost",
        "costs.time_weight",
    ),
]


def register(module: str, recipes: Sequence[str], names: Sequence[str]) -> None:
    """Make an algorithm of your own known to `train`, `load` and the rest.

    Args:
        module: a module that holds a config dataclass for each recipe, `build`, and optionally `resolve` and
            `PRESETS`. Or a package with the configs and presets in `config.py`, and the rest in `recipe.py`.
        recipes: the recipes' names. Each is the default of the field `recipe` in its config.
        names: the policies' classes within `module`, such as "GreedyPolicy" or "policy.GreedyPolicy".
    """
    require(not isinstance(recipes, str) and not isinstance(names, str), "recipes and names must be lists")
    others = [family for family in FAMILIES if family.module != module]
    taken = {_last(name) for family in others for name in (*family.recipes, *family.names)}
    clashes = taken & set(map(_last, (*recipes, *names)))
    require(not clashes, f"another family already has {', '.join(sorted(clashes))}: choose other names")
    FAMILIES[:] = [*others, Family(module, recipes, names)]


def _last(name: str) -> str:
    return name.rpartition(".")[2]


def recipes() -> dict[str, Family]:
    return {recipe: family for family in FAMILIES for recipe in family.recipes}


def family_of(recipe: str) -> Family:
    require(recipe in recipes(), f"there is no recipe {recipe!r}, only: {', '.join(recipes())}")
    return recipes()[recipe]


def config_class(recipe: str) -> Any:
    module = family_of(recipe).part("config")
    for kind in vars(module).values():
        if isinstance(kind, type) and vars(kind).get("recipe") == recipe:
            return kind
    raise InputError(f"{module.__name__} has no config dataclass whose `recipe` is {recipe!r}")


def presets(recipe: str) -> dict[str, dict[str, Any]]:
    return getattr(family_of(recipe).part("config"), "PRESETS", {}).get(recipe, {})


def public_names() -> dict[str, str]:
    """Each family's names, with their full paths."""
    return {_last(name): f"{family.module}.{name}" for family in FAMILIES for name in family.names}


def policy_class(name: str) -> Any:
    kind = resolve_name(public_names()[name]) if name in public_names() else None
    require(
        isinstance(kind, type),
        f"this tianshou-ext has no {name}: if the class is your own, pass it to tianshou_ext.register first",
    )
    return kind


def is_registered(kind: type) -> bool:
    return kind.__name__ in public_names() and policy_class(kind.__name__) is kind

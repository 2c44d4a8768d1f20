"""Names that earlier releases used, and what they are called now."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cache
from typing import Any, NamedTuple

from tianshou_ext.errors import require
from tianshou_ext.options import flattened, groups_of, nested

RENAMED = {
    "Observations": "ObservationPreprocessor",
    "descend": "gradient_step",
    "choose": "select_action",
    "mean_decision": "deterministic_action",
    "begin": "start_skill",
    "follow": "skill_action",
}


def keep_old_names(owner: Any) -> None:
    """Give whatever a module or class defines under one name of a pair the other name too."""
    for pair in RENAMED.items():
        for defined, missing in (pair, pair[::-1]):
            if defined in vars(owner) and missing not in vars(owner):
                setattr(owner, missing, vars(owner)[defined])


class Converted(NamedTuple):
    """An old option whose value is now said in another way: `values` gives one for each of `names`."""

    names: tuple[str, ...]
    values: Callable[[Any], tuple[Any, ...]]


def _norm(layer_norm: Any) -> tuple[str]:
    require(layer_norm in (False, True), f"a layer norm is true or false, not {layer_norm!r}")
    return ("layer" if layer_norm else "none",)


def _normalization(mode: Any) -> tuple[bool, bool]:
    modes = ("none", "running", "fixed")
    require(mode in modes, f"normalize must be one of {', '.join(modes)}, not {mode!r}")
    return mode != "none", mode == "fixed"


OLD_OPTIONS: dict[str, dict[str, str | Converted]] = {
    "ActorCriticConfig": {
        "normalize": Converted(("normalize_obs", "normalize_by_warmup"), _normalization),
        "networks.width": "width",
        "networks.depth": "depth",
        "networks.layer_norm": Converted(("norm",), _norm),
        "networks.init": "weight_init",
        "targets.tau": "tau",
        "targets.interval": "target_interval",
        "optimizer.name": "optimizer",
        "optimizer.actor_lr": "actor_lr",
        "optimizer.critic_lr": "critic_lr",
        "optimizer.weight_decay": "weight_decay",
    },
    "SACConfig": {
        "entropy.alpha": "alpha",
        "entropy.tune": "tune_alpha",
        "entropy.target": "target_entropy",
        "entropy.lr": "alpha_lr",
        "entropy.min_alpha": "min_alpha",
        "entropy.max_alpha": "max_alpha",
        "entropy.action_prior": "action_prior",
    },
    "Subtasks": {"interval": "target_interval"},
    "SkillPriorSACConfig": {"alpha_min": "min_alpha"},
    "TDMPCPriorConfig": {"alpha_min": "min_alpha", "alpha_max": "max_alpha"},
}
"""By the dataclass that has them, or one of its bases. Flags, keywords and saved files all go through it."""


@cache
def old_options(kind: type) -> dict[str, Converted]:
    """Those of the dataclass `kind` and of its groups, by path."""
    found = {}
    for above, group in {"": kind, **{f"{path}.": group for path, group in groups_of(kind).items()}}.items():
        ours = [base.__name__ for base in group.__mro__ if base.__module__.startswith("tianshou_ext.")]
        in_use = {field.name for field in fields(group)}  # a user's subclass may have taken an old name
        for old, new in (pair for name in ours for pair in OLD_OPTIONS.get(name, {}).items()):
            new = Converted((new,), lambda value: (value,)) if isinstance(new, str) else new
            if old not in in_use:
                found[above + old] = new._replace(names=tuple(above + name for name in new.names))
    return found


def by_path(kind: type, options: Mapping[str, Any]) -> dict[str, Any]:
    """Options of the dataclass `kind`, with its groups opened, those that it once had included."""
    return flattened(options, {*groups_of(kind), *(old.rpartition(".")[0] for old in old_options(kind))})


def renamed(kind: type, options: Mapping[str, Any]) -> dict[str, Any]:
    """Options of the dataclass `kind` under today's names, with a dict for each group."""
    table, current, given_as = old_options(kind), dict[str, Any](), dict[str, str]()
    for path, given in by_path(kind, options).items():
        old = table.get(path)
        for name, value in zip(old.names, old.values(given), strict=True) if old else [(path, given)]:
            if name in current:
                require(
                    _plain(current[name]) == _plain(value),
                    f"{given_as[name]} and {path} both set {name}, to {current[name]} and {value}: give one",
                )
            current[name], given_as[name] = value, path
    return nested(current, groups_of(kind))


def _plain(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else getattr(value, "tolist", lambda: value)()

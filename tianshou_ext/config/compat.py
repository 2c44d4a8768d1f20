"""Names that earlier releases used, and what they are called now."""

import math
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cache
from numbers import Real
from typing import Any, NamedTuple

from tianshou_ext.config.paths import defaults_of, flattened, groups_of, nested
from tianshou_ext.errors import require

RENAMED = {
    "Observations": "ObservationPreprocessor",
    "descend": "gradient_step",
    "choose": "select_action",
    "mean_decision": "deterministic_action",
    "begin": "start_skill",
    "follow": "skill_action",
}

_PLAIN_DECODER = {
    "input_noise": 0.0,
    "velocity_noise": 0.0,
    "progress_noise": 0.0,
    "correction": 0.0,
    "normalize_actions": False,
    "decoded_steps": None,
    "posterior_sees_obs": True,
    "posterior_sees_start": False,
}
# What a policy did before it had these options, which its checkpoints from then lack.
OLD_DEFAULTS: dict[str, dict[str, Any]] = {
    "SkillVAEPolicy": _PLAIN_DECODER,
}
# Defaults that have changed since, by recipe. A run that began with one goes on with it.
FORMER_DEFAULTS: dict[str, dict[str, Any]] = {
    "bc": {
        "steps": 4_000,
        "policy.lr": 1.5e-3,
        "policy.deterministic_eval": True,
        "policy.keypoints": 0,
        "policy.image_shift": 0,
    },
    "refine": {
        "n_envs": 8,
        "eval_every": 10_000,
        "eval_episodes": 100,
        "updates_per_transition": 0.375,
        "policy.noise": 0.5,
        "policy.n_step": 3,
        "policy.deterministic_eval": True,
    },
    "ocarl": {"policy.ent_coef": 0.01},
    "rrl": {"policy.ent_coef": 0.01},
    "skills": {
        "steps": 5_000,
        "policy.beta": 3e-3,
        "policy.width": 128,
        "policy.decoder_depth": 2,
        "policy.prior_depth": 4,
        **{f"policy.{name}": value for name, value in _PLAIN_DECODER.items()},
    },
    "skill-sac": {"updates_per_transition": 0.5, "policy.target_kl": 1.0},
    "skill-tdmpc": {
        "policy.pretrain_updates": 0,
        "policy.latent_size": 16,
        "policy.width": 64,
        "policy.encoder_width": 64,
        "policy.exploration": 1.7,
    },
}


def keep_old_names(owner: Any) -> None:
    """Give whatever a module or class defines under one name of a pair the other name too."""
    for pair in RENAMED.items():
        for defined, missing in (pair, pair[::-1]):
            if defined in vars(owner) and missing not in vars(owner):
                setattr(owner, missing, vars(owner)[defined])


class Converted(NamedTuple):
    """An old option whose value is now said in another way: `values` gives one for each of `names`.

    One that is `late` changed what those options meant. It waits until preset, files and flags are merged,
    and `values` is also given theirs.
    """

    names: tuple[str, ...]
    values: Callable[..., tuple[Any, ...]]
    late: bool = False


def _norm(layer_norm: Any) -> tuple[str]:
    require(layer_norm in (False, True), f"a layer norm is true or false, not {layer_norm!r}")
    return ("layer" if layer_norm else "none",)


def _normalization(mode: Any) -> tuple[bool, bool]:
    modes = ("none", "running", "fixed")
    require(mode in modes, f"normalize must be one of {', '.join(modes)}, not {mode!r}")
    return mode != "none", mode == "fixed"


def _layers(hidden: Any) -> tuple[int | list[int], int]:
    widths = _plain(hidden)
    require(isinstance(widths, list) and widths, f"hidden must be a list of widths, not {hidden!r}")
    return widths[0] if widths.count(widths[0]) == len(widths) else widths, len(widths)


def _hard_updates(periodic: Any, tau: Any, interval: Any) -> tuple[float, int]:
    require(periodic in (None, False, True), f"periodic_target must be bool, not {periodic!r}")
    if not periodic:
        return tau, interval
    require(isinstance(tau, Real) and 0 < float(tau) <= 1, f"tau must be between 0 and 1, not {tau}")
    period = math.floor(1 / tau)
    require(interval in (1, period), f"periodic_target sets target_interval to {period}, not {interval}")
    return 1.0, period


OLD_OPTIONS: dict[str, dict[str, str | Converted]] = {
    "ReplayConfig": {"updates_per_decision": "updates_per_transition"},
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
    "SkillVAEConfig": {"horizon": "skill_length", "target_kl": "target_kl_per_dim"},
    "SkillPriorSACConfig": {
        "critic_width": "width",
        "critic_depth": "depth",
        "critic_norm": "norm",
        "alpha_min": "min_alpha",
    },
    "LatentPlannerConfig": {
        "horizon": "unroll_steps",
        "reward_norm": Converted(("reward_head_norm",), _norm),
    },
    "TDMPCPriorConfig": {"alpha_min": "min_alpha", "alpha_max": "max_alpha"},
    "ICVFConfig": {
        "hidden": Converted(("width", "depth"), _layers),
        "layer_norm": Converted(("norm",), _norm),
        "reward_scale": "goal_reward",
        "periodic_target": Converted(("tau", "target_interval"), _hard_updates, late=True),
    },
    "MDGPSConfig": {"horizon": "episode_length"},
    "MDGPSRecipe": {"n_envs": "rollouts_per_condition"},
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


def renamed(kind: type, options: Mapping[str, Any], merged: bool = True) -> dict[str, Any]:
    """Options of the dataclass `kind` under today's names, with a dict for each group.

    They are not yet `merged` if they are one layer, such as a file, over or under others.
    """
    table, current, given_as = old_options(kind), dict[str, Any](), dict[str, str]()
    for path, given in by_path(kind, options).items():
        new = {path: given}
        if (old := table.get(path)) and not old.late:
            new = dict(zip(old.names, old.values(given), strict=True))
        for name, value in new.items():
            if name in current:
                require(
                    _plain(current[name]) == _plain(value),
                    f"{given_as[name]} and {path} both set {name}, to {current[name]} and {value}: give one",
                )
            current[name], given_as[name] = value, path
    for path in table.keys() & current.keys() if merged else ():
        old, known = table[path], flattened(defaults_of(kind)) | current
        values = old.values(current.pop(path), *(known[name] for name in old.names))
        current |= zip(old.names, values, strict=True)
    return nested(current, groups_of(kind))


def _plain(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else getattr(value, "tolist", lambda: value)()

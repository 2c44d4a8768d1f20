"""The original papers' settings, by recipe and name, as options that replace the defaults."""

from typing import Any

Preset = dict[str, Any]


def _skills(beta: float, validation: float) -> Preset:
    return {
        "steps": 100_000,
        "decay_lr": False,
        "policy.skill_size": 10,
        "policy.lr": 1e-3,
        "policy.normalize_obs": False,
        "policy.skill_range": 2.0,
        "policy.posterior_type": "lstm",
        "policy.decoder_depth": 6,
        "policy.prior_depth": 7,
        "policy.norm": "batch",
        "policy.beta": beta,
        "policy.prior_loss": "nll",
        "policy.optimizer": "radam",
        "policy.clipped_updates": 100,
        "policy.validation": validation,
    }


def _skill_sac(target_kl: float, critic_depth: int, batch_size: int, buffer_size: int) -> Preset:
    return {
        "steps": 2_000_000,
        "batch_size": batch_size,
        "buffer_size": buffer_size,
        "n_envs": 1,
        "updates_per_decision": 1.0,
        "warmup_steps": 50_000,
        "eval_every": 5_000,
        "eval_episodes": 1,
        "checkpoint_every": 100_000,
        "policy.gamma": 0.99,
        "policy.reward_scale": 1.0,
        "policy.alpha": 1.0,
        "policy.alpha_lr": 3e-4,
        "policy.target_kl": target_kl,
        "policy.kl_samples": 10,
        "policy.squash": True,
        "policy.skill_range": 2.0,
        "policy.critic_width": 256,
        "policy.critic_depth": critic_depth,
        "policy.critic_norm": "none",
        "policy.critic_lr": 3e-4,
        "policy.tau": 0.005,
    }


_TDMPC: Preset = {
    "n_envs": 1,
    "policy.normalize_obs": False,
    "policy.image_shift": 4,
    "policy.latent_size": 50,
    "policy.width": 512,
    "policy.encoder_width": 256,
    "policy.activation": "elu",
    "policy.gamma": 0.99,
    "policy.reward_scale": 1.0,
    "policy.tau": 0.01,
    "policy.target_interval": 2,
    "policy.plan_from": "previous",
    "policy.plan_horizon": 5,
    "policy.iterations": 6,
    "policy.samples": 512,
    "policy.actor_samples": 25,
    "policy.elites": 64,
    "policy.temperature": 0.5,
    "policy.exploration": 1.0,
}


def _skill_tdmpc(target_kl: float, reward_scale: float) -> Preset:
    return _TDMPC | {
        "steps": 2_000_000,
        "prioritized": False,
        "updates_per_decision": 10.0,
        "warmup_steps": 5_000,
        "policy.reward_scale": reward_scale,
        "policy.reward_norm": True,
        "policy.head_gain": 0.01,
        "policy.horizon": 4,
        "policy.adam_eps": 1e-7,
        "policy.schedule": 2_500,
        "policy.learn_std": False,
        "policy.skill_range": 2.0,
        "policy.distill_updates": 0,
        "policy.prior_samples": 0,
        "policy.alpha": 1.0,
        "policy.tune_alpha": False,
        "policy.min_alpha": 0.0,
        "policy.max_alpha": 1e4,
        "policy.alpha_lr": 3e-4,
        "policy.target_kl": target_kl,
    }


_ICVF: Preset = {
    "steps": 1_000_000,
    "decay_lr": False,
    "policy.normalize_obs": False,
    "policy.hidden": [256, 256],
    "policy.layer_norm": False,
    "policy.members": 2,
    "policy.stride": 1,
    "policy.p_current": 0.2,
    "policy.p_future": 0.5,
    "policy.p_random": 0.3,
    "policy.p_same_goal": 0.5,
    "policy.final_observations": False,
    "policy.gamma": 0.99,
    "policy.expectile": 0.9,
    "policy.clip_values": False,
    "policy.tau": 0.005,
    "policy.lr": 3e-4,
}

_PPO: Preset = {
    "steps": 5_120_000,
    "n_envs": 8,
    "rollout_steps": 128,
    "repeat": 4,
    "batch_size": 256,
    "eval_every": 51_200,
    "policy.gamma": 0.99,
    "policy.gae_lambda": 0.95,
    "policy.return_scaling": False,
    "policy.lr": 5e-4,
}
_RELATIONAL = _PPO | {"policy.trunk": "impala", "policy.one_hot_positions": False}

_PLAIN: Preset = {"n_envs": 1, "policy.normalize": "none", "policy.gamma": 0.99}


def _rates(actor: float, critic: float) -> Preset:
    return {"policy.optimizer.actor_lr": actor, "policy.optimizer.critic_lr": critic}


_SOFT = _PLAIN | _rates(3e-4, 3e-4) | {"policy.entropy.alpha": 1.0, "policy.entropy.lr": 3e-4}
_NAVIGATION = _SOFT | {
    "steps": 10_000,
    "batch_size": 64,
    "warmup_steps": 64,
    "policy.networks.width": 64,
    "policy.networks.init": "xavier",
    "policy.optimizer.weight_decay": 1e-5,
    "policy.entropy.target": 0.0,
    "policy.entropy.min_alpha": 0.01,
    "policy.entropy.max_alpha": 10.0,
}
# The defaults of robolearn, the library of HIU's authors.
_LIBRARY = _PLAIN | {"batch_size": 1024, "policy.networks.init": "xavier", "policy.optimizer.name": "amsgrad"}
_HARD_TARGETS = _LIBRARY | _rates(1e-4, 1e-3) | {"policy.targets.tau": 1.0, "policy.targets.interval": 1000}

PRESETS: dict[str, dict[str, Preset]] = {
    "skills": {
        "paper-maze": _skills(beta=1e-3, validation=0.1),
        "paper-kitchen": _skills(beta=5e-4, validation=0.01),
        "paper-calvin": _skills(beta=5e-4, validation=0.01),
    },
    "skill-sac": {
        "paper-maze": _skill_sac(target_kl=10.0, critic_depth=3, batch_size=128, buffer_size=100_000),
        "paper-kitchen": _skill_sac(target_kl=5.0, critic_depth=6, batch_size=256, buffer_size=1_000_000),
        "paper-calvin": _skill_sac(target_kl=5.0, critic_depth=6, batch_size=256, buffer_size=1_000_000),
    },
    "tdmpc": {
        "paper": _TDMPC
        | {
            "steps": 500_000,
            "batch_size": 512,
            "prioritized": True,
            "updates_per_decision": 1.0,
            "warmup_steps": 20_000,
            "warmup_updates": 5_000,
            "policy.action_repeat": 4,
            "policy.horizon": 5,
            "policy.schedule": 25_000,
        },
    },
    # The maze and CALVIN pay 100, whose squared error would meet the loss's clamp and never be learned.
    "skill-tdmpc": {
        "paper-maze": _skill_tdmpc(target_kl=1.0, reward_scale=0.01),
        "paper-kitchen": _skill_tdmpc(target_kl=5.0, reward_scale=1.0),
        "paper-calvin": _skill_tdmpc(target_kl=5.0, reward_scale=0.01),
    },
    "icvf": {
        "paper": _ICVF,
        "paper-pixels": _ICVF | {"batch_size": 64, "policy.lr": 5e-5, "policy.adam_eps": 3.125e-4},
    },
    "ppo": {"paper": _PPO | {"policy.trunk": "impala"}},
    "ocarl": {"paper": _RELATIONAL},
    "rrl": {"paper": _RELATIONAL},
    "smorl": {"paper": _PPO | {"policy.masked": False}},
    "sac": {
        "sb3": _SOFT | {"batch_size": 256, "warmup_steps": 100, "policy.networks.width": 256},
        "paper": _NAVIGATION,
        "single-critic": _HARD_TARGETS
        | {
            "batch_size": 256,
            "policy.critics.count": 1,
            "policy.entropy.alpha": 1.0,
            "policy.entropy.tune": False,
            "policy.penalties.mean": 1e-3,
            "policy.penalties.log_std": 1e-3,
        },
    },
    "mdgps": {
        "paper": {
            "n_envs": 5,
            "batch_size": 25,
            "policy.n_conditions": 4,
            "policy.fit_updates": 4000,
            "policy.weight_decay": 0.005,
        }
    },
    "ddpg": {"paper": _HARD_TARGETS},
    "hiu-sac": {"paper": _NAVIGATION | {"policy.subtasks.head_depth": 2}},
    "hiu-ddpg": {
        "paper": _LIBRARY
        | _rates(3e-4, 1e-4)
        | {
            "policy.targets.tau": 0.01,
            "policy.subtasks.head_depth": 2,
            "policy.subtasks.mixing_penalty": 1e-3,
        }
    },
}


def policy_options(recipe: str, preset: str) -> dict[str, Any]:
    """A preset's options for the policy, as its constructor takes them."""
    options: dict[str, Any] = {}
    for path, value in PRESETS[recipe][preset].items():
        if path.startswith("policy."):
            _, *group, name = path.split(".")
            (options.setdefault(group[0], {}) if group else options)[name] = value
    return options

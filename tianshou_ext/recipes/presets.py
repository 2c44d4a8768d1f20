"""The original papers' settings, by recipe and name, as options that replace the defaults."""

from typing import Any

Preset = dict[str, Any]


def _skills(beta: float, validation: float) -> Preset:
    return {
        "steps": 100_000,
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
        "policy.critic_width": 256,
        "policy.critic_depth": critic_depth,
        "policy.critic_norm": "none",
        "policy.critic_lr": 3e-4,
        "policy.tau": 0.005,
    }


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
}

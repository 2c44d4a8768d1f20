"""Skill SAC and the skill decoder on the kernels: when they apply, and what they are given."""

from typing import Any

import numpy as np
from tianshou.data import Batch, ReplayBuffer

from tianshou_ext.algorithms.skills.losses import MAX_KL
from tianshou_ext.core.backend import mean_stats
from tianshou_ext.kernels import skill_sac
from tianshou_ext.kernels.acting import Network, Observations, normal
from tianshou_ext.kernels.jit import f32
from tianshou_ext.kernels.replay import MOST_UPDATES, Replay
from tianshou_ext.kernels.views import Views, needs, zeros


def _need_plain_actor(policy: Any) -> None:
    needs(
        not {"prior", "encoder"} & set(policy.skills.custom_networks), "the prior or its encoder is your own"
    )
    needs(not policy.config.squash, "the kernel has no squash")


class SkillSACUpdates:
    def __init__(self, policy: Any, views: Views, buffer: ReplayBuffer, batch_size: int) -> None:
        config, alpha, shape = policy.config, policy.alpha, (batch_size, policy.action_space.shape[0])
        _need_plain_actor(policy)
        needs(not policy.custom_networks, "the critic is your own")
        needs(not config.kl_samples and not config.reverse_kl, "the kernel has no kl_samples or reverse_kl")
        self.policy, self.replay = policy, Replay(views, policy.observations, buffer, shape)
        views.watch(policy.skills, alpha)
        self.model = skill_sac.SkillSAC(
            actor=views.mlp(policy.actor, batch_size, trained=True),
            actor_adam=views.adam(policy.actor_optim, policy.actor.parameters()),
            prior=views.mlp(policy.skills.prior, batch_size),
            critics=views.critics(policy.critic, policy.critic_target, shape, (-np.inf, np.inf)),
            critic_adam=views.adam(policy.critic_optim, policy.critic.parameters()),
            alpha=views.dual(alpha.log_value, alpha.optim, alpha.floor, alpha.ceiling),
            tau=float(config.tau),
            limit=f32(policy.limit),
            max_kl=f32(MAX_KL),
            skill=zeros(*shape),
            kl=zeros(batch_size),
        )
        self.n_updates = views.array(policy.n_updates)
        self.stats = np.zeros((MOST_UPDATES, len(skill_sac.STATS)))

    def __call__(self, buffer: ReplayBuffer, count: int) -> tuple[int, dict[str, float]]:
        policy, replay, scaler = self.policy, self.replay, self.policy.reward_scaler
        count = min(count, MOST_UPDATES) if policy.config.final_target_kl is None else 1
        info = buffer.get(replay.sample(buffer, count), "info", Batch())
        policy.check_replay(Batch(info=info))
        policy.fit_reward_scale(buffer.rew)
        rew, discount = replay.batches.rew[:count].ravel(), replay.batches.discount[:count].ravel()
        rew.clip(-scaler.bound, scaler.bound, out=rew)
        rew *= scaler.scale
        discount *= policy.gamma ** policy.durations(info)
        replay.draw_noise(count)
        target_kl, stats = float(policy.target_kl), self.stats[:count]
        skill_sac.update_skill_sac(self.model, replay.batches, replay.noise, target_kl, self.n_updates, stats)
        return count, mean_stats(skill_sac.STATS, stats) | {"reward_scale": scaler.scale}


class SkillSACActing:
    def __init__(self, policy: Any, views: Views) -> None:
        _need_plain_actor(policy)
        self.observations, self.actor = Observations(views, policy.observations), Network(views, policy.actor)
        self.limit = policy.limit

    def __call__(self, obs: Any, state: Batch | None, deterministic: bool) -> tuple[np.ndarray, None]:
        head = self.actor(self.observations.standardize(self.observations.flatten(obs)))
        skill, log_std = head[:, : head.shape[1] // 2], head[:, head.shape[1] // 2 :]
        if not deterministic:
            std = np.exp(log_std.clip(skill_sac.MIN_LOG_STD, skill_sac.MAX_LOG_STD))
            skill = skill + std * normal(*skill.shape)
        return skill.clip(-self.limit, self.limit), None


class Decoding:
    """`SkillVAEPolicy.decode`, which runs at every step of the environment."""

    def __init__(self, skills: Any, views: Views) -> None:
        needs(skills.config.decoding == "closed", "the decoder is recurrent")
        needs(
            not {"decoder", "encoder"} & set(skills.custom_networks), "the decoder or its encoder is your own"
        )
        self.observations, self.decoder = (
            Observations(views, skills.observations),
            Network(views, skills.decoder),
        )

    def __call__(self, obs: Any, skill: np.ndarray) -> np.ndarray:
        features = self.observations.standardize(self.observations.flatten(obs))
        return self.decoder(np.concatenate([features, skill], 1, dtype=f32))[:, None]

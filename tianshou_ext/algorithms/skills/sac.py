"""Phase 2: SAC over frozen skills, with the KL to their prior in place of the entropy."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from tianshou.data import Batch, ReplayBuffer
from torch import Tensor, nn

from tianshou_ext.algorithms.skills import losses
from tianshou_ext.algorithms.skills.config import SkillPriorSACConfig
from tianshou_ext.algorithms.skills.networks import TwinCritic
from tianshou_ext.algorithms.skills.vae import SkillVAEPolicy
from tianshou_ext.core.backend import Backend, floats
from tianshou_ext.core.policy import configure
from tianshou_ext.core.skills import SkillLearner, warn_if_no_control
from tianshou_ext.envs.skills import stacked_space
from tianshou_ext.errors import require
from tianshou_ext.host import OffPolicyBase, TrainingStats
from tianshou_ext.nn.devices import usable_device
from tianshou_ext.nn.dual import DualVariable
from tianshou_ext.nn.frozen import trainable_copy
from tianshou_ext.nn.mixture import Mixture
from tianshou_ext.nn.mlp import scale_output
from tianshou_ext.nn.normalizers import RewardScaler
from tianshou_ext.nn.optim import TargetUpdater, adam, frozen_copy, gradient_step, linear_schedule


@dataclass(kw_only=True)
class SkillPriorSACStats(TrainingStats):
    actor_loss: float
    critic_loss: float
    q: float
    kl: float
    alpha: float
    reward_scale: float


class SkillPriorSACPolicy(SkillLearner, OffPolicyBase):
    """Chooses a skill every H steps, to maximise  Σ γ^k·(r_k − α·KL(π(·|s_k) ‖ p(·|s_k))).

    The actor π starts as a copy of the prior p, so it explores like the demonstrations from the first step
    (Pertsch, Lee and Lim, "Accelerating Reinforcement Learning with Learned Skill Priors", CoRL 2020).
    Its environments must be wrapped in `SkillVectorEnv`.

    Args:
        skills: a trained skill model. The policy keeps a frozen copy, and saves it with itself.
        critic: your own network, from standardised rows [B, O] and skills [B, D] to two values [2, B].
        options: the fields of `SkillPriorSACConfig`.
    """

    config: SkillPriorSACConfig
    updates_on_tape = True
    # The actor trains, but on the batch statistics of the prior that it was copied from.
    always_eval = ("skills", "actor", "critic_target")

    def __init__(
        self,
        *,
        skills: SkillVAEPolicy,
        critic: nn.Module | None = None,
        device: str | torch.device = "cpu",
        backend: Backend = "auto",
        **options: Any,
    ) -> None:
        config = configure(SkillPriorSACConfig, options)
        require(
            isinstance(skills, SkillVAEPolicy),
            f"skills must be a SkillVAEPolicy, not {type(skills).__name__}",
        )
        warn_if_no_control(skills)
        (size,), limit = skills.skill_space.shape, config.skill_range or skills.config.skill_range
        super().__init__(
            {"critic": critic},
            observation_space=stacked_space(skills.observation_space, skills.frames),
            action_space=gym.spaces.Box(-limit, limit, (size,)),
            action_bound_method=None,
        )
        self.config, self.limit = config, limit
        self.gamma = config.default_gamma if config.gamma is None else config.gamma
        self.skills, self.deployment = frozen_copy(skills), skills.deployment
        self.backend = backend
        self.observations = self.skills.observations
        self.refuse_idle_options()
        self.actor = trainable_copy(self.skills.prior)
        self.critic = critic or TwinCritic(self.observations, size, config, self.skills.encoder_for_learner())
        self.critic_target = frozen_copy(self.critic)
        # The output layers of a user's critic are unknown, so it could not follow a change of scale.
        self.reward_scaler = RewardScaler(config.reward_scale, peak=10.0, settle=critic is not None)
        tuner = partial(adam, lr=config.alpha_lr) if config.tune_alpha else None
        self.alpha = DualVariable(config.alpha, tuner, config.min_alpha)
        self.novelty = config.novelty
        self.to(usable_device(device))
        self.update_target = TargetUpdater(self.critic_target, self.critic)
        self.actor_optim = adam(self.actor.parameters(), config.actor_lr)
        self.critic_optim = adam(self.critic.parameters(), config.critic_lr)

    @property
    def low_level(self) -> SkillVAEPolicy:
        return self.skills

    def select_action(self, obs: Any, state: Batch | None, deterministic: bool) -> tuple[Tensor, None]:
        return self.acting_tape(self._act, self.observations.rows(obs), deterministic), None

    def _act(self, flat: Tensor, deterministic: bool) -> Tensor:
        actor = self._mixture(self.actor, self.skills.read(flat))
        return self._bound(actor.sample(deterministic))

    def deterministic_action(self, obs: Any) -> Tensor:
        return self._act(self.observations.flatten(obs), deterministic=True)

    @torch.no_grad()
    def state_values(self, obs: Any) -> np.ndarray:
        frames = self.frames_of(obs)
        q = self.critic(self.observations(frames), self.deterministic_action(frames))
        return q.amin(0).numpy(force=True) / self.reward_scaler.scale

    def process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        self.check_replay(batch)
        if not self.buffer_is_as_before:
            self.fit_reward_scale(buffer.rew)
            self.end_novelty_at_a_find(buffer)
        return batch

    def fit_reward_scale(self, rewards: np.ndarray) -> None:
        """Follow the replay's `rewards`. The critics and α change unit too, so what was learned holds."""
        if (factor := self.reward_scaler.update(rewards)) != 1:
            for critic in (self.critic, self.critic_target):
                scale_output(critic.get_submodule("net"), factor)
            self.alpha.rescale(factor)

    def learn(self, batch: Batch, *args: Any, **kwargs: Any) -> SkillPriorSACStats:
        rows, rew = self.observations.rows, self.reward_scaler(batch.rew)
        duration = self.durations(batch.get("info", ()))
        steps = rows(batch.obs), rows(batch.obs_next), batch.act, rew, batch.terminated, duration
        measures, priorities = self.tape(self._update, steps, batch.get("weight", 1.0), float(self.target_kl))
        self.n_updates.add_(1)
        batch.weight = priorities  # if the buffer keeps any
        return SkillPriorSACStats(**floats(measures), reward_scale=self.reward_scaler.scale)

    def _update(
        self, steps: tuple[Tensor, ...], weight: Tensor, target_kl: Tensor
    ) -> tuple[dict[str, Tensor], Tensor]:
        flat, flat_next, act, rew, terminated, duration = steps
        obs, obs_next = self.observations.standardize(flat), self.observations.standardize(flat_next)
        rew = self.with_novelty(rew, obs_next)

        actor, kl = self._actor_and_kl(self.skills.read(flat, obs))
        mean_kl = kl.mean()
        self.alpha.step(mean_kl, target_kl)
        alpha = self.alpha()
        actor_loss = losses.actor_loss(actor.expectation(partial(self._values, obs)), kl, alpha)

        with torch.no_grad():
            actor_next, kl_next = self._actor_and_kl(self.skills.read(flat_next, obs_next))
            q_next = self.critic_target(obs_next, self._bound(actor_next.sample()))
            target = losses.q_target(rew, terminated, q_next, kl_next, alpha, self.gamma, duration)
        q = self.critic(obs, act)
        critic_loss = losses.critic_losses(q, target, weight).sum()

        # The actor first: its gradient runs through the critics as they were.
        gradient_step(self.actor_optim, actor_loss)
        gradient_step(self.critic_optim, critic_loss)
        self.update_target(self.config.tau)
        measures = {
            "actor_loss": actor_loss,
            "critic_loss": critic_loss,
            "q": q.mean(),
            "kl": mean_kl,
            "alpha": alpha,
        }
        return measures, (q - target).abs().mean(0)

    @property
    def target_kl(self) -> float:
        """The KL that α aims at, at this update."""
        c = self.config
        final = c.target_kl if c.final_target_kl is None else c.final_target_kl
        return linear_schedule(int(self.n_updates), c.target_kl, final, c.target_kl_updates)

    def _values(self, obs: Tensor, samples: Tensor) -> Tensor:
        """[2, S, B], for the actor's `samples` [S, B, D]."""
        q = torch.stack([self.critic(obs, skill) for skill in self._bound(samples)], 1)
        require(q[:, 0].shape == (2, len(obs)), "the critic must return two values a row, with shape [2, B]")
        return q

    def _mixture(self, network: nn.Module, obs: Tensor) -> Mixture:
        return Mixture.from_head(network(obs), self.skills.skill_size)

    def _actor_and_kl(self, obs: Tensor) -> tuple[Mixture, Tensor]:
        """The KL [B] is taken before a skill is bounded."""
        actor, prior = self._mixture(self.actor, obs), self._mixture(self.skills.prior, obs)
        samples = self.config.kl_samples
        noise = torch.randn(samples, *actor.components.mean.shape, device=obs.device) if samples else None
        q, p = (prior, actor) if self.config.reverse_kl else (actor, prior)
        return actor, q.kl(p, noise).clamp(-losses.MAX_KL, losses.MAX_KL)

    def _bound(self, sample: Tensor) -> Tensor:
        return self.limit * sample.tanh() if self.config.squash else sample.clamp(-self.limit, self.limit)

    def _constructor_args(self) -> dict[str, Any]:
        return {"policies": {"skills": self.skills.constructor_spec()}}

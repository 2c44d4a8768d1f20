"""Soft actor-critic: the learner with Gaussian actors and an entropy bonus."""

import math
from typing import Any, ClassVar

import gymnasium as gym
import torch
from torch import Tensor, nn

from tianshou_ext.algorithms.sac import losses
from tianshou_ext.algorithms.sac.config import SACConfig
from tianshou_ext.algorithms.sac.learner import ActorCritic, Transitions, Update
from tianshou_ext.algorithms.sac.losses import ActorOutput
from tianshou_ext.core.backend import Backend
from tianshou_ext.errors import require
from tianshou_ext.nn.dual import dual_step
from tianshou_ext.nn.optim import TargetUpdater, adam, gradient_step


class SACPolicy(ActorCritic):
    """Maximises  Σ γ^t·(r_t − α·log π(a_t|s_t)),  with α tuned so that the entropy meets a target.

    From Haarnoja et al., "Soft Actor-Critic Algorithms and Applications", 2018. Until its first update it
    explores uniformly.

    Args:
        observation_space, action_space: the environment's. Actions are a bounded Box.
        encoder: your own network, from one camera's images [N, C, H, W] (0 to 255), or without any from
            numbers [N, O], to features [N, F]. The critics train copies of it, unless it is frozen.
        device: the torch device.
        backend: "kernel" or "torch" forces either; by default the kernel is used wherever it applies.
        options: the fields of `SACConfig`, with a dict for each group, as in `critics={"count": 1}`.
    """

    config: SACConfig
    config_class: ClassVar[type[Any]] = SACConfig
    composition: str | None = "product"
    target_entropy: Tensor

    def __init__(
        self,
        *,
        observation_space: gym.Space,
        action_space: gym.Space,
        encoder: nn.Module | None = None,
        device: str | torch.device = "cpu",
        backend: Backend = "auto",
        **options: Any,
    ) -> None:
        super().__init__(observation_space, action_space, encoder, device, backend, options)
        config, most = self.config, self.n_actions * math.log(2)
        target = self.per_task(
            "target_entropy", -self.n_actions if config.target_entropy is None else config.target_entropy
        )
        require(
            (target < most).all() and target.isfinite().all(),
            f"a target entropy of {config.target_entropy} cannot be reached: "
            f"uniform actions in {self.n_actions} dimensions have {most:.3f}",
        )
        self.register_buffer("target_entropy", target, persistent=False)
        self.log_alpha = nn.Parameter(
            self.per_task("alpha", config.alpha).log(), requires_grad=config.tune_alpha
        )
        self.alpha_optim = adam([self.log_alpha], config.alpha_lr) if config.tune_alpha else None
        if self.config.value_network:
            self.values = self._new_critics(n_actions=0, count=1).to(target.device)
            self.values_target = self._new_target(self.values)
            self.value_optim = self._new_optim(self.values.parameters(), self.config.critic_lr)
        else:
            self.critics_target = self._new_target(self.critics)

    def update_networks(self, batch: Transitions, due_targets: list[tuple[TargetUpdater, float]]) -> Update:
        config, obs, obs_next, size = self.config, batch.obs, batch.obs_next, len(batch.obs)
        alpha = self.log_alpha.detach().exp()

        def soft_value(critics: nn.Module, obs: Tensor, action: ActorOutput) -> Tensor:
            """min Q(s, a) − α·log π(a|s)"""
            log_prob = losses.relative_log_prob(action, config.action_prior)
            return self._min_q(critics, obs, action).addcmul(alpha, log_prob, value=-1)

        # 1. The target is y = r + γ·(min Q̄(s', a') − α·log π(a'|s')), for a new sample a' of the actor.
        with torch.no_grad():
            if config.value_network:
                value_next = self.values_target(obs_next)[0]
            else:
                value_next = soft_value(self.critics_target, obs_next, self.actor(obs_next))
            target = losses.td_target(batch.rew, batch.discount, value_next, *config.critics.target_range)

        # 2. The critics minimise ½·(Q(s, a) − y)².
        q = self._q(self.critics, obs, batch.act)
        errors = self._critic_errors(q, target, batch, soft_value)
        gradient_step(self.critic_optim, errors.sum() / size)

        # 3. The actor maximises the soft value of its own sample, by the critics as they are now.
        action = self.actor(obs)
        value = soft_value(self.critics, obs, action)
        gradient_step(self.actor_optim, self._with_penalties(value.sum() / -size, action))
        measures = {"critic_loss": errors.sum(0), "actor_loss": -value}
        if config.value_network:  # as in the first SAC paper, V learns that soft value
            measures["value_loss"] = losses.td_error(self.values(obs), value.detach(), "mse")[0]
            gradient_step(self.value_optim, measures["value_loss"].sum() / size)

        # 4. α minimises log α·(entropy − target), so it rises while the entropy is too low.
        entropy = -action.log_prob.detach()
        if self.alpha_optim is not None:
            gradient = entropy.mean(1, keepdim=True) - self.target_entropy
            dual_step(self.alpha_optim, gradient, config.min_alpha, config.max_alpha)

        # 5. The target networks move a share τ of the way to the online ones.
        for update_target, tau in due_targets:
            update_target(tau)
        return Update(
            q, target, action.weights, measures | {"entropy": entropy, "alpha": alpha.expand_as(entropy)}
        )

    def _actions(self, obs: Tensor, deterministic: bool) -> Tensor:
        return self.actor(obs, deterministic).act

"""DDPG: the learner with deterministic actors, a target actor and noise from outside."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import torch
from tianshou.data import Batch
from torch import Tensor, nn

from tianshou_ext.algorithms.sac import losses
from tianshou_ext.algorithms.sac.config import DDPGConfig
from tianshou_ext.algorithms.sac.learner import ActorCritic, Transitions, Update
from tianshou_ext.core.backend import Backend
from tianshou_ext.core.graph import Graph
from tianshou_ext.host.batches import batch_of
from tianshou_ext.nn.optim import TargetUpdater, gradient_step, linear_schedule


class DDPGPolicy(ActorCritic):
    """Maximises  Q(s, μ(s)),  where Q learns  r + γ·Q̄(s', μ̄(s'))  from target networks.

    From Lillicrap et al., "Continuous control with deep reinforcement learning", ICLR 2016. It adds its own
    noise in training, whatever the collector's `exploration_noise` says. The arguments are those of
    `SACPolicy`, with the options of `DDPGConfig`.
    """

    config: DDPGConfig
    config_class: ClassVar[type[Any]] = DDPGConfig
    n_decisions: Tensor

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
        self.actor_target, self.critics_target = self._new_target(self.actor), self._new_target(self.critics)
        self.register_buffer("n_decisions", torch.zeros_like(self.n_updates))

    def update_networks(self, batch: Transitions, due_targets: list[tuple[TargetUpdater, float]]) -> Update:
        obs, obs_next, size = batch.obs, batch.obs_next, len(batch.obs)

        # 1. The target is y = r + γ·Q̄(s', μ̄(s')).
        with torch.no_grad():
            value_next = self._min_q(self.critics_target, obs_next, self.actor_target(obs_next))
            target = losses.td_target(
                batch.rew, batch.discount, value_next, *self.config.critics.target_range
            )

        # 2. The critic minimises ½·(Q(s, a) − y)².
        q = self._q(self.critics, obs, batch.act)
        errors = self._critic_errors(q, target, batch, self._min_q)
        gradient_step(self.critic_optim, errors.sum() / size)

        # 3. The actor maximises Q(s, μ(s)), by the critic as it is now.
        action = self.actor(obs)
        value = self._min_q(self.critics, obs, action)
        gradient_step(self.actor_optim, self._with_penalties(value.sum() / -size, action))

        # 4. The target networks move a share τ of the way to the online ones.
        for update_target, tau in due_targets:
            update_target(tau)
        return Update(q, target, action.weights, {"critic_loss": errors.sum(0), "actor_loss": -value})

    def _actions(self, obs: Tensor, deterministic: bool) -> Tensor:
        evaluating_target = self.config.evaluate_target and not self.is_within_training_step
        return (self.actor_target if evaluating_target else self.actor)(obs).act

    def _explore(self, act: Tensor, state: Batch | None) -> tuple[Tensor, Batch]:
        noise = self.next_noise(len(act), state)
        return (act + noise).clamp(-1, 1), batch_of(noise=noise.numpy(force=True))

    def next_noise(self, count: int, state: Batch | None) -> Tensor:
        """A step of the Ornstein-Uhlenbeck noise [count, A]."""
        c = self.config.noise
        noise = self._sigma * torch.randn(count, self.n_actions, device=self.n_updates.device)
        if state is not None:
            noise += (1 - c.theta) * self.tensor(state.noise)
        self.n_decisions.add_(count * self.is_within_training_step)
        return noise

    @property
    def _sigma(self) -> float:
        c = self.config.noise
        final = c.sigma if c.final_sigma is None else c.final_sigma
        return linear_schedule(int(self.n_decisions), c.sigma, final, c.anneal_steps)

    # Exporting

    def graph(self) -> Graph:
        self._traced_sigma = self._sigma  # a trace cannot read the counter
        return super().graph()

    def initial_state(self) -> dict[str, np.ndarray]:
        return {} if self.config.deterministic_eval else {"noise": np.zeros((1, self.n_actions), np.float32)}

    def traced_step(
        self, obs: dict[str, Tensor], state: dict[str, Tensor]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        if self.config.deterministic_eval:
            return super().traced_step(obs, state)
        act = self.deterministic_action(obs)
        noise = self._traced_sigma * torch.randn_like(act) + (1 - self.config.noise.theta) * state["noise"]
        return self.traced_map_action(act + noise), {"noise": noise}

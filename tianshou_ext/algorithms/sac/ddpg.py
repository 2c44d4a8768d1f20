"""DDPG: the learner with deterministic actors, a target actor and noise from outside."""

from typing import Any, ClassVar

import torch
from tianshou.data import Batch
from torch import Tensor

from tianshou_ext.algorithms.sac.config import DDPGConfig
from tianshou_ext.algorithms.sac.learner import ActorCritic
from tianshou_ext.nn.optim import linear_schedule


class DDPGPolicy(ActorCritic):
    """Maximises  Q(s, μ(s)),  where Q learns  r + γ·Q̄(s', μ̄(s'))  from target networks.

    From Lillicrap et al., "Continuous control with deep reinforcement learning", ICLR 2016. It adds its own
    noise in training, whatever the collector's `exploration_noise` says. The arguments are those of
    `SACPolicy`, with the options of `DDPGConfig`.
    """

    config: DDPGConfig
    config_class: ClassVar[type[Any]] = DDPGConfig
    n_decisions: Tensor

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.actor_target, self.critics_target = self._new_target(self.actor), self._new_target(self.critics)
        self.register_buffer("n_decisions", torch.zeros_like(self.n_updates))

    def _act(self, obs: Tensor, state: Batch | None, deterministic: bool) -> tuple[Tensor, Any]:
        evaluating_target = self.config.evaluate_target and not self.is_within_training_step
        act = (self.actor_target if evaluating_target else self.actor)(obs).act[self._acting]
        if deterministic:
            return act, None
        c = self.config.noise
        final = c.sigma if c.final_sigma is None else c.final_sigma
        noise = linear_schedule(int(self.n_decisions), c.sigma, final, c.anneal_steps) * torch.randn_like(act)
        if state is not None:
            noise += (1 - c.theta) * self.tensor(state.noise)
        self.n_decisions += len(obs) * self.is_within_training_step
        return (act + noise).clamp(-1, 1), Batch(noise=noise.cpu().numpy())

    def _next_value(self, obs_next: Tensor) -> Tensor:
        return self._value(self.critics_target, obs_next, self.actor_target(obs_next))

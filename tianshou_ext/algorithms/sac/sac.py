"""Soft actor-critic: the learner with Gaussian actors and an entropy bonus."""

import math
from typing import Any, ClassVar

from tianshou.data import Batch
from torch import Tensor, nn

from tianshou_ext.algorithms.sac import losses
from tianshou_ext.algorithms.sac.config import SACConfig
from tianshou_ext.algorithms.sac.learner import ActorCritic
from tianshou_ext.algorithms.sac.losses import ActorOutput
from tianshou_ext.errors import require
from tianshou_ext.nn.optim import adam, apply_gradient, gradient_step


class SACPolicy(ActorCritic):
    """Maximises  Σ γ^t·(r_t − α·log π(a_t|s_t)),  with α tuned so that the entropy meets a target.

    From Haarnoja et al., "Soft Actor-Critic Algorithms and Applications", 2018. Until its first update it
    explores uniformly.

    Args:
        observation_space, action_space: the environment's. Actions are a bounded Box.
        encoder: your own network, from images [N, C, H, W] (0 to 255) or numbers [N, O] to features [N, F].
            The actor uses it, and the critics copies of it.
        device: the torch device.
        options: the fields of `SACConfig`, with a dict for each group, as in `entropy={"alpha": 0.1}`.
    """

    config: SACConfig
    config_class: ClassVar[type[Any]] = SACConfig
    target_entropy: Tensor

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        entropy, most = self.config.entropy, self.n_actions * math.log(2)
        target = self.per_task("target", -self.n_actions if entropy.target is None else entropy.target)
        require(
            (target < most).all() and target.isfinite().all(),
            f"a target entropy of {entropy.target} cannot be reached: "
            f"uniform actions in {self.n_actions} dimensions have {most:.3f}",
        )
        self.register_buffer("target_entropy", target, persistent=False)
        self.log_alpha = nn.Parameter(self.per_task("alpha", entropy.alpha).log(), requires_grad=entropy.tune)
        self.alpha_optim = adam([self.log_alpha], entropy.lr) if entropy.tune else None
        if self.config.value_network:
            self.values = self._new_critics(n_actions=0, count=1).to(target.device)
            self.values_target = self._new_target(self.values)
            self.value_optim = self._new_optim(self.values.parameters(), self.config.optimizer.critic_lr)
        else:
            self.critics_target = self._new_target(self.critics)

    @property
    def composition(self) -> str:
        return getattr(self.config, "composition", "product")

    def _act(self, obs: Tensor, state: Batch | None, deterministic: bool) -> tuple[Tensor, None]:
        output = self.actor(obs)
        return output.mean[self._acting].tanh() if deterministic else output.act[self._acting], None

    def _value(self, critics: nn.Module, obs: Tensor, output: ActorOutput) -> Tensor:
        """Q − α·(log π − log prior)."""
        log_prob: Any = output.log_prob
        if self.config.entropy.action_prior == "normal":
            log_prob = log_prob + 0.5 * output.act.square().sum(-1)
        return super()._value(critics, obs, output).addcmul(self.log_alpha.detach().exp(), log_prob, value=-1)

    def _next_value(self, obs_next: Tensor) -> Tensor:
        if self.config.value_network:
            return self.values_target(obs_next)[0]
        return self._value(self.critics_target, obs_next, self.actor(obs_next))

    def _after_actor(self, obs: Tensor, output: ActorOutput, value: Tensor) -> dict[str, Tensor]:
        c, entropy = self.config.entropy, -output.log_prob.detach()  # type: ignore[union-attr]
        report = {"entropy": entropy, "alpha": self.log_alpha.detach().exp().expand_as(entropy)}
        if self.config.value_network:
            report["value_loss"] = errors = losses.td_error(self.values(obs), value, "mse")[0]
            gradient_step(self.value_optim, errors.sum() / len(obs))
        if self.alpha_optim is not None:
            # The gradient of log α·(entropy − target).
            apply_gradient(self.alpha_optim, entropy.mean(1, keepdim=True) - self.target_entropy)
            self.log_alpha.detach().clamp_(math.log(c.min_alpha), math.log(c.max_alpha))
        return report

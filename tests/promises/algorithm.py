"""The example algorithm of the manual of release 0.1, as it stood there."""

from dataclasses import dataclass

import torch

from tianshou_ext.host import OffPolicyBase, TrainingStats
from tianshou_ext.nn.mlp import mlp
from tianshou_ext.nn.observations import Observations
from tianshou_ext.nn.optim import adam, descend
from tianshou_ext.policies.base import Learner, configure


@dataclass(kw_only=True)
class GreedyConfig:
    lr: float = 1e-3
    deterministic_eval: bool = True


@dataclass(kw_only=True)
class GreedyStats(TrainingStats):
    loss: float


class GreedyPolicy(Learner, OffPolicyBase):
    """Minimises  Σ softmax(r)·‖μ(s) − a‖²  over a batch."""

    def __init__(self, *, observation_space, action_space, device="cpu", **options):
        super().__init__(
            {}, observation_space=observation_space, action_space=action_space, action_scaling=True
        )
        self.config, self.observations = configure(GreedyConfig, options), Observations(observation_space)
        self.actor = mlp(self.observations.size, [64, 64], action_space.shape[0])
        self.optim = adam(self.to(device).parameters(), self.config.lr)

    def mean_decision(self, obs):
        return self.actor(self.observations(obs)).tanh()

    def choose(self, obs, state, deterministic):
        act = self.mean_decision(obs)
        return act if deterministic else act + 0.3 * torch.randn_like(act), None

    def learn(self, batch, *args, **kwargs):
        errors = (self.mean_decision(batch.obs) - self.tensor(batch.act)).square().sum(-1)
        descend(self.optim, loss := self.tensor(batch.rew).softmax(0) @ errors)
        self.n_updates += 1
        return GreedyStats(loss=loss.item())

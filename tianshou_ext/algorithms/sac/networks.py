"""The actor with a head for each sub-task, and the critics of all tasks. Heads run as one batched product."""

from typing import Any

import torch
from torch import Tensor, nn

from tianshou_ext.algorithms.sac.config import ActorCriticConfig
from tianshou_ext.algorithms.sac.losses import ActorOutput, deterministic_output, stochastic_output
from tianshou_ext.nn.features import Features
from tianshou_ext.nn.frozen import shared_copy
from tianshou_ext.nn.mlp import initialize, mlp


def _mlp(n_in: int, depth: int, n_out: int, config: ActorCriticConfig, members: int | None = None) -> Any:
    network = mlp(n_in, [config.width] * depth, n_out, norm=config.norm, members=members)
    return initialize(network, nn.init.xavier_uniform_) if config.weight_init == "xavier" else network


def _trunk(n_in: int, config: ActorCriticConfig, members: int | None = None) -> nn.Module:
    """One hidden layer."""
    return _mlp(n_in, 1, 1, config, members)[:-1]


class Actor(nn.Module):
    """Flat observations [B, O] to an `ActorOutput` for every task.

    `composition` is how Gaussians are composed, or None for a deterministic actor.
    Without sub-tasks it is one MLP.
    """

    def __init__(
        self,
        features: Features,
        n_actions: int,
        n_subtasks: int,
        head_depth: int,
        composition: str | None,
        config: ActorCriticConfig,
    ) -> None:
        super().__init__()
        self.features, self.n_actions, self.n_subtasks, self.composition = (
            features,
            n_actions,
            n_subtasks,
            composition,
        )
        self.head_size = n_actions * (2 if composition else 1)
        if n_subtasks:
            # The mixer is the ensemble's last member, so all have the outputs of whichever needs more.
            n_out = max(self.head_size, n_subtasks * n_actions)
            heads = _mlp(config.width, head_depth, n_out, config, n_subtasks + 1)
            self.network = nn.Sequential(_trunk(features.size, config), heads)
        else:
            self.network = _mlp(features.size, config.depth, self.head_size, config)

    def forward(self, obs: Tensor, deterministic: bool = False) -> ActorOutput:
        outputs, logits = self.network(self.features(obs)), None
        if self.n_subtasks:
            heads, mixer = outputs.split([self.n_subtasks, 1])
            logits = mixer[0, :, : self.n_subtasks * self.n_actions].unflatten(1, (self.n_subtasks, -1))
            heads, logits = heads[..., : self.head_size], logits.transpose(0, 1)
        else:
            heads = outputs[None]
        if self.composition is None:
            return deterministic_output(heads, logits)
        means, log_stds = heads.chunk(2, -1)
        noise = (torch.zeros if deterministic else torch.randn)(len(obs), self.n_actions, device=obs.device)
        return stochastic_output(means, log_stds, noise, logits, self.composition)


class _Critic(nn.Module):
    """C critics of K tasks: observations [B, O] and actions [K or 1, B, A] to values [C, K, B].

    Several tasks share each critic's first layer. A head sees only its own task's action.
    """

    def __init__(
        self,
        features: Features,
        n_actions: int,
        count: int,
        n_tasks: int,
        depth: int,
        config: ActorCriticConfig,
    ) -> None:
        super().__init__()
        self.features, self.count, self.n_tasks = shared_copy(features), count, n_tasks
        n_in = features.size + n_actions
        self.trunk = _trunk(n_in, config, count) if n_tasks > 1 else None
        self.heads = _mlp(config.width if self.trunk else n_in, depth, 1, config, count * n_tasks)

    def forward(self, obs: Tensor, act: Tensor) -> Tensor:
        x = torch.cat([self.features(obs).expand(act.shape[0], -1, -1), act], -1)
        if self.trunk is not None:
            shared = self.trunk(x.flatten(0, 1)).unflatten(1, x.shape[:2])
            x = shared.expand(-1, self.n_tasks, -1, -1).flatten(0, 1)
        return self.heads(x).view(self.count, self.n_tasks, -1)


class TaskCritics(nn.Module):
    """Values [C, T, B] of each task's own action [T, B, A], or of one action [1, B, A] for all.

    The main task has networks of its own. With no action dimensions, these are V networks.
    """

    def __init__(
        self,
        features: Features,
        n_actions: int,
        count: int,
        n_subtasks: int,
        head_depth: int,
        config: ActorCriticConfig,
    ) -> None:
        super().__init__()
        self.main = _Critic(features, n_actions, count, 1, config.depth, config)
        self.sub = _Critic(features, n_actions, count, n_subtasks, head_depth, config) if n_subtasks else None

    def forward(self, obs: Tensor, act: Tensor | None = None) -> Tensor:
        act = obs[None, :, :0] if act is None else act
        if self.sub is None:
            return self.main(obs, act)
        sub, main = act.split([len(act) - 1, 1]) if len(act) > 1 else (act, act)
        return torch.cat([self.sub(obs, sub), self.main(obs, main)], 1)

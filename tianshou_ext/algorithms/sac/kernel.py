"""SAC and DDPG on the kernels: when they apply, and what they are given."""

from typing import Any

import numpy as np
import torch
from tianshou.data import Batch, ReplayBuffer

from tianshou_ext.algorithms.sac.losses import LOG_STD_RANGE
from tianshou_ext.core.backend import mean_stats
from tianshou_ext.core.policy import require_finite
from tianshou_ext.host.batches import batch_of
from tianshou_ext.kernels import sac
from tianshou_ext.kernels.acting import Network, Observations, normal
from tianshou_ext.kernels.replay import MOST_UPDATES, Replay
from tianshou_ext.kernels.views import Views, needs, zeros


def _need_plain_networks(policy: Any) -> None:
    needs(not policy.n_subtasks, "the kernel has no sub-tasks")
    needs(not policy.custom_networks, "the encoder is your own")


class _Updates:
    """What the two share."""

    names: tuple[str, ...]

    def __init__(self, policy: Any, views: Views, buffer: ReplayBuffer, batch_size: int) -> None:
        config, act_shape = policy.config, (batch_size, policy.n_actions)
        _need_plain_networks(policy)
        needs(not config.compile, "compile is set")
        needs(not policy.penalties, "the kernel has no penalties")
        needs(not config.critics.residual, "the kernel has no critics.residual")
        needs(not policy.normalizes_by_warmup, "the kernel has no normalize_by_warmup")
        self.policy, self.replay = policy, Replay(views, policy.observations, buffer, act_shape)
        huber = config.critics.loss == "huber"
        self.model = sac.ActorCritic(
            actor=views.mlp(policy.actor, batch_size, trained=True),
            actor_adam=views.adam(policy.actor_optim, policy.actor.parameters()),
            critics=views.critics(
                policy.critics, policy.critics_target, act_shape, config.critics.target_range, huber
            ),
            critic_adam=views.adam(policy.critic_optim, policy.critics.parameters()),
            tau=float(config.tau),
            target_interval=config.target_interval,
            act=zeros(*act_shape),
            log_prob=zeros(batch_size),
        )
        self.n_updates, self.reward_scale = views.array(policy.n_updates), views.array(policy.reward_scale)
        self.stats = np.zeros((MOST_UPDATES, len(self.names)))

    def __call__(self, buffer: ReplayBuffer, count: int) -> tuple[int, dict[str, float]]:
        policy, batches = self.policy, self.replay.batches
        count = min(count, MOST_UPDATES) if policy.config.final_gamma is None else 1
        if not self.n_updates[0]:
            policy.fit_normalizers(buffer)
        self.replay.sample(buffer, count)
        batches.rew[:count] *= self.reward_scale
        batches.discount[:count] *= policy.gamma
        self._update(stats := self.stats[:count])
        means = mean_stats(self.names, stats)
        return count, means | {"reward": means["reward"] / float(self.reward_scale[0])}

    def _update(self, stats: np.ndarray) -> None:
        raise NotImplementedError


class SACUpdates(_Updates):
    names = sac.SAC_STATS

    def __init__(self, policy: Any, views: Views, buffer: ReplayBuffer, batch_size: int) -> None:
        config = policy.config
        needs(not config.value_network, "the kernel has no value_network")
        needs(config.action_prior == "uniform", "the kernel has only the uniform action_prior")
        super().__init__(policy, views, buffer, batch_size)
        self.alpha = views.dual(policy.log_alpha, policy.alpha_optim, config.min_alpha, config.max_alpha)
        self.target_entropy = views.array(policy.target_entropy)

    def _update(self, stats: np.ndarray) -> None:
        replay, entropy = self.replay, self.target_entropy[0]
        replay.draw_noise(len(stats))
        sac.update_sac(self.model, self.alpha, entropy, replay.batches, replay.noise, self.n_updates, stats)


class DDPGUpdates(_Updates):
    names = sac.DDPG_STATS

    def __init__(self, policy: Any, views: Views, buffer: ReplayBuffer, batch_size: int) -> None:
        super().__init__(policy, views, buffer, batch_size)
        self.actor_target = views.follower(policy.actor_target, self.model.actor)

    def _update(self, stats: np.ndarray) -> None:
        sac.update_ddpg(self.model, self.actor_target, self.replay.batches, self.n_updates, stats)


class _Acting:
    """`ActorCritic.select_action`"""

    def __init__(self, policy: Any, views: Views) -> None:
        _need_plain_networks(policy)
        self.policy, self.n_updates = policy, views.array(policy.n_updates)
        self.observations, self.actor = Observations(views, policy.observations), Network(views, policy.actor)

    def __call__(self, obs: Any, state: Batch | None, deterministic: bool) -> tuple[np.ndarray, Batch | None]:
        policy, flat = self.policy, self.observations.flatten(obs)
        require_finite(flat)
        if policy.is_within_training_step:
            if not self.n_updates[0] and not deterministic:
                return torch.empty(len(flat), policy.n_actions).uniform_(-1, 1).numpy(), None
            if policy.config.normalize_obs and not policy.normalizes_by_warmup:
                self.observations.update(flat)
        return self._act(self.observations.standardize(flat), state, deterministic)

    def _act(self, obs: np.ndarray, state: Batch | None, deterministic: bool) -> tuple[np.ndarray, Any]:
        raise NotImplementedError


class SACActing(_Acting):
    def _act(self, obs: np.ndarray, state: Batch | None, deterministic: bool) -> tuple[np.ndarray, None]:
        head, size = self.actor(obs), self.policy.n_actions
        if deterministic:
            return np.tanh(head[:, :size]), None
        std = np.exp(head[:, size:].clip(*LOG_STD_RANGE))
        return np.tanh(head[:, :size] + std * normal(len(obs), size)), None


class DDPGActing(_Acting):
    def __init__(self, policy: Any, views: Views) -> None:
        super().__init__(policy, views)
        self.evaluated = Network(views, policy.actor_target) if policy.config.evaluate_target else self.actor

    def _act(self, obs: np.ndarray, state: Batch | None, deterministic: bool) -> tuple[np.ndarray, Any]:
        policy = self.policy
        act = np.tanh((self.actor if policy.is_within_training_step else self.evaluated)(obs))
        if deterministic:
            return act, None
        noise = policy.next_noise(len(obs), state).numpy()
        return (act + noise).clip(-1, 1), batch_of(noise=noise)

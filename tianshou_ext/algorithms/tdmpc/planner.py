"""MPPI in the latent model, for all environments at once. E environments, H steps, N sequences each."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from tianshou_ext.algorithms.tdmpc.config import LatentPlannerConfig
from tianshou_ext.algorithms.tdmpc.losses import Refit, refit, trajectory_value
from tianshou_ext.algorithms.tdmpc.networks import Actor, LatentModel, precision

MAX_STD = 2.0


@dataclass
class Planner:
    model: LatentModel
    actor: Actor
    config: LatentPlannerConfig
    gamma: float
    min_std: Tensor | float
    predict_terminations: bool
    autocasts: bool

    @torch.no_grad()
    def search(self, z: Tensor, mean: Tensor, prior_actions: Tensor | None = None) -> tuple[Refit, Tensor]:
        """The last round's elites and Gaussian, from latents [E, L] and a first `mean` [H, E, A].

        `prior_actions` [E, n, A] replace the first actions of n of the actor's sequences.
        The second result [E, A] is the scale for exploration noise: the search's last standard deviation, or
        if it starts from the actor, the actor's, which does not collapse once the model prefers something.
        """
        config, (horizon, n_envs, n_actions) = self.config, mean.shape
        std = torch.full_like(mean, MAX_STD)
        # The actor's sequences compete in every round, but are rolled out and scored once.
        actor_trajectories, actor_values = (
            mean.new_empty(horizon, n_envs, 0, n_actions),
            mean.new_empty(n_envs, 0),
        )

        def actor_action(t: int, z: Tensor) -> Tensor:
            act = self.actor(z)
            if t == 0 and prior_actions is not None:
                act.view(n_envs, -1, n_actions)[:, : prior_actions.shape[1]] = prior_actions
            return act

        if config.actor_samples:
            actor_trajectories, actor_values = self.imagine(z, config.actor_samples, horizon, actor_action)
        if config.plan_from == "actor":
            mean, std = actor_trajectories.mean(2), actor_trajectories.std(2).clamp(min=self.min_std)
        first_std = std
        for _ in range(config.iterations if config.samples else 1):
            candidates, values = actor_trajectories, actor_values
            if config.samples:
                noise = torch.randn(horizon, n_envs, config.samples, n_actions, device=z.device)
                samples = torch.addcmul(mean[:, :, None], std[:, :, None], noise).clamp_(-1, 1)
                candidates = torch.cat([samples, candidates], 2)
                values = torch.cat([self.score(z, samples), values], 1)
            fit = refit(
                candidates,
                values,
                mean,
                elites=config.elites,
                temperature=config.temperature,
                momentum=config.momentum,
                min_std=self.min_std,
                max_std=MAX_STD,
            )
            mean, std = fit.mean, fit.std
        return fit, (first_std if config.plan_from == "actor" else std)[0]

    def score(self, z: Tensor, actions: Tensor) -> Tensor:
        """The values [E, N] of sequences [H, E, N, A]."""
        rows = actions.flatten(1, 2)
        return self.imagine(z, actions.shape[2], len(actions), lambda t, z: rows[t])[1]

    def imagine(
        self, z: Tensor, count: int, horizon: int, act_at: Callable[[int, Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Roll `count` sequences out from each latent: their actions [H, E, N, A] and values [E, N]."""
        n_envs, z = len(z), z.repeat_interleave(count, 0)
        actions, rewards, terminations = [], [], []
        with precision(self.autocasts, z.device):
            for t in range(horizon):
                actions.append(act_at(t, z))
                inputs = torch.cat([z, actions[-1]], -1)
                rewards.append(self.model.reward(inputs).squeeze(-1))
                z = self.model.dynamics(inputs)
                if self.predict_terminations:
                    terminations.append(self.model.termination(z).squeeze(-1))
            q = self.model.values(z, self.actor(z))
        termination = torch.stack(terminations).sigmoid() if terminations else None
        values = trajectory_value(torch.stack(rewards).float(), q.float(), self.gamma, termination)
        return torch.stack(actions).view(horizon, n_envs, count, -1), values.nan_to_num(0).view(n_envs, count)

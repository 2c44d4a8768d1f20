"""TD-MPC the plain way: one step, one critic and one environment at a time, straight from the formulas.

It starts from a policy's weights, and is the baseline of the speed table.
"""

import copy

import torch
from torch import nn

from tianshou_ext.nn.mlp import EnsembleLinear


def member(ensemble, k):
    layers = []
    for layer in ensemble:
        if isinstance(layer, EnsembleLinear):
            single = nn.Linear(*layer.weight.shape[1:])
            single.load_state_dict({"weight": layer.weight[k].T, "bias": layer.bias[k, 0]})
            layer = single
        layers.append(layer)
    return nn.Sequential(*layers)


class PlainTDMPC(nn.Module):
    def __init__(self, policy):
        super().__init__()
        self.config, self.gamma, self.n_actions = policy.config, policy.gamma, policy.n_actions
        model = copy.deepcopy(policy.model)
        self.encoder, self.dynamics, self.reward = model.encoder, model.dynamics, model.reward
        self.critics = nn.ModuleList(member(model.critics, k) for k in range(2))
        self.actor = copy.deepcopy(policy.actor.net)
        self.encoder_target = copy.deepcopy(policy.encoder_target)
        self.critics_target = nn.ModuleList(member(policy.critics_target, k) for k in range(2))
        self.model = nn.ModuleList([self.encoder, self.dynamics, self.reward, self.critics])
        self.model_optim = torch.optim.Adam(self.model.parameters(), self.config.lr)
        self.actor_optim = torch.optim.Adam(self.actor.parameters(), self.config.lr)

    def pi(self, z):
        mean = torch.tanh(self.actor(z))
        act = mean + torch.clamp(self.config.actor_std * torch.randn_like(mean), -0.3, 0.3)
        return act + (torch.clamp(act, -1 + 1e-6, 1 - 1e-6) - act).detach()

    def q(self, z, act, critics=None):
        return [critic(torch.cat([z, act], -1))[:, 0] for critic in critics or self.critics]

    def update(self, buffer, batch_size):
        """One update from a Tianshou buffer whose episodes never terminate. Returns the two losses."""
        config, (step, rows) = self.config, buffer.sample(batch_size)
        z = self.encoder(torch.as_tensor(step.obs, dtype=torch.float32))
        valid = torch.ones(batch_size)
        latents, valids = [z.detach()], [valid]
        consistency = reward = value = priority = 0
        for t in range(config.unroll_steps):
            if t:
                valid = valid * torch.as_tensor((following := buffer.next(rows)) != rows)
                step, rows = buffer[following], following
            act, rew, obs_next = (
                torch.as_tensor(x, dtype=torch.float32) for x in (step.act, step.rew, step.obs_next)
            )
            with torch.no_grad():
                z_next = self.encoder(obs_next)
                target = rew + self.gamma * torch.min(*self.q(z_next, self.pi(z_next), self.critics_target))
                z_target = self.encoder_target(obs_next)
            q1, q2 = self.q(z, act)
            predicted = self.reward(torch.cat([z, act], -1))[:, 0]
            z = self.dynamics(torch.cat([z, act], -1))
            weight = 0.5**t * valid
            consistency = consistency + weight * ((z - z_target) ** 2).mean(-1)
            reward = reward + weight * (predicted - rew) ** 2
            value = value + weight * ((q1 - target) ** 2 + (q2 - target) ** 2)
            priority = priority + weight * ((q1 - target).abs() + (q2 - target).abs()).detach()
            latents.append(z.detach())
            valids.append(valid)
        model_loss = (
            2 * consistency.clamp(max=1e4) + 0.5 * reward.clamp(max=1e4) + 0.1 * value.clamp(max=1e4)
        ).mean()
        self.model_optim.zero_grad()
        (model_loss / config.unroll_steps).backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 10)
        self.model_optim.step()

        self.critics.requires_grad_(False)
        actor_loss = 0
        for t, (z, valid) in enumerate(zip(latents, valids, strict=True)):
            actor_loss = actor_loss - 0.5**t * (valid * torch.min(*self.q(z, self.pi(z)))).mean()
        self.actor_optim.zero_grad()
        actor_loss.backward()
        nn.utils.clip_grad_norm_(self.actor.parameters(), 10)
        self.actor_optim.step()
        self.critics.requires_grad_(True)

        with torch.no_grad():
            for old, new in ((self.encoder_target, self.encoder), (self.critics_target, self.critics)):
                for target, online in zip(old.parameters(), new.parameters(), strict=True):
                    target.copy_(target + config.tau * (online - target))
        return model_loss.item(), actor_loss.item()

    @torch.no_grad()
    def score(self, z, actions):
        """Latents [N, L] and sequences [H, N, A] to values [N]."""
        total, discount = 0, 1.0
        for act in actions:
            total = total + discount * self.reward(torch.cat([z, act], -1))[:, 0]
            z = self.dynamics(torch.cat([z, act], -1))
            discount *= self.gamma
        return (total + discount * torch.min(*self.q(z, self.pi(z)))).nan_to_num(0)

    @torch.no_grad()
    def plan(self, obs):
        """One observation to the mean plan [H, A] and an action."""
        config, horizon = self.config, self.config.plan_horizon
        start = self.encoder(torch.as_tensor(obs, dtype=torch.float32)[None])
        z, actor_trajectories = start.repeat(config.actor_samples, 1), []
        for _ in range(horizon):
            actor_trajectories.append(self.pi(z))
            z = self.dynamics(torch.cat([z, actor_trajectories[-1]], -1))
        mean, std = torch.zeros(horizon, self.n_actions), 2 * torch.ones(horizon, self.n_actions)
        for _ in range(config.iterations):
            noise = torch.randn(horizon, config.samples, self.n_actions)
            actions = torch.cat(
                [(mean[:, None] + std[:, None] * noise).clamp(-1, 1), torch.stack(actor_trajectories)], 1
            )
            values = self.score(start.repeat(actions.shape[1], 1), actions)
            best, chosen = torch.topk(values, config.elites)
            elites, weights = actions[:, chosen], torch.softmax(config.temperature * best, 0)
            centre = (weights[None, :, None] * elites).sum(1)
            variance = (weights[None, :, None] * (elites - centre[:, None]) ** 2).sum(1)
            std = variance.sqrt().clamp(config.min_std, 2)
            mean = config.momentum * mean + (1 - config.momentum) * centre
        return mean, elites[0, torch.multinomial(weights, 1)[0]]

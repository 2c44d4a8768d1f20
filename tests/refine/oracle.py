"""The refiner, written out plainly. An episode is an `Episode`, with actions in the environment's units."""

import math

import numpy as np
import torch

from tests.bc.oracle import chunk_at, hidden
from tests.oracles import Oracle, tensor

DEFAULTS = {
    "assume_success": False,
    "gamma": 0.99,
    "noise": None,
    "edit_size": 1.0,
    "max_edit": 2.0,
    "n_step": 3,
    "elite": 0.3,
    "width": 128,
    "depth": 2,
    "actor_lr": 3e-4,
    "critic_lr": 1e-3,
    "tau": 0.02,
    "critic_warmup": 1000,
    "actor_interval": 2,
    "average_tau": 0.01,
    "clone_interval": 1875,
    "clone_updates": 300,
    "clone_noise": 0.3,
    "clone_lr": 3e-4,
}
CHUNK, CLONE_WIDTHS = 2, [9, 9]


def steps_of(episodes):
    return [(one, t) for one in episodes for t in range(len(one.act))]


def sample(first, second, size):
    return [pool[i] for pool in (first, second) for i in np.random.randint(len(pool), size=size // 2)]


class Refiner(Oracle):
    def __init__(self, policy, scaling, demonstrations, online, **options):
        super().__init__(policy, DEFAULTS, options)
        self.scaling, self.demonstrations, self.online = scaling, demonstrations, online
        o = self.options
        rewarded = online if o.assume_success else demonstrations + online
        usual = [
            np.quantile(one.rew[: len(one.rew) - one.terminated], 0.1, method="higher")
            for one in rewarded
            if len(one.rew) > one.terminated
        ]
        self.tail = min(0, *usual) / (1 - o.gamma)
        returns = [self.earned(one, t, self.tail) for one, t in steps_of(rewarded)]
        hoped = [self.earned(one, t, min(one.rew[-5:]) / (1 - o.gamma)) for one, t in steps_of(rewarded)]
        self.low, self.best = min(self.tail, *returns), max(*returns, *hoped)
        self.span = 1.1 * (self.best - self.low)
        ranked = sorted(online, key=lambda one: -self.earned(one, 0, self.tail))
        chosen = ranked[: math.ceil(o.elite * len(online))]
        self.elite = [one for one in online if any(one is two for two in chosen)]

    def earned(self, episode, t, after):
        """The discounted return from step t, if the episode is worth `after` once its time is up."""
        total = 0 if episode.terminated else after
        for reward in episode.rew[t:][::-1]:
            total = reward + self.options.gamma * total
        return total

    def cloned(self, features, network="clone.network"):
        return self.scaling.clamp(self.mlp(features, network, CLONE_WIDTHS, hidden).reshape(-1, CHUNK, 3))

    def head(self, network, features, chunk, member=None):
        widths = [self.options.width] * self.options.depth
        return self.mlp(torch.cat([features, chunk.flatten(1)], 1), network, widths, hidden, member)

    def edit(self, features, cloned, editor="editor"):
        return self.options.max_edit * torch.tanh(self.head(editor, features, cloned) / 0.2)

    def edited(self, cloned, edit):
        return self.scaling.clamp(cloned + (self.state["clone.action_variance"].sqrt() * edit)[:, None])

    def q(self, critics, features, chunk):
        """Each critic's, between 0 and 1."""
        return torch.stack([self.head(critics, features, chunk, member)[:, 0].sigmoid() for member in (0, 1)])

    @torch.no_grad()
    def target(self, episode, t):
        o, last = self.options, len(episode.act)
        if o.assume_success and any(episode is one for one in self.demonstrations):
            return self.tail + o.gamma ** (last - 1 - t) * (self.best - self.tail)
        end = min(t + o.n_step * CHUNK, last)
        value = sum(o.gamma**k * reward for k, reward in enumerate(episode.rew[t:end]))
        if end < last or not episode.terminated:
            features = self.scaling.features(episode.obs[end])[None]
            cloned = self.cloned(features)
            q = self.q("target_critics", features, self.edited(cloned, self.edit(features, cloned))).mean()
            value += o.gamma ** (end - t) * (self.low + self.span * q.item())
        return max(value, self.earned(episode, t, self.tail))

    def batch(self, steps):
        features = torch.stack([self.scaling.features(one.obs[t]) for one, t in steps])
        return features, torch.stack([chunk_at(self.scaling, one, t, CHUNK) for one, t in steps])

    def update(self, batch_size):
        o, count = self.options, int(self.state["n_updates"]) + 1
        pays_on_the_way = any(len(set(one.rew[: len(one.rew) - one.terminated])) > 1 for one in self.elite)
        good = self.elite if o.assume_success and pays_on_the_way else self.demonstrations + self.elite
        steps = sample(steps_of(good), steps_of(self.online), batch_size)
        features, chunk = self.batch(steps)
        target = ((tensor([self.target(*step) for step in steps]) - self.low) / self.span).clamp(0, 1)
        q = self.q("critics", features, chunk)
        loss = -(target * q.log() + (1 - target) * (1 - q).log()).mean()
        self.step(loss, "critics", lr=o.critic_lr)
        self.soft_update("target_critics", "critics", o.tau)
        stats = {"critic_loss": loss, "value": self.low + self.span * target.mean()}

        if count > o.critic_warmup and count % o.actor_interval == 0:
            cloned = self.cloned(features).detach()
            edit = self.edit(features, cloned)
            value = self.q("critics", features, self.edited(cloned, edit)).sum()
            (gradient,) = torch.autograd.grad(value, edit, retain_graph=True)
            gradient = o.edit_size * gradient / gradient.square().mean().sqrt()
            self.step((edit.square() / 2 - gradient * edit).mean(), "editor", lr=o.actor_lr)
            self.soft_update("average_editor", "editor", o.average_tau)
            stats["edit_size"] = edit.square().mean().sqrt()

        for _ in range(o.clone_updates if count % o.clone_interval == 0 else 0):
            features, chunk = self.batch(sample(steps_of(self.demonstrations), steps_of(self.elite), 256))
            noisy = features + o.clone_noise * self.scaling.noise * torch.randn_like(features)
            stats["clone_loss"] = (
                (self.mlp(noisy, "clone.network", CLONE_WIDTHS, hidden) - chunk.flatten(1)).square().mean()
            )
            self.step(stats["clone_loss"], "clone.network", lr=o.clone_lr)
        self.state["n_updates"] += 1
        return stats

    def act(self, observations, network, editor, noisy):
        error = self.state["clone.action_variance"].mean().sqrt().item()
        actions, noise = [], self.options.noise or round(np.clip(0.11 / error, 0.5, 1), 2)
        for t, obs in enumerate(observations):
            if t % CHUNK == 0:
                features = self.scaling.features(obs)[None]
                edit = self.edit(features, cloned := self.cloned(features, network), editor)
                chunk = self.edited(cloned, edit + (noise * torch.randn_like(edit) if noisy else 0))
            actions.append(self.scaling.in_env_units(obs, chunk[0, t % CHUNK]))
        return np.array(actions)

"""Behaviour cloning, written out plainly."""

import numpy as np
import torch
from torch.nn import functional as F

from tests.oracles import ACTIONS, Oracle, layer_norm, tensor

DEFAULTS = {
    "chunk_size": 2,
    "position_targets": None,
    "input_noise": 1.0,
    "width": 256,
    "depth": 2,
    "lr": 1.5e-3,
}
HALF_RANGE, MIDDLE = (ACTIONS.high - ACTIONS.low) / 2, (ACTIONS.high + ACTIONS.low) / 2


def hidden(x):
    return F.relu(layer_norm(x))


class Scaling:
    """What is fitted to `episodes`, whose actions are in the environment's units."""

    def __init__(self, episodes, targets, discrete=False):
        obs = np.concatenate([one.obs for one in episodes])
        std, step = obs.std(0), np.concatenate([np.diff(one.obs, axis=0) for one in episodes]).std(0)
        self.mean, self.std = obs.mean(0), np.where(step > 1.2 * std, np.maximum(std, np.median(std)), std)
        gaps = [
            min(
                np.linalg.norm((row - other) / self.std)
                for two in episodes
                if two is not one
                for other in two.obs
            )
            for one in episodes
            for row in one.obs
        ]
        gap = np.median(gaps) / np.linalg.norm(step / self.std)
        self.noise = tensor(step / self.std * min(2 * gap, np.sqrt(gap), 2))
        if discrete:
            return
        obs, act = (
            np.concatenate([one.obs[:-1] for one in episodes]),
            np.concatenate([one.act for one in episodes]),
        )
        if targets is None:
            ratios = [[np.std(a - o) / np.std(a) for o in obs.T] for a in act.T]
            targets = [np.argmin(row) if min(row) < 0.35 else -1 for row in ratios]
        self.targets = np.array(targets or [-1] * 3)
        offsets = act - self.positions(obs)
        self.center, self.scale = offsets.mean(0), np.minimum(3 * offsets.std(0), HALF_RANGE)

    def positions(self, obs):
        return np.where(self.targets >= 0, obs[..., self.targets], 0)

    def features(self, obs):
        return tensor((obs - self.mean) / self.std).clamp(-10, 10)

    def normalize(self, obs, act):
        return tensor((act - self.positions(obs) - self.center) / self.scale)

    def in_env_units(self, obs, normalized):
        act = self.positions(obs) + self.center + self.scale * normalized.detach().numpy()
        return act.clip(ACTIONS.low, ACTIONS.high)

    def clamp(self, chunk):
        low, high = (tensor((bound - self.center) / self.scale) for bound in (ACTIONS.low, ACTIONS.high))
        return torch.where(torch.tensor(self.targets >= 0), chunk, chunk.clamp(low, high))


def chunk_at(scaling, episode, t, size):
    steps = [min(t + k, len(episode.act) - 1) for k in range(size)]
    return scaling.normalize(episode.obs[steps], episode.act[steps])


class BC(Oracle):
    def __init__(self, policy, episodes, discrete, **options):
        super().__init__(policy, DEFAULTS | ({"chunk_size": 1} if discrete else {}), options)
        self.discrete, self.scaling = discrete, Scaling(episodes, self.options.position_targets, discrete)
        self.steps = [(one, t) for one in episodes for t in range(len(one.act))]
        self.variances = []

    def predict(self, features):
        output = self.mlp(features, "network", [self.options.width] * self.options.depth, hidden)
        return output.reshape(len(features), self.options.chunk_size, 3)

    def update(self, rows):
        o, steps = self.options, [self.steps[row] for row in rows]
        features = torch.stack([self.scaling.features(one.obs[t]) for one, t in steps])
        predicted = self.predict(features + o.input_noise * self.scaling.noise * torch.randn_like(features))
        if self.discrete:
            log_probs = [
                predicted[i, k].log_softmax(0)[one.act[min(t + k, len(one.act) - 1)] - 5]
                for i, (one, t) in enumerate(steps)
                for k in range(o.chunk_size)
            ]
            loss = -torch.stack(log_probs).mean()
        else:
            errors = predicted - torch.stack([chunk_at(self.scaling, *step, o.chunk_size) for step in steps])
            self.variances.append(errors.square().mean((0, 1)).detach())
            self.state["action_variance"] = torch.stack(self.variances).mean(0)
            loss = errors.square().mean()
        self.step(loss, "network", lr=o.lr)
        self.state["n_updates"] += 1
        return {"loss": loss}

    def act(self, observations, deterministic):
        """The actions at the observations of one episode."""
        actions = []
        for t, obs in enumerate(observations):
            if t % self.options.chunk_size == 0:
                chunk = self.predict(self.scaling.features(obs)[None])[0]
                if not deterministic:
                    chunk = chunk + self.state["action_variance"].sqrt() * torch.randn_like(chunk)
            planned = chunk[t % self.options.chunk_size]
            actions.append(
                5 + int(planned.argmax()) if self.discrete else self.scaling.in_env_units(obs, planned)
            )
        return np.array(actions)

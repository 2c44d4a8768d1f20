"""Behaviour cloning, written out plainly."""

import math

import numpy as np
import torch
from torch.nn import functional as F

from tests.oracles import ACTIONS, Oracle, layer_norm, tensor

# Those of data that is too short to show anything.
DEFAULTS = {
    "head": "flow",
    "temperature": 1.0,
    "chunk_size": None,
    "position_targets": None,
    "input_noise": 1.0,
    "width": 256,
    "depth": 2,
    "lr": 2.5e-3,
}
HORIZON = {"flow": 8, "regression": 4}
HALF_RANGE, MIDDLE = (ACTIONS.high - ACTIONS.low) / 2, (ACTIONS.high + ACTIONS.low) / 2


def hidden(x):
    return F.relu(layer_norm(x))


class ObservationScaling:
    """What is fitted to each episode's `observations`. The noise is measured on the `rows` of each."""

    def __init__(self, observations, rows=slice(None)):
        obs = np.concatenate(observations)
        std, step = obs.std(0), np.concatenate([np.diff(one, axis=0) for one in observations]).std(0)
        self.mean, self.std = obs.mean(0), np.where(step > 1.2 * std, np.maximum(std, np.median(std)), std)
        scaled = [one[rows] / self.std for one in observations]
        gaps = [
            min(np.linalg.norm(row - other) for two in scaled if two is not one for other in two)
            for one in scaled
            for row in one
        ]
        step = np.concatenate([np.diff(one, axis=0) for one in scaled]).std(0)
        gap = np.median(gaps) / np.linalg.norm(step)
        self.noise = tensor(step * min(2 * gap, np.sqrt(gap), 2))


class Scaling(ObservationScaling):
    """What is fitted to `episodes`, whose actions are in the environment's units, or are 5, 6 or 7."""

    def __init__(self, episodes, targets, discrete=False):
        super().__init__([one.obs for one in episodes], rows=slice(-1))
        self.discrete = discrete
        obs, act = (
            np.concatenate([one.obs[:-1] for one in episodes]),
            np.concatenate([one.act for one in episodes]),
        )
        if not discrete:
            if targets is None:
                ratios = [[np.std(a - o) / np.std(a) for o in obs.T] for a in act.T]
                targets = [np.argmin(row) if min(row) < 0.35 else -1 for row in ratios]
            self.targets = np.array(targets or [-1] * 3)
            offsets = act - self.positions(obs)
            self.center, self.scale = offsets.mean(0), np.minimum(3 * offsets.std(0), HALF_RANGE)
        self.flow_scale = self.normalize(obs, act).square().mean().sqrt()

    def positions(self, obs):
        return np.where(self.targets >= 0, obs[..., self.targets], 0)

    def features(self, obs):
        return tensor((obs - self.mean) / self.std).clamp(-10, 10)

    def normalize(self, obs, act):
        if self.discrete:
            return tensor(np.eye(3)[act - 5])
        return tensor((act - self.positions(obs) - self.center) / self.scale)

    def in_env_units(self, obs, normalized):
        if self.discrete:
            return 5 + int(normalized.argmax())
        act = self.positions(obs) + self.center + self.scale * normalized.detach().numpy()
        return act.clip(ACTIONS.low, ACTIONS.high)

    def clamp(self, chunk):
        low, high = (tensor((bound - self.center) / self.scale) for bound in (ACTIONS.low, ACTIONS.high))
        return torch.where(torch.tensor(self.targets >= 0), chunk, chunk.clamp(low, high))


def chunk_at(scaling, episode, t, horizon):
    steps = [min(t + k, len(episode.act) - 1) for k in range(horizon)]
    return scaling.normalize(episode.obs[steps], episode.act[steps])


class Heads(Oracle):
    """The regression and the flow under the name `heads`, with hidden layers of `widths`."""

    dropout = 0

    def regress(self, heads, widths, features, dropout=0):
        def thinned(x):
            return torch.where(torch.rand_like(x) < dropout, 0, hidden(x) / (1 - dropout))

        outputs = self.mlp(features, f"{heads}.network", widths, thinned if dropout else hidden)
        return outputs.reshape(len(features), -1, 3)

    def velocity(self, heads, widths, features, x, t):
        def normed(h, name):
            return layer_norm(h) * self.state[f"{name}.weight"] + self.state[f"{name}.bias"]

        flow, time = f"{heads}.flow", [2 * t - 1, torch.sin(math.pi * t), torch.sin(2 * math.pi * t)]
        h = self.linear(torch.cat([features, x.flatten(1), *time], 1), f"{flow}.input")
        for block in (f"{flow}.blocks.{i}" for i in range(len(widths))):
            h = h + self.linear(F.silu(self.linear(normed(h, f"{block}.0"), f"{block}.1")), f"{block}.3")
        return self.linear(normed(h, f"{flow}.output.0"), f"{flow}.output.1").reshape(x.shape)

    def flow_loss(self, heads, widths, features, chunks, z, t):
        a = chunks / self.scaling.flow_scale
        x = (1 - t[:, None]) * z + t[:, None] * a
        return (self.velocity(heads, widths, features, x, t) - (a - z)).square().mean()

    def integrate(self, heads, widths, features, x):
        for t in (0, 0.2, 0.4, 0.6, 0.8):
            x = x + 0.2 * self.velocity(heads, widths, features, x, torch.full((len(x), 1), t))
        return self.scaling.flow_scale * x


class BC(Heads):
    def __init__(self, policy, episodes, discrete, **options):
        super().__init__(policy, DEFAULTS, options)
        self.discrete, self.scaling = discrete, Scaling(episodes, self.options.position_targets, discrete)
        self.steps = [(one, t) for one in episodes for t in range(len(one.act))]
        self.variances, self.heads = [], ("heads", [self.options.width] * self.options.depth)

    def update(self, rows):
        o, steps = self.options, [self.steps[row] for row in rows]
        features = torch.stack([self.scaling.features(one.obs[t]) for one, t in steps])
        features = features + o.input_noise * self.scaling.noise * torch.randn_like(features)
        chunks = torch.stack([chunk_at(self.scaling, *step, HORIZON[o.head]) for step in steps])
        predicted = self.regress(*self.heads, features, self.dropout)
        errors = -chunks * predicted.log_softmax(2) if self.discrete else (predicted - chunks).square()
        self.variances.append(errors.mean((0, 1)).detach())
        self.state["heads.action_variance"] = torch.stack(self.variances).mean(0)
        losses = {"loss": errors.mean()}
        if o.head == "flow":
            z, t = torch.randn_like(chunks), torch.rand(len(chunks), 1)
            losses["flow_loss"] = self.flow_loss(*self.heads, features, chunks, z, t)
        self.step(sum(losses.values()), "heads", lr=o.lr, betas=(0.9, 0.99))
        self.state["n_updates"] += 1
        return losses

    def act(self, observations, deterministic):
        """The actions at the observations of one episode."""
        o, actions = self.options, []
        played = o.chunk_size or (4 if o.head == "flow" else 2)
        for t, obs in enumerate(observations):
            if t % played == 0:
                features = self.scaling.features(obs)[None]
                z = o.temperature * (torch.zeros if deterministic else torch.randn)(1, HORIZON[o.head], 3)
                if o.head == "flow":
                    (chunk,) = self.integrate(*self.heads, features, z)
                else:
                    (chunk,) = (
                        self.regress(*self.heads, features) + self.state["heads.action_variance"].sqrt() * z
                    )
            actions.append(self.scaling.in_env_units(obs, chunk[t % played]))
        return np.array(actions)

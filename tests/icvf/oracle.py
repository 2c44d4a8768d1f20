"""ICVF from its formulas, one member at a time, and the exact law of its sampler."""

import math

import numpy as np
import torch
from torch.nn import functional as F

from tests.oracles import Oracle, layer_norm, tensor

DEFAULTS = {
    "normalize_obs": True,
    "encoder": None,
    "network_type": "multilinear",
    "width": 64,
    "depth": 2,
    "activation": "relu",
    "norm": "layer",
    "members": 2,
    "stride": None,
    "p_current": 0.1,
    "p_future": 0.4,
    "p_random": 0.5,
    "p_same_goal": 0.8,
    "final_observations": True,
    "goal_reward": 1.0,
    "reward_shift": -1.0,
    "terminal": True,
    "gamma": 0.98,
    "expectile": 0.95,
    "no_intent": False,
    "clip_values": True,
    "tau": 0.05,
    "target_interval": 1,
    "lr": 3e-3,
    "adam_eps": 1e-8,
}


class ICVF(Oracle):
    def __init__(self, policy, episodes, **options):
        """`episodes` are arrays of observations, no two of which are equal."""
        super().__init__(policy, DEFAULTS, options)
        self.rows, self.lengths = np.concatenate(episodes), [len(episode) for episode in episodes]
        self.stride = self.options.stride or round(np.median(self.lengths) / 6)
        if self.options.normalize_obs:
            self.observe(tensor(self.rows))

    # Sampling

    def final_row(self, row):
        return next(end - 1 for end in np.cumsum(self.lengths) if row < end)

    def next_row(self, row):
        return min(row + self.stride, self.final_row(row))

    def last_state(self, row):
        return self.final_row(row) if self.options.final_observations else self.final_row(row) - 1

    def goal_probabilities(self, row, uniform):
        o, last, later = self.options, self.last_state(row), np.zeros(len(self.rows))
        ahead = math.ceil((last - row) / self.stride)
        for k in range(ahead + 1):  # a uniform number from 0 to `ahead`, rounded
            later[min(row + k * self.stride, last)] += 0.5 if k in (0, ahead) else 1
        later /= later.sum()
        return o.p_current * np.eye(len(later))[row] + o.p_future * later + o.p_random * uniform

    def probabilities(self):
        """Of each sample, by the rows of its [state, outcome, intent]."""
        o, count = self.options, len(self.rows)
        is_state = np.array([row <= self.last_state(row) for row in range(count)])
        uniform, joint = is_state / is_state.sum(), np.zeros((count, count, count))
        for row in np.flatnonzero(is_state):
            goal = self.goal_probabilities(row, uniform)
            joint[row] = uniform[row] * (
                o.p_same_goal * np.diag(goal) + (1 - o.p_same_goal) * np.outer(goal, goal)
            )
        return joint

    # Networks

    def body(self, x, network, member):
        o = self.options
        for layer, width in zip(self.layers(network), np.broadcast_to(o.width, o.depth), strict=True):
            x = self.linear(x, layer, member)
            x = x.relu() if o.activation == "relu" else F.gelu(x, approximate="tanh")
            x = layer_norm(x, eps=1e-6) if o.norm == "layer" else x
            assert x.shape[-1] == width
        return x

    def encode(self, x, side="online"):
        return x if self.options.encoder is None else self.linear(x, f"{side}.encode.encoder")

    def member_value(self, s, g, z, network, k):
        if self.options.network_type == "monolithic":
            return self.linear(
                self.body(torch.cat([s, g, z], -1), f"{network}.net.0", k), f"{network}.net.1", k
            )[:, 0]
        t = self.body(self.body(z, f"{network}.psi", k), f"{network}.transform", k)
        left = self.linear(t * self.body(s, f"{network}.phi", k), f"{network}.a", k)
        right = self.linear(t * self.body(g, f"{network}.psi", k), f"{network}.b", k)
        return (left * right).sum(-1)

    def values(self, state, outcome, intent, side="online"):
        """V(s, g, z) of each member, [K, B]."""
        s, g, z = (self.normalize(tensor(obs)) for obs in (state, outcome, intent))
        s, g, z = (self.encode(x, side) for x in (s, g, torch.ones_like(z) if self.options.no_intent else z))
        return torch.stack(
            [self.member_value(s, g, z, f"{side}.value", k) for k in range(self.options.members)]
        )

    def features(self, obs):
        s = self.encode(self.normalize(tensor(obs)))
        return [self.body(s, "online.value.phi", k) for k in range(self.options.members)]

    # Learning

    @property
    def value_range(self):
        """The values of never reaching the goal, and of being there."""
        o, at_goal = self.options, self.options.goal_reward + self.options.reward_shift
        return o.reward_shift / (1 - o.gamma), at_goal if o.terminal else at_goal / (1 - o.gamma)

    def target_values(self, *arguments):
        values = self.values(*arguments, "target").detach()
        return values.clamp(*sorted(self.value_range)) if self.options.clip_values else values

    def reward_and_mask(self, obs, goal):
        o, hit = self.options, tensor((obs == goal).all(-1))
        return o.goal_reward * hit + o.reward_shift, 1 - hit if o.terminal else torch.ones_like(hit)

    def update(self, batch):
        o, s, s_next, g, z = self.options, batch.obs, batch.obs_next, batch.outcome, batch.intent
        (rew, mask), (intent_rew, intent_mask) = self.reward_and_mask(s, g), self.reward_and_mask(s, z)
        target = rew + o.gamma * mask * self.target_values(s_next, g, z)
        if o.no_intent:
            advantage = torch.zeros(len(s))
        else:
            after, before = self.target_values(s_next, z, z), self.target_values(s, z, z).mean(0)
            advantage = intent_rew + o.gamma * intent_mask * after.amin(0) - before
        weight, value = torch.where(advantage >= 0, o.expectile, 1 - o.expectile), self.values(s, g, z)
        loss = sum((weight * (y - v) ** 2).mean() for y, v in zip(target, value, strict=True))

        self.state["n_updates"] += 1
        if self.state["n_updates"] % o.target_interval == 0:
            self.soft_update("target", "online", o.tau)
        self.step(loss, "online.", lr=o.lr, eps=o.adam_eps)
        return {
            "loss": loss,
            "value": value[0].mean(),
            "target_max": target[0].max(),
            "advantage": advantage.mean(),
            "accepted": (advantage >= 0).float().mean(),
            "reward": rew.mean(),
            "mask": mask.mean(),
        }

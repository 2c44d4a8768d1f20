"""PPO and the networks of its three policies, from their formulas."""

from itertools import product

import numpy as np
import torch
from torch.nn import functional as F

from tests.oracles import Oracle, log_density, tensor

SHARED = {
    "detector": None,
    "gamma": 0.95,
    "gae_lambda": 0.8,
    "eps_clip": 0.2,
    "dual_clip": None,
    "value_clip": False,
    "return_scaling": True,
    "recompute_advantage": False,
    "vf_coef": 0.5,
    "ent_coef": 0.01,
    "lr": 1.5e-3,
    "miss_rate": 0.0,
    "deterministic_eval": False,
}
PPO_DEFAULTS = SHARED | {"trunk": "tile", "tile": 8, "width": 256}
OCARL_DEFAULTS = SHARED | {
    "trunk": "tile",
    "tile": 8,
    "width": 32,
    "heads": 4,
    "one_hot_positions": True,
    "show_categories": True,
    "category_weight": 0.01,
    "routing": True,
}
SMORL_DEFAULTS = SHARED | {"queries": None, "masked": True, "heads": 3, "head_size": 16, "width": 64}


def attend(query, key, value, heads, log_weights=0):
    """Queries [..., L, D] over keys and values [..., N, D], one head at a time."""
    found = []
    for q, k, v in zip(*(x.chunk(heads, -1) for x in (query, key, value)), strict=True):
        found.append((q @ k.mT / q.shape[-1] ** 0.5 + log_weights).softmax(-1) @ v)
    return torch.cat(found, -1)


class PPO(Oracle):
    """Observations are arrays [B, ...], or a `Batch` of them. `objects` are a detector's, by field."""

    defaults = PPO_DEFAULTS
    learning = False

    def __init__(self, policy, **options):
        super().__init__(policy, self.defaults, options)
        self.continuous = "distribution.log_std" in self.state

    # Networks

    def trunk(self, images):
        """Pixels [B, H, W, C] to a map [B, rows, columns, 32]."""
        return self.impala(tensor(images)) if self.options.trunk == "impala" else self.tiles(tensor(images))

    def impala(self, images):
        x, layers = images.movedim(-1, 1) / 255, iter(self.layers("encoder.trunk"))
        for _stage in range(3):
            x = F.max_pool2d(self.convolve(x, next(layers), padding=1), 3, stride=2, padding=1)
            for _block in range(2):
                inner = self.convolve(x.relu(), next(layers), padding=1)
                x = x + self.convolve(inner.relu(), next(layers), padding=1)
        return x.relu().movedim(1, -1)

    def tiles(self, images):
        tile = self.options.tile
        for axis in (1, 2):  # the last row and column are repeated, to fill whole tiles
            side = images.shape[axis]
            images = images.index_select(axis, torch.arange(-(-side // tile) * tile).clamp(max=side - 1))
        cells = torch.stack([torch.stack(row.split(tile, 2), 1) for row in images.split(tile, 1)], 1).flatten(
            3
        )
        if self.learning and not self.state["encoder.trunk.knows_floor"]:
            self.state["encoder.trunk.floor"] = cells.flatten(0, 2).median(0).values.requires_grad_()
            self.state["encoder.trunk.knows_floor"] = torch.tensor(True)
        x = self.linear((cells - self.state["encoder.trunk.floor"].detach()) / 255, "encoder.trunk.embedding")
        return (
            self.convolve(x.relu().movedim(-1, 1), "encoder.trunk.neighbours", padding=1)
            .relu()
            .movedim(1, -1)
        )

    def network(self, obs, objects):
        """The value and the policy's outputs [B, 1 + A], and the encoder's own loss."""
        x = (
            self.normalize(tensor(obs), "encoder.standardizer")
            if obs.ndim == 2
            else self.trunk(obs).flatten(1)
        )
        return self.mlp(self.linear(x, "encoder.output").relu(), "head", [self.options.width] * 2), 0.0

    def log_prob_and_entropy(self, outputs, act):
        if self.continuous:
            std = self.state["distribution.log_std"].exp()
            return log_density(act, outputs, std).sum(-1), (2 * np.pi * np.e * std**2).log().sum() / 2
        log_probs = outputs.log_softmax(-1)
        return log_probs[range(len(act)), act], -(log_probs.exp() * log_probs).sum(-1).mean()

    # Acting

    def detect(self, obs):
        if self.options.detector is None:
            return {}
        objects = self.options.detector(tensor(obs).movedim(-1, 1))._asdict()
        if self.options.miss_rate:
            missed = torch.rand(objects["presence"].shape) < self.options.miss_rate
            objects["presence"] = objects["presence"].masked_fill(missed, 0)
        return objects

    @property
    def return_scale(self):
        return (
            (self.state["return_moments.variance"][0] + 1e-8).sqrt()
            if self.state["return_moments.count"]
            else 1.0
        )

    @torch.no_grad()
    def values(self, obs, objects):
        return self.return_scale * self.network(obs, objects)[0][:, 0]

    @torch.no_grad()
    def act(self, obs, deterministic=False):
        """The actions, and the objects that they were chosen from."""
        objects = self.detect(obs)
        outputs = self.network(obs, objects)[0][:, 1:]
        if deterministic:
            return outputs if self.continuous else outputs.argmax(-1), objects
        if self.continuous:
            return outputs + self.state["distribution.log_std"].exp() * torch.randn(outputs.shape), objects
        return torch.multinomial(outputs.softmax(-1), 1)[:, 0], objects

    # Learning

    def advantages(self, rollout, value):
        o, ends = self.options, rollout.terminated | rollout.truncated | rollout.last
        cut = ends & ~rollout.terminated
        after_cut = list(self.values(rollout.obs_next[cut], self.detect(rollout.obs_next[cut])))
        advantage = torch.zeros(len(value))
        for t in reversed(range(len(value))):
            value_next = 0 if rollout.terminated[t] else after_cut.pop() if ends[t] else value[t + 1]
            later = 0 if ends[t] else advantage[t + 1]
            advantage[t] = (
                float(rollout.rew[t]) + o.gamma * value_next - value[t] + o.gamma * o.gae_lambda * later
            )
        return advantage

    def update(self, rollout, act, objects, batch_size, repeat):
        """`rollout` holds each environment's steps in turn, and marks the `last` of each."""
        o, reports = self.options, []
        with torch.no_grad():
            logp_old = self.log_prob_and_entropy(self.network(rollout.obs, objects)[0][:, 1:], act)[0]
        for epoch in range(repeat):
            if epoch == 0 or o.recompute_advantage:
                value = self.values(rollout.obs, objects)
                advantage = self.advantages(rollout, value)
                returns = advantage + value
            order, count = np.random.permutation(len(act)), len(act) // batch_size
            for index in range(count):
                rows = order[index * batch_size : (index + 1) * batch_size if index < count - 1 else None]
                inputs = rollout.obs[rows], {name: field[rows] for name, field in objects.items()}
                in_critic_units = value[rows] / self.return_scale, returns[rows] / self.return_scale
                reports.append(
                    self.minibatch(inputs, act[rows], logp_old[rows], advantage[rows], *in_critic_units)
                )
        if o.return_scaling:
            self.observe(returns[:, None], "return_moments")
        if isinstance(rollout.obs, np.ndarray) and rollout.obs.ndim == 2:
            for name in ("encoder", "perception.observations"):  # one normaliser, under both names
                self.observe(tensor(rollout.obs), f"{name}.standardizer")
        return {name: sum(report[name] for report in reports) / len(reports) for name in reports[0]}

    def minibatch(self, inputs, act, logp_old, advantage, value_old, returns):
        o, self.learning = self.options, True
        (outputs, aux_loss), self.learning = self.network(*inputs), False
        value, (logp, entropy) = outputs[:, 0], self.log_prob_and_entropy(outputs[:, 1:], act)
        ratio = (logp - logp_old).exp()
        advantage = (advantage - advantage.mean()) / (advantage.std(correction=1) + 1e-8)
        gain = torch.minimum(ratio * advantage, ratio.clamp(1 - o.eps_clip, 1 + o.eps_clip) * advantage)
        if o.dual_clip:
            gain = torch.where(advantage < 0, torch.maximum(gain, o.dual_clip * advantage), gain)
        error = (returns - value) ** 2
        if o.value_clip:
            clipped = value_old + (value - value_old).clamp(-o.eps_clip, o.eps_clip)
            error = torch.maximum(error, (returns - clipped) ** 2)
        loss = -gain.mean() + o.vf_coef * error.mean() - o.ent_coef * entropy + aux_loss
        self.step(loss, ("encoder.", "head.", "distribution."), max_norm=0.5, lr=o.lr)
        self.state["n_updates"] += 1
        return {
            "clip_loss": -gain.mean(),
            "value_loss": error.mean(),
            "aux_loss": aux_loss,
            "entropy": entropy,
            "approx_kl": (ratio - 1 - ratio.log()).mean(),
            "clip_fraction": ((ratio - 1).abs() > o.eps_clip).float().mean(),
        }


class OCARL(PPO):
    defaults = OCARL_DEFAULTS

    def update(self, rollout, act, objects, **sizes):
        for presence, label in zip(objects.get("presence", []), objects.get("label", []), strict=True):
            for pair in product({*label[presence >= 0.8].tolist(), -1}, repeat=2):
                self.state["familiar.together"][pair] += 1
        return super().update(rollout, act, objects, **sizes)

    def category_map(self, objects, frames, rows, columns):
        """[B, cells, categories + 1], with the background last."""
        if not objects:
            return torch.ones(frames, rows * columns, 1)
        shares = np.zeros((frames, rows, columns, self.options.detector.n_categories + 1))
        shares[..., -1] = 1
        presence, centre, label = (objects[name].numpy() for name in ("presence", "centre", "label"))
        for frame, slot in np.argwhere(presence >= 0.8):
            x, y = (centre[frame, slot] + 1) / 2
            cell = shares[frame, min(int(y * rows), rows - 1), min(int(x * columns), columns - 1)]
            cell[label[frame, slot]] += 1
            cell[-1] = max(cell[-1] - presence[frame, slot], 0)
        return tensor(shares / shares.sum(-1, keepdims=True)).flatten(1, 2)

    def network(self, obs, objects):
        o, grid = self.options, self.trunk(obs)
        (frames, rows, columns, _), z = grid.shape, grid.flatten(1, 2)
        categories, aux_loss = self.category_map(objects, frames, rows, columns), 0.0
        if o.category_weight:
            log_probs = self.mlp(z, "encoder.predictor", [32]).log_softmax(-1)
            aux_loss = o.category_weight * -(categories * log_probs).sum((1, 2)).mean()

        places = []
        for i, j in product(range(rows), range(columns)):
            one_hot = [*np.eye(rows)[i], *np.eye(columns)[j]] if o.one_hot_positions else []
            places.append([(2 * j + 1) / columns, (2 * i + 1) / rows, *one_hot])
        cells = torch.cat([z, tensor([places] * frames)], -1)
        u = self.linear(
            torch.cat([categories, cells], -1) if o.show_categories else cells, "head.0.embedding"
        )
        projected = (
            u @ self.state["head.0.attention.in_proj_weight"].T + self.state["head.0.attention.in_proj_bias"]
        )
        h = torch.cat(
            [u, self.linear(attend(*projected.chunk(3, -1), o.heads), "head.0.attention.out_proj")], -1
        )
        shares = categories.split(1, -1) if o.routing else [1]
        mixed = sum(
            share * self.mlp(h, f"head.0.experts.{s}", [2 * o.width]) for s, share in enumerate(shares)
        )
        return self.mlp(mixed.amax(1), "head.1", []), aux_loss


class SMORL(PPO):
    defaults = SMORL_DEFAULTS

    def network(self, obs, objects):
        features = self.by_queries(objects) if objects else torch.stack([self.by_goal(one) for one in obs])
        return self.mlp(features, "head", [self.options.width]), 0.0

    def by_queries(self, objects):
        tokens, presence = torch.cat([objects["centre"], objects["code"]], -1), objects["presence"][:, None]
        queries = self.state["encoder.network.queries"]
        assert len(queries) == (self.options.queries or 4)
        query, key, value = (
            self.mlp(x, f"encoder.network.to_{role}", [32])
            for role, x in (("query", queries), ("key", tokens), ("value", tokens))
        )
        weights = (query @ key.mT / key.shape[-1] ** 0.5).softmax(-1) * presence
        if self.options.masked:  # the weights sum to the largest presence, so no objects give 0
            weights = (
                presence.amax(-1, keepdim=True) * weights / weights.sum(-1, keepdim=True).clamp(min=1e-9)
            )
        else:
            weights = weights / (weights.sum(-1, keepdim=True) + 1e-4)
        return self.linear(weights @ value, "encoder.network.output").flatten(1)

    def by_goal(self, obs):
        """The features of one observation, from its real objects alone."""
        o, objects = self.options, tensor(obs.objects)[: int(obs["count"][0])]
        goal = F.pad(tensor(obs.goal), (0, objects.shape[1] - len(obs.goal)))
        objects, goal = self.linear(objects, "encoder.embedding"), self.linear(goal, "encoder.embedding")
        assert len(goal) == o.heads * o.head_size

        def attention(queries, network, heads):
            roles = (("query", queries), ("key", objects), ("value", objects))
            found = attend(*(self.linear(x, f"{network}.to_{role}") for role, x in roles), heads)
            return self.linear(found, f"{network}.output").flatten() * (len(objects) > 0)

        free = [attention(self.state["encoder.queries"], "encoder.by_query", 1)] if o.queries else []
        return torch.cat([attention(goal[None], "encoder.by_goal", o.heads), *free, goal])

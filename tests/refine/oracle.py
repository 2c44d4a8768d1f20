"""The refiner, written out plainly. An episode is an `Episode`, with actions in the environment's units."""

import math

import numpy as np
import torch
from scipy.special import expit, logit

from tests.bc.oracle import HORIZON, Heads, chunk_at, hidden
from tests.oracles import tensor

DEFAULTS = {
    "assume_success": False,
    "gamma": 0.99,
    "samples": 12,
    "edit_size": 0.8,
    "max_edit": 3.0,
    "noise": 0.0,
    "n_step": 4,
    "width": 128,
    "depth": 2,
    "actor_lr": 3e-4,
    "critic_lr": 1e-3,
    "tau": 0.02,
    "critic_warmup": 1000,
}
CLONE_WIDTHS, EXPECTILE = [9, 9], 0.75


def steps_of(episodes):
    return [(one, t) for one in episodes for t in range(len(one.act))]


class Refiner(Heads):
    """`steps` are those of the demonstrations, and then of the online episodes."""

    clone_is_strong = is_hand = False

    def __init__(self, policy, scaling, demonstrations, online, **options):
        super().__init__(policy, DEFAULTS, options)
        self.scaling, self.demonstrations, self.online = scaling, demonstrations, online
        self.head, self.temperature, self.played = policy.clone.sampling
        self.steps, o = steps_of(demonstrations + online), self.options
        rewarded = online if o.assume_success else demonstrations + online
        self.tail = min(map(self.own_tail, rewarded))
        returns = [self.earned(one, t, self.own_tail(one)) for one, t in steps_of(rewarded)]
        hoped = [self.earned(one, t, min(one.rew[-5:]) / (1 - o.gamma)) for one, t in steps_of(rewarded)]
        self.low, self.best = min(self.tail, *returns), max(*returns, *hoped)
        self.span = 1.1 * (self.best - self.low)

    @torch.no_grad()
    def best_episodes(self):
        """Those to clone back."""

        def shortfall(episode):
            v = self.network("value", self.scaling.features(episode.obs[0])[None], 0).sigmoid().item()
            return self.low + self.span * v - self.earned(episode, 0, self.own_tail(episode))

        return sorted(self.earning(), key=shortfall)[: math.ceil(0.3 * len(self.online))]

    def earning(self):
        return [one for one in self.online if self.earned(one, 0, self.own_tail(one)) > self.low + 1e-4]

    def own_tail(self, episode):
        before_the_end = episode.rew[: len(episode.rew) - episode.terminated]
        usual = np.quantile(before_the_end, 0.1, method="higher") if len(before_the_end) else 0
        return min(usual, 0) / (1 - self.options.gamma)

    def earned(self, episode, t, after):
        """The discounted return from step t, if the episode is worth `after` once its time is up."""
        total = 0 if episode.terminated else after
        for reward in episode.rew[t:][::-1]:
            total = reward + self.options.gamma * total
        return total

    def network(self, name, inputs, member=None):
        return self.mlp(inputs, name, [self.options.width] * self.options.depth, hidden, member)

    def q(self, critics, features, chunks, member):
        """A logit."""
        return self.network(critics, torch.cat([features, chunks[:, : self.played].flatten(1)], 1), member)[
            :, 0
        ]

    def edit(self, editor, features, chunks):
        inputs = torch.cat([features, chunks[:, : self.played].flatten(1)], 1)
        return self.options.max_edit * torch.tanh(self.network(editor, inputs) / 0.2)

    def edited(self, heads, chunks, edit):
        return self.scaling.clamp(chunks + (self.state[f"{heads}.action_variance"].sqrt() * edit)[:, None])

    @torch.no_grad()
    def target(self, episode, t):
        o, last = self.options, len(episode.act)
        if o.assume_success and any(episode is one for one in self.demonstrations):
            return self.tail + o.gamma ** (last - 1 - t) * (self.best - self.tail)
        end = min(t + o.n_step * self.played, last)
        value = sum(o.gamma**k * reward for k, reward in enumerate(episode.rew[t:end]))
        if end < last or not episode.terminated:
            v = self.network("value", self.scaling.features(episode.obs[end])[None], 0).sigmoid().item()
            value += o.gamma ** (end - t) * (self.low + self.span * v)
        return max(value, self.earned(episode, t, self.tail))

    def batch(self, rows):
        steps = [self.steps[row] for row in rows]
        features = torch.stack([self.scaling.features(one.obs[t]) for one, t in steps])
        return features, torch.stack([chunk_at(self.scaling, one, t, HORIZON[self.head]) for one, t in steps])

    def blurred(self, features, share):
        return features + share * self.scaling.noise * torch.randn_like(features)

    def update_critics(self, rows, noise, expectile=EXPECTILE):
        o, (features, chunks) = self.options, self.batch(rows)
        returns = tensor([self.target(*self.steps[row]) for row in rows])
        target = ((returns - self.low) / self.span).clamp(0, 1)
        blurred = self.blurred(features, noise)
        q = torch.stack([self.q("critics", blurred, chunks, member).sigmoid() for member in range(4)])
        v, mean_q = self.network("value", blurred, 0)[:, 0].sigmoid(), q.mean(0).detach()
        loss = -(target * q.log() + (1 - target) * (1 - q).log()).mean()
        weight = 2 * torch.where(mean_q > v, expectile, 1 - expectile)
        value_loss = -(weight * (mean_q * v.log() + (1 - mean_q) * (1 - v).log())).mean()
        self.step(loss + value_loss, ("critics", "value"), lr=o.critic_lr)
        self.soft_update("learner.critics", "critics", o.tau)
        return {"critic_loss": loss, "value": self.low + self.span * target.mean()}

    def update_editor(self, rows):
        o, (features, chunks) = self.options, self.batch(rows)
        edit = self.edit("editor", features, chunks)
        edited = self.edited("clone.heads", chunks, edit)
        value = sum(self.q("critics", features, edited, member).sigmoid().sum() for member in range(4))
        (gradient,) = torch.autograd.grad(value, edit, retain_graph=True)
        direction = o.edit_size * gradient / gradient.square().mean().sqrt()
        self.step((edit.square() / 2 - direction * edit).mean(), "editor", lr=o.actor_lr)
        self.soft_update("learner.editor", "editor", o.tau)
        return {"edit_size": edit.square().mean().sqrt()}

    def update(self, sampled):
        """`sampled` has the rows of each step of the critics, and then of each update in cloning back."""
        o, count = self.options, int(self.state["n_updates"]) + 1
        explores = o.edit_size and (self.dropout or not self.clone_is_strong)
        rows, *rounds = sampled
        stats = self.update_critics(rows, 0 if explores else 1)
        if explores and count > o.critic_warmup:
            rows, *rounds = rounds
            stats = self.update_critics(rows, 0) | self.update_editor(rows)

        moments = {}
        for done, rows in enumerate(rounds):
            n_best, n_demonstrated = (len(steps_of(x)) for x in (self.best_episodes(), self.demonstrations))
            n_human = 256 - int(256 * np.clip(n_best / (n_best + n_demonstrated), 0.2, 0.8))
            for drawn, episodes in (
                (rows[:n_human], self.demonstrations),
                (rows[n_human:], self.best_episodes()),
            ):
                assert {id(self.steps[row][0]) for row in drawn} <= set(map(id, episodes))
            spread = 1 if self.clone_is_strong and not self.is_hand else self.temperature
            stats["clone_loss"] = self.cloning_loss(rows, 0.3 if self.head == "flow" else 1, spread)
            lr = 5e-3 * min((done + 1) / 10, 1, 2 - 2 * done / len(rounds))
            self.step(stats["clone_loss"], "clone.heads", moments=moments, lr=lr)
        return self.finish(stats)

    def cloning_loss(self, rows, noise, spread):
        features, chunks = self.batch(rows)
        features = self.blurred(features, noise)
        if self.head == "flow":
            z, t = spread * torch.randn_like(chunks), torch.rand(len(chunks), 1)
            return self.flow_loss("clone.heads", CLONE_WIDTHS, features, chunks, z, t)
        return (self.regress("clone.heads", CLONE_WIDTHS, features, self.dropout) - chunks).square().mean()

    def update_offline(self, sampled):
        """`sampled` has the critics' rows, and at its end those of each update in cloning back."""
        warmup, moments = self.options.critic_warmup, {}
        stats = self.update_critics(sampled[0], 1, expectile=0.9)
        if (self.state["n_updates"] + 1) % (2 * warmup) == 0:
            for done, rows in enumerate(sampled[-warmup:]):
                stats["clone_loss"] = self.cloning_loss(rows, 1, 1)
                lr = 1.5e-3 * min((done + 1) / 10, 1, 2 - 2 * done / warmup)
                self.step(stats["clone_loss"], "clone.heads", moments=moments, lr=lr)
        return self.finish(stats)

    @torch.no_grad()
    def odds_of_cloning(self):
        """For each step of logs in which no episode fails."""

        def value(obs):
            return self.network("value", self.scaling.features(obs)[None], 0).item()

        def advantage(got, obs):
            return logit(np.clip((got - self.low) / self.span, 1e-6, 1 - 1e-6)) - value(obs)

        def excess(one):
            return advantage(
                self.earned(one, 0, self.low + self.span * expit(value(one.obs[-1]))), one.obs[0]
            )

        best = sorted(self.demonstrations, key=excess)[-math.ceil(0.3 * len(self.demonstrations)) :]
        is_best = np.array([any(one is other for other in best) for one, _ in self.steps])
        advantages = np.array([advantage(self.target(one, t), one.obs[t]) for one, t in self.steps])
        weights = is_best * np.exp(np.minimum(3 * advantages / advantages[is_best].std(), 2))
        return weights / weights.sum()

    def finish(self, stats):
        for name in [name for name in self.state if name.startswith("clone.heads")]:
            self.state[name.replace("clone", "learner")] = self.state[name]
        self.state["n_updates"] += 1
        return stats

    def act(self, observations, actor, samples, noise=0):
        actions, heads = [], f"{actor}.heads"
        for t, obs in enumerate(observations):
            if t % self.played == 0:
                features = self.scaling.features(obs).repeat(samples, 1)
                if self.head == "flow":
                    z = self.temperature * torch.randn(samples, HORIZON["flow"], 3)
                    chunks = self.integrate(heads, CLONE_WIDTHS, features, z)
                else:
                    chunks = self.regress(heads, CLONE_WIDTHS, features)
                    chunks[1:] += self.state[f"{heads}.action_variance"].sqrt() * torch.randn_like(chunks[1:])
                chunks = self.scaling.clamp(chunks)
                edit = self.edit(f"{actor}.editor", features, chunks)
                chunks = self.edited(heads, chunks, edit + (noise * torch.randn_like(edit) if noise else 0))
                q = [self.q(f"{actor}.critics", features, chunks, member) for member in range(4)]
                least = [min(one[i] - one[0] for one in q) for i in range(samples)]
                chunk = chunks[np.argmax(least) if max(least) > 0 else 0]
            actions.append(self.scaling.in_env_units(obs, chunk[t % self.played]))
        return np.array(actions)

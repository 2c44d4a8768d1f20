"""The skill model, and SAC over its skills, from their formulas."""

import numpy as np
import torch
from torch.nn import functional as F

from tests.bc.oracle import ObservationScaling
from tests.oracles import (
    ACTIONS,
    Oracle,
    discount_of,
    draw,
    expected_value,
    kl,
    layer_norm,
    linear_schedule,
    log_density,
    mixture,
    mixture_kl,
    mixture_log_density,
    mixture_noise,
    tensor,
)

VAE_DEFAULTS = {
    "skill_length": 10,
    "skill_size": 3,
    "skill_range": 3.0,
    "bounds_from_data": False,
    "frames": 1,
    "normalize_obs": True,
    "input_noise": 1.5,
    "progress_noise": 2.0,
    "correction": 0.35,
    "normalize_actions": True,
    "decoded_steps": 3,
    "decoding": "closed",
    "bound_actions": "clip",
    "posterior_type": "mlp",
    "posterior_sees_obs": False,
    "posterior_sees_start": True,
    "width": 192,
    "decoder_depth": 3,
    "prior_components": 8,
    "prior_depth": 2,
    "norm": "layer",
    "beta": None,
    "target_kl_per_dim": None,
    "prior_loss": "kl",
    "optimizer": "adam",
    "lr": 2e-3,
    "clipped_updates": 0,
    "deterministic_eval": False,
}
SAC_DEFAULTS = {
    "gamma": 0.97,
    "reward_scale": None,
    "alpha": 0.3,
    "tune_alpha": True,
    "min_alpha": 0.0,
    "alpha_lr": 3e-3,
    "target_kl": 1.5,
    "final_target_kl": None,
    "target_kl_updates": 10_000,
    "novelty": 0.2,
    "kl_samples": 0,
    "reverse_kl": False,
    "skill_range": 3.0,
    "squash": False,
    "width": 128,
    "depth": 2,
    "norm": "layer",
    "actor_lr": 3e-4,
    "critic_lr": 1e-3,
    "tau": 0.01,
    "deterministic_eval": False,
}


class SkillNetworks(Oracle):
    """Batch norm uses its running statistics, unless `training` is set."""

    training = False

    def batch_norm(self, x, layer):
        """The norm that follows `layer`."""
        network, index = layer.rsplit(".", 1)
        norm = f"{network}.{int(index) + 1}"
        self.state[f"{norm}.num_batches_tracked"] += self.training
        parts = (self.state[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        return F.batch_norm(x, *parts, self.training, momentum=0.1, eps=1e-5)

    def skill_mlp(self, x, network, width, depth, norm, member=None):
        *hidden, last = self.layers(network)
        for index, layer in enumerate(hidden):
            x = self.linear(x, layer, member)
            if norm == "layer":
                x = layer_norm(x)
            elif norm == "batch" and index > 0:
                x = self.batch_norm(x, layer)
            x = F.leaky_relu(x, 0.2)
        assert (x.shape[-1], len(hidden)) == (width, depth)
        return self.linear(x, last, member)

    def features(self, obs, encoder):
        """Numbers [N, O] are standardised, and pixels [N, H, W, C] go through convolutions."""
        if obs.ndim == 2:
            return self.normalize(obs)
        x, (*halving, last) = obs.movedim(-1, 1) / 255 * 2 - 1, self.layers(encoder)
        for index, layer in enumerate(halving):
            x = self.convolve(x, layer, stride=2, padding=1)
            x = F.leaky_relu(self.batch_norm(x, layer) if index > 0 else x, 0.2)
        return self.convolve(x, last).flatten(1)


def stacked(obs, frames):
    """One frame, or two along the last axis with the older first."""
    if frames == 1:
        return tensor(obs)
    return torch.cat([tensor(obs.previous), tensor(obs.current)], -1)


def fitted_gaussian(output):
    """The mean and σ. The gradient of log σ is as if it were not clamped."""
    mean, log_std = output.chunk(2, -1)
    return mean, (log_std + (log_std.clamp(-10, 2) - log_std).detach()).exp()


def with_previous(obs, frames):
    """An episode's observations [T, O] as the skills see them. Before the first comes itself."""
    return np.concatenate([np.concatenate([obs[:1], obs[:-1]]), obs][-frames:], -1)


def is_a_switch(column_by_episode):
    std = np.concatenate(column_by_episode).std()
    samples = np.array([one[np.linspace(0, len(one) - 1, 21).astype(int)] for one in column_by_episode])
    rests = np.mean(abs(np.diff(samples)) > 0.2 * std) < 0.15
    return rests and samples[:, 0].std() < 0.2 * std and samples[:, -1].std() > 0.5 * std


class SkillVAE(SkillNetworks):
    def __init__(self, policy, episodes=(), **options):
        """The losses need the `episodes` that the policy was given."""
        super().__init__(policy, VAE_DEFAULTS, options)
        if not episodes:
            return
        act = 2 * np.concatenate([one.act for one in episodes]) / (ACTIONS.high - ACTIONS.low)
        beta = self.options.beta or 0.003 * act.var(0).mean()
        self.state["beta.log_value"] = tensor(np.log(beta)).requires_grad_()
        self.episodes = episodes
        spread = np.maximum(act.std(0) / np.sqrt(act.var(0).mean()), 0.2)
        self.action_scale = tensor(spread) if self.options.normalize_actions else 1.0

    def noisy(self, obs, act):
        """Numbers [B, H, O] with input noise, and the actions that take back a share of it."""
        o, seen = self.options, [with_previous(one.obs, self.options.frames) for one in self.episodes]
        scaling = ObservationScaling(seen)
        clones, std = scaling.noise.numpy() * scaling.std, np.concatenate(seen).std(0)
        changes = np.concatenate([np.diff(one, axis=0) for one in seen])
        hidden = o.progress_noise * std * [is_a_switch([one[:, i] for one in seen]) for i in range(len(std))]
        noise = o.input_noise * tensor(np.max([clones, hidden], axis=0)) * torch.randn_like(obs)
        taken = np.concatenate([2 * one.act / (ACTIONS.high - ACTIONS.low) for one in self.episodes])
        act = act.clone()
        for index, action in enumerate(taken.T if o.decoding == "closed" else ()):
            explained = [np.corrcoef(change, action)[0, 1] ** 2 for change in changes.T]
            moved = np.argmax(explained)
            stepwise = np.corrcoef(
                np.concatenate([np.diff(one[:, moved], 2) for one in seen]),
                np.concatenate([np.diff(one.act[:, index]) for one in self.episodes]),
            )[0, 1]
            if min(explained[moved], stepwise**2) > 0.5 and not hidden[moved]:
                act[..., index] -= (
                    o.correction * np.polyfit(changes[:, moved], action, 1)[0] * noise[..., moved]
                )
        return obs + noise, act

    def recurrent(self, x, memory, network):
        """One step of linear, LSTM, linear. `memory` is the LSTM's (h, c)."""
        (h, c), x = memory, self.linear(x, f"{network}.embed")
        gates = sum(
            part @ self.state[f"{network}.lstm.weight_{kind}_l0"].T
            + self.state[f"{network}.lstm.bias_{kind}_l0"]
            for kind, part in (("ih", x), ("hh", h))
        )
        enter, keep, candidate, show = gates.chunk(4, -1)
        c = keep.sigmoid() * c + enter.sigmoid() * candidate.tanh()
        h = show.sigmoid() * c.tanh()
        return self.linear(h, f"{network}.output"), (h, c)

    def posterior(self, features, act):
        o, steps, act = self.options, [], act / self.action_scale
        start = [features[:, 0]] if o.posterior_sees_start and o.decoding != "open" else []
        for t in range(o.skill_length):
            seen = {"closed": [features[:, t]], "open-conditioned": [features[:, 0]], "open": []}[o.decoding]
            steps.append(torch.cat([act[:, t], *(seen if o.posterior_sees_obs else [])], -1))
        if o.posterior_type == "mlp":
            window = torch.cat(steps + start, -1)
            return fitted_gaussian(self.skill_mlp(window, "posterior.head", o.width, 2, o.norm))
        memory = torch.zeros(2, len(act), o.width)
        for step in steps:
            output, memory = self.recurrent(step, memory, "posterior.recurrent")
        return fitted_gaussian(self.linear(torch.cat([output, *start], -1), "posterior.head"))

    def prior(self, obs):
        o = self.options
        output = self.skill_mlp(self.features(obs, "prior.0"), "prior.1", o.width, o.prior_depth, o.norm)
        weights, gaussians = mixture(output, o.skill_size, fitted_gaussian)
        assert len(gaussians) == o.prior_components
        return weights, gaussians

    def decode(self, features, skill):
        """Actions [B, T, A] from features [B, T, F]; in open loop, all H of them from the first features."""
        o = self.options
        if o.decoding == "closed":
            rows = torch.cat([torch.cat([step, skill], -1) for step in features.unbind(1)])
            decoded = self.skill_mlp(rows, "decoder.net", o.width, o.decoder_depth, o.norm)
            return torch.stack(decoded.split(len(skill)), 1)
        act, memory = (
            self.state[f"{start}.value"].expand(len(skill), -1)
            if o.decoding == "open"
            else self.skill_mlp(features[:, 0], start, o.width, o.prior_depth, o.norm)
            for start in ("decoder.starts.0", "decoder.starts.1")
        )
        actions, memory = [], memory.chunk(2, -1)
        for _ in range(o.skill_length):
            act, memory = self.recurrent(torch.cat([act, skill], -1), memory, "decoder.recurrent")
            actions.append(act)
        return torch.stack(actions, 1)

    def losses(self, obs, act, sample=True):
        o, obs, act = self.options, stacked(obs, self.options.frames), tensor(act)
        obs, target = self.noisy(obs, act) if sample and obs.ndim == 3 and o.input_noise else (obs, act)
        features = self.features(obs.flatten(0, 1), "features").unflatten(0, obs.shape[:2])
        mean, std = self.posterior(features, act)
        skill = mean + std * torch.randn(len(act), o.skill_size) if sample else mean
        if sample and o.decoding == "closed" and (o.decoded_steps or np.inf) < o.skill_length:
            steps = torch.randperm(o.skill_length)[: o.decoded_steps]
            features, target = features[:, steps], target[:, steps]
        error = ((self.decode(features, skill) - target) / self.action_scale).square().mean()
        to_unit = kl((mean, std), (0.0, 1.0)).mean()
        weights, gaussians = self.prior(obs[:, 0])
        if o.prior_loss == "kl":
            each = torch.stack([kl((mean.detach(), std.detach()), one).sum(1) for one in gaussians], 1)
            prior_loss = -(weights.log() - each).logsumexp(1).mean() / o.skill_size
        else:
            prior_loss = -mixture_log_density(skill.detach(), weights, gaussians).mean()
        beta = self.state["beta.log_value"].detach().exp()
        loss = error / 2 + np.log(2 * np.pi) / 2 + beta * to_unit + prior_loss
        return {"loss": loss, "action_mse": error, "kl": to_unit, "prior_loss": prior_loss, "beta": beta}

    def update(self, batch):
        o = self.options
        self.training = True
        losses = self.losses(batch.obs, batch.act)
        self.training = False
        rule = {"adam": torch.optim.Adam, "radam": torch.optim.RAdam}[o.optimizer]
        max_norm = 1e-3 if self.state["n_updates"] < o.clipped_updates else None
        self.step(losses["loss"], ("features.", "posterior.", "decoder.", "prior."), rule, max_norm, lr=o.lr)
        if o.target_kl_per_dim is not None:
            beta = self.state["beta.log_value"].exp()
            self.step(beta * (o.target_kl_per_dim - losses["kl"].detach()), "beta.", rule, lr=3e-4)
        self.state["n_updates"] += 1
        return losses

    @torch.no_grad()
    def act(self, episode, noise):
        """The action after an `episode` so far. `noise[t]` draws the skill, if one starts at step t."""
        o, now = self.options, len(episode) - 1
        start = now - now % o.skill_length

        def seen(t):
            return tensor(np.concatenate([episode[max(t - 1, 0)], episode[t]][-o.frames :], -1))[None]

        skill = draw(*self.prior(seen(start)), noise[start][None] * (not o.deterministic_eval))[0]
        skill = skill.clamp(-o.skill_range, o.skill_range)
        if o.decoding == "closed":
            act = self.decode(self.features(seen(now), "features")[:, None], skill)[0, 0]
        else:
            act = self.decode(self.features(seen(start), "features")[:, None], skill)[0, now - start]
        return act.clamp(-1, 1) if o.bound_actions == "clip" else act.tanh()


class SkillPriorSAC(SkillNetworks):
    def __init__(self, policy, skill_options, **options):
        super().__init__(policy, SAC_DEFAULTS, options)
        o, model = self.options, VAE_DEFAULTS | skill_options
        self.prior_sizes = model["width"], model["prior_depth"], model["norm"]
        self.skill_length = model["skill_length"]
        self.sizes = model["prior_components"], model["skill_size"]
        self.state["alpha.log_value"] = tensor(max(o.alpha, o.min_alpha)).log().requires_grad_()

    def skills_at(self, obs, network):
        output = self.skill_mlp(self.features(obs, f"{network}.0"), f"{network}.1", *self.prior_sizes)
        return mixture(output, self.sizes[1])

    def bound(self, skill):
        o = self.options
        return o.skill_range * skill.tanh() if o.squash else skill.clamp(-o.skill_range, o.skill_range)

    def act(self, obs, deterministic=False):
        (noise,) = mixture_noise(*self.sizes, len(obs))
        return self.bound(draw(*self.skills_at(obs, "actor"), noise * (not deterministic))[0])

    def divergence(self, obs):
        o, actor, prior = self.options, self.skills_at(obs, "actor"), self.skills_at(obs, "skills.prior")
        noises = iter(torch.randn(o.kl_samples, self.sizes[0], len(obs), self.sizes[1]).unbind(1))

        def sampled(q, p):
            samples = q[0] + q[1] * next(noises)
            return (log_density(samples, *q) - log_density(samples, *p)).mean(0)

        pair = (prior, actor) if o.reverse_kl else (actor, prior)
        return mixture_kl(*pair, sampled if o.kl_samples else kl).clamp(-100, 100)

    def q(self, obs, skill, critic="critic"):
        o, x = self.options, torch.cat([self.features(obs, f"{critic}.features"), skill], -1)
        sizes = o.width, o.depth, o.norm
        return [self.skill_mlp(x, f"{critic}.net", *sizes, member)[:, 0] for member in (0, 1)]

    def update(self, steps, rows, weight):
        o = self.options
        obs, act, rew, terminated, obs_next = (
            tensor([steps[row][key] for row in rows])
            for key in ("obs", "act", "rew", "terminated", "obs_next")
        )
        scale, bound = self.reward_scale(steps, 10, ["critic.net", "critic_target.net"])
        divergence = self.divergence(obs)
        if o.tune_alpha:
            schedule = o.target_kl, o.final_target_kl, o.target_kl_updates
            gap = linear_schedule(int(self.state["n_updates"]), *schedule) - divergence.mean().detach()
            self.step(self.state["alpha.log_value"].exp() * gap, "alpha.", lr=o.alpha_lr)
            self.clamp("alpha.log_value", tensor(o.min_alpha).log().item(), np.log(1e4))
        alpha = self.state["alpha.log_value"].detach().exp()
        noise = mixture_noise(*self.sizes, len(obs), count=min(self.sizes[0], 2))
        values = expected_value(
            lambda skill: torch.stack(self.q(obs, self.bound(skill))), *self.skills_at(obs, "actor"), noise
        )
        actor_loss = (alpha * divergence - torch.minimum(*values)).mean()

        with torch.no_grad():
            divergence_next, skill_next = self.divergence(obs_next), self.act(obs_next)
            value_next = (
                torch.minimum(*self.q(obs_next, skill_next, "critic_target")) - alpha * divergence_next
            )
            discount = tensor([discount_of(steps[row], o.gamma, self.skill_length) for row in rows])
            target = scale * rew.clamp(-bound, bound) + discount * (1 - terminated) * value_next
            target += self.novelty(steps, obs_next)
        q1, q2 = self.q(obs, act)
        critic_loss = (weight * (q1 - target) ** 2).mean() / 2 + (weight * (q2 - target) ** 2).mean() / 2

        self.step(actor_loss, "actor.", lr=o.actor_lr)
        self.step(critic_loss, "critic.", lr=o.critic_lr)
        self.soft_update("critic_target", "critic", o.tau)
        self.state["n_updates"] += 1
        self.priorities = ((q1 - target).abs() + (q2 - target).abs()) / 2
        return {
            "actor_loss": actor_loss,
            "critic_loss": critic_loss,
            "q": (q1 + q2).mean() / 2,
            "kl": divergence.mean(),
            "alpha": alpha,
            "reward_scale": scale,
        }


def window_probabilities(lengths, horizon):
    """[episode, start]: an episode that is long enough is chosen uniformly, and then a start that fits."""
    usable = [episode for episode, length in enumerate(lengths) if length >= horizon]
    probabilities = np.zeros((len(lengths), max(lengths) + 1))
    for episode in usable:
        starts = lengths[episode] - horizon + 1
        probabilities[episode, :starts] = 1 / len(usable) / starts
    return probabilities

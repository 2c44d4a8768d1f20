"""TD-MPC, alone and over skills, from its formulas: one step, one critic and one environment at a time."""

import numpy as np
import torch
from torch.nn import functional as F

from tests.oracles import (
    Oracle,
    discount_of,
    draw,
    expected_value,
    layer_norm,
    linear_schedule,
    log_density,
    mixture,
    mixture_kl,
    mixture_log_density,
    mixture_noise,
    tensor,
)

DEFAULTS = {
    "action_repeat": 1,
    "novelty": 0.0,
    "normalize_obs": True,
    "image_shift": None,
    "latent_model": "residual",
    "latent_size": 64,
    "width": 128,
    "encoder_width": 128,
    "activation": "silu",
    "reward_head_norm": "none",
    "actor_std": 0.05,
    "unroll_steps": 3,
    "gamma": 0.98,
    "td_lambda": 0.7,
    "actor_steps": 1,
    "pre_tanh_penalty": 1e-3,
    "reward_scale": None,
    "reward_peak": 4.0,
    "lr": 1e-3,
    "adam_eps": 1e-8,
    "tau": 0.02,
    "target_interval": 1,
    "act_with": "planner",
    "plan_from": "previous",
    "plan_horizon": 3,
    "iterations": 3,
    "samples": 128,
    "actor_samples": 6,
    "elites": 16,
    "temperature": 0.5,
    "momentum": 0.1,
    "min_std": 0.05,
    "schedule": 5000,
    "exploration": 1.0,
    "deterministic_eval": False,
}
COMPONENTS = 8  # of the skills' prior
PRIOR_DEFAULTS = DEFAULTS | {
    "pre_tanh_penalty": 0.0,
    "gamma": 0.97,
    "reward_peak": 10.0,
    "tau": 0.03,
    "plan_from": "actor",
    "iterations": 2,
    "samples": 0,
    "actor_samples": 32,
    "elites": 8,
    "schedule": 0,
    "exploration": 0.0,
    "skill_range": 3.0,
    "learn_std": True,
    "prior_samples": 8,
    "novelty": 0.2,
    "distill_updates": 1000,
    "alpha": 0.05,
    "tune_alpha": True,
    "min_alpha": 0.01,
    "max_alpha": 1.0,
    "alpha_lr": 3e-3,
    "target_kl": 1.5,
}


def window(steps, row, horizon):
    """The steps from `row` on, padded with the last of its episode, and whether each is real."""
    found = [steps[row]]
    while len(found) < horizon and row + len(found) < len(steps):
        if found[-1].terminated or found[-1].truncated:
            break
        found.append(steps[row + len(found)])
    padding = horizon - len(found)
    return found + found[-1:] * padding, [1] * len(found) + [0] * padding


def shifted(images, pad):
    """Images [T, B, H, W, C], each padded with its edge and cropped back at an offset of its own."""
    tops, lefts = pad + torch.randint(-pad, pad + 1, (2, images.shape[0] * images.shape[1]))
    height, width = images.shape[2:4]
    padded = F.pad(images.flatten(0, 1).movedim(-1, 1), [pad] * 4, mode="replicate").movedim(1, -1)
    crops = [
        x[top : top + height, left : left + width] for x, top, left in zip(padded, tops, lefts, strict=True)
    ]
    return torch.stack(crops).view(images.shape)


class TDMPC(Oracle):
    defaults = DEFAULTS

    def __init__(self, policy, **options):
        super().__init__(policy, self.defaults, options)
        (self.n_actions,), self.skill_length = policy.action_space.shape, self.options.action_repeat
        self.activation = {"relu": F.relu, "silu": F.silu, "elu": F.elu}[self.options.activation]
        self.is_residual = self.options.latent_model == "residual"

    # Networks

    def encode(self, obs, encoder="model.encoder"):
        if obs.ndim == 2:
            z = self.mlp(self.normalize(obs), f"{encoder}.1", [self.options.encoder_width], self.activation)
        else:
            x = obs.movedim(-1, 1) / 255
            for layer in self.layers(f"{encoder}.0"):
                x = self.convolve(x, layer, stride=2).relu()
            z = self.mlp(x.flatten(1), f"{encoder}.1", [])
        assert z.shape[-1] == self.options.latent_size
        return layer_norm(z) if self.is_residual else z

    def head(self, x, network, depth=2):
        return self.mlp(x, network, [self.options.width] * depth, self.activation)

    def scalar_head(self, z, act, network, norm, member=None):
        first, second, last = self.layers(network)
        x = self.linear(torch.cat([z, act], -1), first, member)
        x = layer_norm(x) if norm else x
        x = x.tanh() if norm and self.options.activation == "elu" else self.activation(x)
        return self.linear(self.activation(self.linear(x, second, member)), last, member)[:, 0]

    def dynamics(self, z, act):
        if self.is_residual:
            return layer_norm(z + self.head(torch.cat([z, act], -1), "model.dynamics.change"))
        return self.head(torch.cat([z, act], -1), "model.dynamics")

    def decoder_error(self, z, obs):
        if not self.is_residual or obs.ndim > 2:
            return 0
        return (self.head(z, "model.decoder", depth=0) - self.normalize(obs)).square().mean(-1)

    def lambda_return(self, rew, discount, values, real):
        """The mean of the n-step returns from a window's step on, with the weights (1 − λ)·λⁿ⁻¹."""
        total, earned, weight_of_next, share_left = 0, 0, 1, 1
        for n in range(len(rew)):
            earned, weight_of_next = earned + weight_of_next * rew[n], weight_of_next * discount[n]
            goes_on = self.options.td_lambda * real[n + 1] if n + 1 < len(rew) else 0
            total += share_left * (1 - goes_on) * (earned + weight_of_next * values[n])
            share_left = share_left * goes_on
        return total

    def reward(self, z, act):
        return self.scalar_head(z, act, "model.reward", self.options.reward_head_norm == "layer")

    def q(self, z, act, critics="model.critics"):
        return [self.scalar_head(z, act, critics, True, member) for member in (0, 1)]

    def termination_logit(self, z):
        return self.head(z, "model.termination", depth=1)[:, 0]

    def noise(self, *rows):
        """The actor's, for each row."""
        return torch.randn(*rows, self.n_actions)

    def actor_values(self, z):
        return torch.minimum(*self.q(z, self.actor(z, self.noise(len(z)))))

    def actor(self, z, noise):
        mean = self.head(z, "actor.net").tanh()
        act = mean + (self.options.actor_std * noise).clamp(-0.3, 0.3)
        return act + (act.clamp(-1 + 1e-6, 1 - 1e-6) - act).detach()

    @property
    def predicts_terminations(self):
        return self.state["seen_ending"]

    # Learning

    def update(self, steps, rows, weight):
        o, size = self.options, len(rows)
        windows, real = zip(*(window(steps, row, o.unroll_steps) for row in rows), strict=True)
        real = tensor(real).T
        obs, act, rew, terminated, obs_next = (
            tensor([[step[key] for step in one] for one in windows]).transpose(0, 1)
            for key in ("obs", "act", "rew", "terminated", "obs_next")
        )
        self.state["seen_ending"] |= terminated.any()
        self.before_update(obs[0])
        obs = torch.cat([obs[:1], obs_next])
        if obs.ndim > 3:
            obs = shifted(obs, min(obs.shape[2:4]) // 21 if o.image_shift is None else o.image_shift)
        scale, bound = self.reward_scale(
            steps, o.reward_peak, ["model.reward", "model.critics", "critics_target"]
        )
        rew = scale * rew.clamp(-bound, bound) + (self.novelty(steps, obs_next) if o.novelty else 0)
        discount = tensor(
            [[discount_of(step, o.gamma, self.skill_length) for step in one] for one in windows]
        ).T

        latents, noise = [self.encode(obs[0])], self.noise(o.unroll_steps, size)
        with torch.no_grad():
            encoded = [self.encode(one) for one in obs]
            values = [
                torch.minimum(*self.q(z, self.actor(z, one), "critics_target"))
                for z, one in zip(encoded[1:], noise, strict=True)
            ]
        discount, decoding = discount * (1 - terminated), self.decoder_error(latents[0], obs[0])
        consistency = reward = value = termination = priority = mean_q = 0
        for t in range(o.unroll_steps):
            with torch.no_grad():
                target = self.lambda_return(rew[t:], discount[t:], values[t:], real[t:])
                z_target = self.encode(obs[t + 1], "encoder_target")
            z, counts = latents[t], 0.5**t * real[t]
            q1, q2 = self.q(z, act[t])
            latents.append(self.dynamics(z, act[t]))
            consistency += counts * (latents[-1] - z_target).square().mean(-1)
            decoding = decoding + counts * self.decoder_error(latents[-1], obs[t + 1])
            reward += counts * (self.reward(z, act[t]) - rew[t]) ** 2
            value += counts * ((q1 - target) ** 2 + (q2 - target) ** 2)
            priority += counts * ((q1 - target).abs() + (q2 - target).abs())
            mean_q += (q1 + q2).mean() / 2 / o.unroll_steps
            logit = self.termination_logit(latents[-1])
            termination -= real[t] * F.logsigmoid(torch.where(terminated[t] == 1, logit, -logit))
        total = (20 if self.is_residual else 2) * consistency.clamp(max=1e4) + 0.5 * reward.clamp(max=1e4)
        total += 0.1 * value.clamp(max=1e4) + 5 * decoding
        if self.predicts_terminations:
            total += termination
        model_loss, adam = (
            (weight * total).mean(),
            {"lr": o.lr, "eps": o.adam_eps, "max_norm": 10},
        )
        self.step(model_loss / o.unroll_steps, "model.", **adam)

        ongoing = torch.cat([torch.ones(1, size), real * (1 - terminated)])
        latents = [z.detach() for z in latents[: o.actor_steps]]
        means = self.head(torch.cat(latents), "actor.net")[:, : self.n_actions]
        actor_loss = o.pre_tanh_penalty * means.square().mean()
        for t, values in enumerate(self.actor_values(torch.cat(latents)).split(size)):
            actor_loss -= 0.5**t * (ongoing[t] * values).mean()
        penalty, more_stats = self.actor_penalty(obs, torch.stack(encoded), ongoing)
        self.step(actor_loss + penalty, "actor.", **adam)

        self.priorities = priority.clamp(max=1e4) + 1e-6
        self.state["n_updates"] += 1
        if self.state["n_updates"] % o.target_interval == 0:
            self.soft_update("encoder_target", "model.encoder", o.tau)
            self.soft_update("critics_target", "model.critics", o.tau)
        return more_stats | {
            "model_loss": model_loss,
            "consistency_loss": consistency.mean(),
            "reward_loss": reward.mean(),
            "value_loss": value.mean(),
            "actor_loss": actor_loss + penalty,
            "q": mean_q,
            "reward_scale": scale,
        }

    def before_update(self, obs):
        if self.options.normalize_obs and obs.ndim == 2:
            self.observe(obs)

    def actor_penalty(self, obs, encoded, ongoing):
        return 0, {}

    # Acting

    @torch.no_grad()
    def act(self, obs, plans, training):
        """Actions for `obs` [E, O], and each environment's plan [H, A]. Before its first, a plan is None."""
        o, shape = self.options, (len(obs), self.n_actions)
        deterministic = o.deterministic_eval and not training
        self.state["n_decisions"] += training * len(obs)
        if self.state["n_updates"] == 0:
            return self.warm_up(obs, deterministic), plans
        min_std = linear_schedule(int(self.state["n_decisions"]), 0.5, o.min_std, o.schedule)
        if o.act_with == "actor":
            act, std = (
                self.actor(
                    self.encode(obs), 0 * self.noise(len(obs)) if deterministic else self.noise(len(obs))
                ),
                min_std,
            )
        else:
            if deterministic:
                torch.manual_seed(0)
            plans, elites, weights, std = self.plan_for_each(obs, plans, min_std)
            drawn = elites[range(len(obs)), 0, torch.multinomial(weights, 1)[:, 0]]
            best = plans[:, 0] if o.samples else elites[:, 0, 0]
            act = best if deterministic else drawn
        if training:
            act = (act + o.exploration * std * torch.randn(shape)).clamp(-1, 1)
        return act, list(plans)

    def warm_up(self, obs, deterministic):
        return (
            torch.zeros(len(obs), self.n_actions)
            if deterministic
            else 2 * torch.rand(len(obs), self.n_actions) - 1
        )

    def first_actions(self, obs):
        """[E, n, A]: they replace the first actions of n of the actor's sequences."""
        return torch.zeros(len(obs), 0, self.n_actions)

    def plan_for_each(self, obs, plans, min_std):
        """All noise is drawn first, for all environments together, as the policy draws it."""
        o, first_actions = self.options, self.first_actions(obs)
        horizon = int(linear_schedule(int(self.state["n_decisions"]), 1, o.plan_horizon, o.schedule))
        actor_noise = torch.stack([self.noise(len(obs), o.actor_samples) for _ in range(horizon + 1)])
        rounds = [
            (torch.randn(horizon, len(obs), o.samples, self.n_actions), self.noise(len(obs), o.samples))
            for _ in range(o.iterations if o.samples else 1)
        ]
        results = []
        for env, z in enumerate(self.encode(obs)):
            own = [(steps[:, env], last[env]) for steps, last in rounds]
            results.append(self.plan(z, plans[env], first_actions[env], actor_noise[:, env], own, min_std))
        return map(torch.stack, zip(*results, strict=True))

    def plan(self, start, previous, first_actions, actor_noise, rounds, min_std):
        """MPPI. There is noise for each step of each sequence, and for the actor after the last."""
        o, horizon = self.options, len(actor_noise) - 1
        z, guides = start.expand(o.actor_samples, -1), torch.zeros(horizon, o.actor_samples, self.n_actions)
        for t in range(horizon):
            guides[t] = self.actor(z, actor_noise[t])
            guides[0, : len(first_actions)] = first_actions
            z = self.dynamics(z, guides[t])

        mean, std = torch.zeros(horizon, self.n_actions), torch.full((horizon, self.n_actions), 2.0)
        if o.plan_from == "actor":
            mean, std = guides.mean(1), guides.std(1).clamp(min=min_std)
        elif previous is not None and len(previous) == horizon:
            mean[:-1] = previous[1:]
        first_std = std
        for noise, last_noise in rounds:
            actions = torch.cat([(mean[:, None] + std[:, None] * noise).clamp(-1, 1), guides], 1)
            values = self.score(start, actions, torch.cat([last_noise, actor_noise[-1]]))
            best = values.argsort(descending=True)[: o.elites]
            elites, weights = actions[:, best], (o.temperature * values[best]).softmax(0)
            centre = (weights[:, None] * elites).sum(1)
            std = (weights[:, None] * (elites - centre[:, None]) ** 2).sum(1).sqrt().clamp(min_std, 2)
            mean = o.momentum * mean + (1 - o.momentum) * centre
        return mean, elites, weights, first_std[0] if o.plan_from == "actor" else std[0]

    def score(self, start, actions, noise):
        """The values [N] of sequences [H, N, A] from one latent."""
        z, total, discount = start.expand(actions.shape[1], -1), 0, 1
        for act in actions:
            total += discount * self.reward(z, act)
            z = self.dynamics(z, act)
            discount *= self.options.gamma
            if self.predicts_terminations:
                discount = discount * (self.termination_logit(z).sigmoid() <= 0.5)
        return total + discount * torch.minimum(*self.q(z, self.actor(z, noise)))


class TDMPCPrior(TDMPC):
    """Its actions are skills divided by `skill_range`."""

    defaults = PRIOR_DEFAULTS

    def __init__(self, policy, **options):
        super().__init__(policy, **options)
        o = self.options
        self.state["alpha.log_value"] = (
            tensor(max(o.alpha, o.min_alpha * o.tune_alpha)).log().requires_grad_()
        )
        self.examples, self.skill_length = self.state["skills.examples"], 10
        if o.normalize_obs:
            self.observe(self.examples)

    def prior(self, obs):
        """The skill model's, which has a normaliser of its own."""
        *hidden, last = self.layers("skills.prior")
        x = self.normalize(obs, "skills.observations.standardizer")
        for layer in hidden:
            x = F.leaky_relu(layer_norm(self.linear(x, layer)), 0.2)
        return mixture(self.linear(x, last), self.n_actions)

    def as_action(self, skill):
        return (skill / self.options.skill_range).clamp(-1, 1)

    def noise(self, *rows):
        return (
            mixture_noise(COMPONENTS, self.n_actions, *rows)[0]
            if self.options.learn_std
            else super().noise(*rows)
        )

    def actor(self, z, noise):
        if not self.options.learn_std:
            return (self.head(z, "actor.net") + self.options.actor_std * noise).tanh()
        return self.as_action(draw(*mixture(self.head(z, "actor.net"), self.n_actions), noise)[0])

    def actor_values(self, z):
        if not self.options.learn_std:
            return super().actor_values(z)
        actor = mixture(self.head(z, "actor.net"), self.n_actions)
        noise = mixture_noise(COMPONENTS, self.n_actions, len(z), count=2)
        values = expected_value(lambda skill: torch.stack(self.q(z, self.as_action(skill))), *actor, noise)
        return torch.minimum(*values)

    def divergence(self, z, obs):
        o, output = self.options, self.head(z, "actor.net")
        if o.learn_std:
            return mixture_kl(mixture(output, self.n_actions), self.prior(obs))
        u = output + o.actor_std * torch.randn(100, *output.shape)
        log_slope = np.log(o.skill_range) - 2 * u.cosh().log()  # of skill_range·tanh(u)
        ours = log_density(u, output, tensor(o.actor_std)) - log_slope
        return (ours.sum(-1) - mixture_log_density(o.skill_range * u.tanh(), *self.prior(obs))).mean(0)

    def before_update(self, obs):
        """The first update begins by fitting the encoder and the actor to the prior."""
        if self.state["n_updates"] == 0 and not self.state["is_pretrained"]:
            moments = {}
            for _ in range(self.options.distill_updates):
                examples = self.examples[torch.randint(len(self.examples), (128,))]
                loss = self.divergence(self.encode(examples), examples).mean()
                self.step(loss, ("model.encoder.", "actor."), moments=moments, lr=self.options.lr)
            self.soft_update("encoder_target", "model.encoder", 1)

    def pretraining_loss(self, steps, rows, head):
        """SkiMo's terms 3 to 5. From a latent, `head` gives the means and raw log σ of an observation."""
        o, total = self.options, 0
        for row in rows:
            found, real = window(steps, row, o.unroll_steps)
            obs = tensor([found[0].obs])
            z = self.encode(obs)
            mean, raw = head(z).chunk(2, -1)
            total -= log_density(self.normalize(obs), mean, 0.1 * 15 ** raw.sigmoid()).sum() / o.unroll_steps
            total += self.divergence(z, obs)[0]
            for t, step in enumerate(found):
                z = self.dynamics(z, tensor([step.act]))
                target = self.encode(tensor([step.obs_next]), "encoder_target").detach()
                total += 2 / o.unroll_steps * 0.5**t * real[t] * (z - target).square().mean()
        return total / len(rows)

    def actor_penalty(self, obs, encoded, ongoing):
        o, alpha = self.options, self.state["alpha.log_value"].exp()
        mean_kl = (
            self.divergence(encoded.flatten(0, 1), obs.flatten(0, 1))
            .clamp(-100, 100)[ongoing.flatten() == 1]
            .mean()
        )
        if o.tune_alpha:
            self.step(alpha * (o.target_kl - mean_kl.detach()), "alpha.", lr=o.alpha_lr, betas=(0.5, 0.999))
            self.clamp("alpha.log_value", np.log(o.min_alpha), np.log(o.max_alpha))
        return (o.unroll_steps + 1) * alpha.detach() * mean_kl, {"kl": mean_kl, "alpha": alpha}

    def warm_up(self, obs, deterministic):
        (noise,) = mixture_noise(COMPONENTS, self.n_actions, len(obs))
        return self.as_action(draw(*self.prior(obs), noise * (not deterministic))[0])

    def first_actions(self, obs):
        noise = mixture_noise(COMPONENTS, self.n_actions, len(obs), count=self.options.prior_samples)
        skills = [draw(*self.prior(obs), one)[0] for one in noise]
        return self.as_action(torch.stack(skills, 1)) if skills else super().first_actions(obs)

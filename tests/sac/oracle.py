"""SAC, DDPG and their HIU forms from their formulas, one task and one critic at a time.

Tasks 0 to K − 1 are the sub-tasks, and task K is the environment's own. Without sub-tasks K is 0.
"""

from functools import partial
from types import SimpleNamespace

import numpy as np
import torch

from tests.oracles import Oracle, layer_norm, linear_schedule, log_density, tensor

SHARED = {
    "encoder": None,
    "normalize_obs": True,
    "normalize_by_warmup": False,
    "reward_scale": 1.0,
    "gamma": 0.99,
    "final_gamma": None,
    "gamma_updates": 100_000,
    "deterministic_eval": True,
    "width": 128,
    "depth": 2,
    "norm": "none",
    "critics.loss": "mse",
    "critics.min_target": -np.inf,
    "critics.max_target": np.inf,
    "critics.residual": 0.0,
    "tau": 0.005,
    "target_interval": 1,
    "optimizer": "adam",
    "actor_lr": 1e-3,
    "critic_lr": 1e-3,
    "weight_decay": 0.0,
    "penalties.pre_tanh": 0.0,
    "n_subtasks": 0,
    "subtasks.head_depth": 1,
    "subtasks.mixing_penalty": 0.0,
    "subtasks.tau": None,
    "subtasks.target_interval": None,
    "subtasks.head_episodes": 0.5,
    "subtasks.acting": -1,
}
SAC_DEFAULTS = SHARED | {
    "critics.count": 2,
    "value_network": False,
    "composition": "product",
    "penalties.mean": 0.0,
    "penalties.log_std": 0.0,
    "alpha": 0.2,
    "tune_alpha": True,
    "target_entropy": None,
    "alpha_lr": 1e-3,
    "min_alpha": 1e-6,
    "max_alpha": 500.0,
    "action_prior": "uniform",
}
DDPG_DEFAULTS = SHARED | {
    "critics.count": 1,
    "evaluate_target": False,
    "noise.theta": 0.15,
    "noise.sigma": 0.3,
    "noise.final_sigma": None,
    "noise.anneal_steps": 100_000,
}
LOG_STD_RANGE = np.log(1e-3), 2


def grouped(options, group=dict):
    """{"a.b": 1} as {"a": group(b=1)}."""
    flat, groups = {}, {}
    for path, value in options.items():
        first, _, name = path.rpartition(".")
        (groups.setdefault(first, {}) if first else flat)[name] = value
    return flat | {name: group(**members) for name, members in groups.items()}


def of_task(option, task):
    return option[task] if isinstance(option, list) else option


class ActorCritic(Oracle):
    """A subclass gives `actions`, `soft_value`, `next_values` and what follows the actor's step."""

    def __init__(self, policy, **options):
        super().__init__(policy, {}, grouped(self.defaults | options, SimpleNamespace))
        (self.n_actions,), self.main = policy.action_space.shape, self.options.n_subtasks
        self.tasks = range(self.main + 1)

    # Networks

    def activation(self, x):
        return (layer_norm(x) if self.options.norm == "layer" else x).relu()

    def network(self, x, name, depth, member=None):
        return self.mlp(x, name, [self.options.width] * depth, self.activation, member)

    def features(self, obs, owner):
        x = self.normalize(obs)
        return x if self.options.encoder is None else self.linear(x, f"{owner}.features.encoder")

    def heads(self, obs, actor, size):
        """Each head's outputs [B, size], and the mixer's logits [K, B, A] if there are sub-tasks."""
        o, x = self.options, self.features(obs, actor)
        if not o.n_subtasks:
            return [self.network(x, f"{actor}.network", o.depth)], None
        trunk = self.activation(self.network(x, f"{actor}.network.0", 0))
        *heads, mixer = (
            self.network(trunk, f"{actor}.network.1", o.subtasks.head_depth, k) for k in self.tasks
        )
        return [head[:, :size] for head in heads], torch.stack(mixer.split(self.n_actions, 1)[: o.n_subtasks])

    def critic(self, obs, act, task, member, critics):
        """Q of one task, or without an action, V."""
        o, owner = self.options, f"{critics}.main" if task == self.main else f"{critics}.sub"
        x = self.features(obs, owner)
        if act is not None:
            x = torch.cat([x, self.normalize(act, "action_standardizer")], -1)
        if task == self.main:
            return self.network(x, f"{owner}.heads", o.depth, member)[:, 0]
        trunk = self.activation(self.network(x, f"{owner}.trunk", 0, member))
        return self.network(trunk, f"{owner}.heads", o.subtasks.head_depth, member * o.n_subtasks + task)[
            :, 0
        ]

    def q(self, obs, act, task, critics="critics"):
        return torch.stack(
            [self.critic(obs, act, task, c, critics) for c in range(self.options.critics.count)]
        )

    # Learning

    def fit(self, loss, network, lr):
        o = self.options
        rules = {
            "adam": torch.optim.Adam,
            "amsgrad": partial(torch.optim.Adam, amsgrad=True),
            "rmsprop": torch.optim.RMSprop,
        }
        self.step(loss, f"{network}.", rules[o.optimizer], lr=lr, weight_decay=o.weight_decay)

    def fit_normalizers(self, steps):
        """To the warm-up, before the first update."""
        obs, act = (tensor([step[key] for step in steps]) for key in ("obs", "act"))
        if self.options.normalize_by_warmup:
            self.observe(obs, min_std=0.01)
            self.observe(act, "action_standardizer", min_std=0.01)
        elif self.options.normalize_obs:
            self.observe(obs)

    def outcome(self, step, task):
        """A task's reward, and whether it terminated."""
        if task == self.main:
            return step.rew, step.terminated
        has_own = "sub_terminated" in step.info
        return step.info.sub_reward[task], step.info.sub_terminated[task] if has_own else step.terminated

    def update(self, steps, rows, weight):
        o, batch, stats = self.options, [steps[row] for row in rows], [{} for _ in self.tasks]
        if self.state["n_updates"] == 0:
            self.fit_normalizers(steps)
        obs, act, obs_next = (tensor([step[key] for step in batch]) for key in ("obs", "act", "obs_next"))
        gamma = linear_schedule(int(self.state["n_updates"]), o.gamma, o.final_gamma, o.gamma_updates)

        with torch.no_grad():
            next_values = self.next_values(obs_next)
            online_next = self.actions(obs_next)[0] if o.critics.residual else None
        self.priorities = 0
        for task in self.tasks:
            rew, terminated = tensor([self.outcome(step, task) for step in batch]).T
            scaled, discount = of_task(o.reward_scale, task) * rew, gamma * (1 - terminated)
            target = (scaled + discount * next_values[task]).clamp(o.critics.min_target, o.critics.max_target)
            q = self.q(obs, act, task)
            gap = (q - target).abs()
            error = torch.where(gap > 1, gap - 0.5, gap**2 / 2) if o.critics.loss == "huber" else gap**2 / 2
            if share := o.critics.residual:
                residual = q - scaled - discount * self.soft_value(obs_next, online_next[task], task)
                error = (1 - share) * error + share * residual**2 / 2
            stats[task] |= {
                "critic_loss": (weight * error).mean(1).sum(),
                "q": q[0].mean(),
                "reward": rew.mean(),
            }
            self.priorities += gap.mean(0) / len(self.tasks)
        self.fit(sum(one["critic_loss"] for one in stats), "critics", o.critic_lr)

        (actions, mixing), actor_loss = self.actions(obs), 0
        values = [self.soft_value(obs, actions[task], task) for task in self.tasks]
        for task in self.tasks:
            stats[task]["actor_loss"] = -values[task].mean()
            actor_loss += -values[task].mean() + self.penalty(actions[task], task)
        if o.n_subtasks:
            actor_loss += o.subtasks.mixing_penalty * ((mixing - 1 / o.n_subtasks) ** 2).mean() / 2
        self.fit(actor_loss, "actor", o.actor_lr)
        self.after_actor(obs, actions, values, stats)

        self.state["n_updates"] += 1
        self.update_targets()
        suffixes = [*(f"_{task}" for task in range(self.main)), ""]
        return {name + suffixes[task]: value for task in self.tasks for name, value in stats[task].items()}

    def penalty(self, action, task):
        return of_task(self.options.penalties.pre_tanh, task) * action.pre_tanh.square().sum(1).mean()

    def update_targets(self):
        o, shared = self.options, (self.options.tau, self.options.target_interval)
        own = o.subtasks.tau or shared[0], o.subtasks.target_interval or shared[1]
        for online, part, (tau, interval) in [
            ("actor", "", shared),
            *(
                (critics, part, pace)
                for critics in ("critics", "values")
                for part, pace in ((".main", shared), (".sub", own))
            ),
        ]:
            if self.state["n_updates"] % interval == 0:
                self.soft_update(f"{online}_target{part}", online + part, tau)

    # Acting

    @torch.no_grad()
    def act(self, obs, noise, playing, training):
        """The actions, and the exploration noise to carry on. `playing` keeps each row's task."""
        if training and self.state["n_updates"] == 0:
            return 2 * torch.rand(len(obs), self.n_actions) - 1, noise
        if training and self.options.normalize_obs and not self.options.normalize_by_warmup:
            self.observe(obs)
        o, tasks = self.options.subtasks, [self.options.subtasks.acting] * len(obs)
        if training and self.options.n_subtasks and o.acting == -1 and o.head_episodes:
            for row in range(len(obs)):
                if row not in playing:
                    draw = torch.rand(1).item() / o.head_episodes
                    playing[row] = int(draw * self.options.n_subtasks) if draw < 1 else -1
                tasks[row] = playing[row]
        return self.choose(obs, noise, training, self.options.deterministic_eval and not training, tasks)


class SAC(ActorCritic):
    defaults = SAC_DEFAULTS

    def __init__(self, policy, **options):
        super().__init__(policy, **options)
        first = [[of_task(self.options.alpha, task)] for task in self.tasks]
        self.state["log_alpha"] = tensor(first).log().requires_grad_()

    def actions(self, obs):
        """Each task's sample, all from one noise, and the mixer's weights."""
        (outputs, logits), weights = self.heads(obs, "actor", 2 * self.n_actions), None
        means = [output[:, : self.n_actions] for output in outputs]
        stds = [output[:, self.n_actions :].clamp(*LOG_STD_RANGE).exp() for output in outputs]
        if logits is not None:
            mu, sigma = torch.stack(means).detach(), torch.stack(stds).detach()
            if self.options.composition == "linear":
                weights = logits.softmax(0)
                variance, mean = (weights**2 * sigma**2).sum(0), (weights * mu).sum(0)
            else:
                weights = logits.sigmoid()
                variance = 1 / (weights / sigma**2).sum(0)
                mean = variance * (weights * mu / sigma**2).sum(0)
            means, stds = [*means, mean], [*stds, variance.sqrt().clamp(*np.exp(LOG_STD_RANGE))]
        noise, actions = torch.randn(len(obs), self.n_actions), []
        for mean, std in zip(means, stds, strict=True):
            z = mean + std * noise
            log_prob = (log_density(noise, 0, tensor(1)) - std.log() + 2 * z.cosh().log()).sum(
                1
            )  # tanh' = 1/cosh²
            actions.append(SimpleNamespace(mean=mean, std=std, pre_tanh=z, act=z.tanh(), log_prob=log_prob))
        return actions, weights

    def alpha(self, task):
        return self.state["log_alpha"][task, 0].detach().exp()

    def soft_value(self, obs, action, task, critics="critics"):
        log_prior = -action.act.square().sum(1) / 2 if self.options.action_prior == "normal" else 0
        return self.q(obs, action.act, task, critics).amin(0) - self.alpha(task) * (
            action.log_prob - log_prior
        )

    def next_values(self, obs):
        if self.options.value_network:
            return [self.critic(obs, None, task, 0, "values_target") for task in self.tasks]
        actions = self.actions(obs)[0]
        return [self.soft_value(obs, actions[task], task, "critics_target") for task in self.tasks]

    def penalty(self, action, task):
        o = self.options.penalties
        on_mean = of_task(o.mean, task) * action.mean.square().mean()
        return (
            super().penalty(action, task)
            + on_mean
            + of_task(o.log_std, task) * action.std.log().square().mean()
        )

    def after_actor(self, obs, actions, values, stats):
        o, alpha_loss = self.options, 0
        for task in self.tasks:
            log_prob = actions[task].log_prob.mean().detach()
            target = -self.n_actions if o.target_entropy is None else of_task(o.target_entropy, task)
            alpha_loss -= self.state["log_alpha"][task, 0] * (log_prob + target)
            stats[task] |= {"alpha": self.alpha(task), "entropy": -log_prob}
            if o.value_network:
                error = self.critic(obs, None, task, 0, "values") - values[task].detach()
                stats[task]["value_loss"] = error.square().mean() / 2
        if o.value_network:
            self.fit(sum(one["value_loss"] for one in stats), "values", o.critic_lr)
        if o.tune_alpha:
            self.step(alpha_loss, "log_alpha", lr=o.alpha_lr)
            self.clamp("log_alpha", np.log(o.min_alpha), np.log(o.max_alpha))

    def choose(self, obs, noise, training, deterministic, tasks):
        acts = [action.mean.tanh() if deterministic else action.act for action in self.actions(obs)[0]]
        return torch.stack([acts[task][row] for row, task in enumerate(tasks)]), noise


class DDPG(ActorCritic):
    defaults = DDPG_DEFAULTS

    def actions(self, obs, actor="actor"):
        (means, logits), weights = self.heads(obs, actor, self.n_actions), None
        if logits is not None:
            weights = logits.softmax(0)
            means = [*means, (weights * torch.stack(means).detach()).sum(0)]
        return [SimpleNamespace(pre_tanh=mean, act=mean.tanh()) for mean in means], weights

    def soft_value(self, obs, action, task, critics="critics"):
        return self.q(obs, action.act, task, critics).amin(0)

    def next_values(self, obs):
        actions = self.actions(obs, "actor_target")[0]
        return [self.soft_value(obs, actions[task], task, "critics_target") for task in self.tasks]

    def after_actor(self, obs, actions, values, stats):
        """DDPG has no further step."""

    def choose(self, obs, noise, training, deterministic, tasks):
        o = self.options
        actions = self.actions(obs, "actor_target" if o.evaluate_target and not training else "actor")[0]
        act = torch.stack([actions[task].act[row] for row, task in enumerate(tasks)])
        if deterministic:
            return act, noise
        sigma = linear_schedule(
            int(self.state["n_decisions"]), o.noise.sigma, o.noise.final_sigma, o.noise.anneal_steps
        )
        noise = (1 - o.noise.theta) * noise + sigma * torch.randn(act.shape)
        self.state["n_decisions"] += training * len(obs)
        return (act + noise).clamp(-1, 1), noise

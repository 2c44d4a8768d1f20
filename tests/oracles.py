"""What the families' oracles share, and how a policy is compared with one.

An oracle is an algorithm written out plainly from its formulas. It works on a copy of a policy's
`state_dict`, has its own table of defaults, and calls none of the package's code. It draws the same random
numbers in the same order as the policy, so under one seed the two must agree to rounding.
"""

import copy
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Space
from tianshou.data import Batch, ReplayBuffer
from tianshou.utils.torch_utils import policy_within_training_step
from torch.nn import Module
from torch.nn import functional as F

from tests.cases import with_small_sizes

OBSERVATIONS = Box(-np.inf, np.inf, (4,))
ACTIONS = Box(np.float32([-1, 0, 2]), np.float32([3, 0.5, 4]))


def tensor(array):
    return torch.as_tensor(np.array(array), dtype=torch.float32)


def linear_schedule(step, first, final, duration):
    share = min(step / duration, 1) if duration else 1
    return first if final is None else first + share * (final - first)


def layer_norm(x, eps=1e-5):
    return (x - x.mean(-1, keepdim=True)) / (x.var(-1, correction=0, keepdim=True) + eps).sqrt()


def gaussian(output):
    """The mean and standard deviation that a network's output stands for."""
    mean, log_std = output.chunk(2, -1)
    return mean, log_std.clamp(-10, 2).exp()


def log_density(x, mean, std):
    return -((x - mean) ** 2) / (2 * std**2) - std.log() - np.log(2 * np.pi) / 2


def kl(q, p):
    """KL(q ‖ p) in each dimension, between two (mean, standard deviation) pairs."""
    (q_mean, q_std), (p_mean, p_std) = q, p
    return (p_std / q_std).log() + (q_std**2 + (q_mean - p_mean) ** 2) / (2 * p_std**2) - 0.5


def mixture(output, size, read=gaussian):
    """The weights [B, K] and the list of Gaussians that a network's output stands for."""
    count = (output.shape[1] + 1) // (2 * size + 1)
    logits = torch.cat([torch.zeros(len(output), 1), output[:, 2 * size * count :]], 1)
    return logits.softmax(1), [read(output[:, 2 * size * k : 2 * size * (k + 1)]) for k in range(count)]


def mixture_noise(components, size, *rows, count=1):
    """For each of `count` samples [*rows, D + K]: normal noise, and then each component's Gumbel noise."""
    n = int(np.prod(rows))
    uniform = torch.rand(count, components, n) if components > 1 else torch.full((count, 1, n), 0.5)
    noise = torch.cat([torch.randn(count, n, size), -(-uniform.mT.log()).log()], -1)
    return noise.view(count, *rows, size + components)


def draw(weights, gaussians, noise):
    """Samples [B, D], and the log weights [B] of their components. Noise of zeros gives the mode."""
    size = gaussians[0][0].shape[1]
    rows, chosen = range(len(noise)), (weights.log() + noise[:, size:]).argmax(1)
    samples = torch.stack([mean + std * noise[:, :size] for mean, std in gaussians], 1)
    return samples[rows, chosen], weights[rows, chosen].log()


def mixture_log_density(x, weights, gaussians):
    densities = torch.stack([log_density(x, *one).sum(-1) for one in gaussians], -1)
    return (weights.log() + densities).logsumexp(-1)


def mixture_kl(q, p, within=kl):
    """Over the pair of a component and its sample."""
    (q_weights, q_gaussians), (p_weights, p_gaussians) = q, p
    each = torch.stack([within(*pair).sum(-1) for pair in zip(q_gaussians, p_gaussians, strict=True)], 1)
    return (q_weights * ((q_weights / p_weights).log() + each)).sum(1)


def expected_value(value, weights, gaussians, noise):
    """The mean of a sample's `value` over the `noise`, with the weights' gradient by REINFORCE."""
    samples, scores = zip(*(draw(weights, gaussians, one) for one in noise), strict=True)
    values = list(map(value, samples))
    gap, score = (values[0] - values[-1]).detach(), scores[0] - scores[-1]
    return sum(values) / len(values) + gap * (score - score.detach()) / 2


def in_env_units(act):
    return ACTIONS.low + (np.asarray(act) + 1) / 2 * (ACTIONS.high - ACTIONS.low)


class Oracle:
    """Layers, optimiser steps and normalisers, on tensors that are named as in the policy's `state_dict`."""

    replays = True

    def __init__(self, policy, defaults, options):
        self.options = SimpleNamespace(**defaults | options)
        self.state = {name: value.clone() for name, value in policy.state_dict().items()}
        self.weights = [name for name, _ in policy.named_parameters()]
        for name in self.weights:
            self.state[name].requires_grad_()
        self.moments = copy.deepcopy(optimizer_state(policy))
        self.seen = {}

    def layers(self, network):
        """The names of a network's linear and convolutional layers, in order."""
        names = [name for name in self.state if name.startswith(f"{network}.") and name.endswith(".weight")]
        return [name.removesuffix(".weight") for name in names if self.state[name].ndim > 1]

    def linear(self, x, layer, member=None):
        weight, bias = self.state[f"{layer}.weight"], self.state.get(f"{layer}.bias", 0)
        return x @ weight.T + bias if member is None else x @ weight[member] + bias[member, 0]

    def convolve(self, x, layer, **settings):
        return F.conv2d(x, self.state[f"{layer}.weight"], self.state.get(f"{layer}.bias"), **settings)

    def mlp(self, x, network, widths, activation=F.relu, member=None):
        *hidden, last = self.layers(network)
        for layer, width in zip(hidden, widths, strict=True):
            x = activation(self.linear(x, layer, member))
            assert x.shape[-1] == width
        return self.linear(x, last, member)

    def step(self, loss, networks, rule=torch.optim.Adam, max_norm=None, moments=None, **settings):
        """One step for the weights whose names begin with any of `networks`.

        They are replaced, not changed in place, so a loss from before the step keeps its old gradient.
        """
        names = [name for name in self.weights if name.startswith(networks)]
        found = torch.autograd.grad(
            loss, [self.state[n] for n in names], allow_unused=True, retain_graph=True
        )
        gradients = {name: grad for name, grad in zip(names, found, strict=True) if grad is not None}
        norm = sum(grad.square().sum() for grad in gradients.values()).sqrt()
        factor = 1 if max_norm is None else min(1, max_norm / (norm + 1e-6))
        self.state |= {name: self.state[name].detach().clone().requires_grad_() for name in gradients}
        optim = rule([self.state[name] for name in gradients], **settings)
        for name, grad in gradients.items():
            self.state[name].grad = factor * grad
            optim.state[self.state[name]] = (self.moments if moments is None else moments).setdefault(
                name, {}
            )
        optim.step()

    def novelty(self, steps, obs_next):
        """The bonus for observations [..., B, O], as long as all `steps` paid alike and none terminated."""
        if any(step.terminated for step in steps) or np.ptp([x.rew / x.info.skill_steps for x in steps]):
            return 0
        rows = self.normalize(obs_next)
        nearest = (rows[..., None, :] - rows[..., None, :, :]).norm(dim=-1).sort().values[..., 1]
        return self.options.novelty * (nearest / nearest.mean() - 1)

    def clamp(self, name, low, high):
        self.state[name].detach().clamp_(low, high)

    def soft_update(self, target, online, tau):
        for name in self.weights:
            if name.startswith(f"{target}."):
                old, new = self.state[name], self.state[online + name.removeprefix(target)]
                self.state[name] = ((1 - tau) * old + tau * new).detach()

    def observe(self, rows, normalizer="observations.standardizer", min_std=0.0):
        """Compute a normaliser's statistics afresh, from every row that it has been given."""
        seen = self.seen[normalizer] = torch.cat([self.seen.get(normalizer, rows[:0]), rows])
        variance = seen.var(0, correction=0)
        std = variance.sqrt().clamp(min=min_std)
        statistics = {
            "count": torch.tensor(len(seen)),
            "mean": seen.mean(0),
            "variance": variance,
            "std": std,
            "clip": tensor(clip_of(normalizer)),
        }
        self.state |= {f"{normalizer}.{name}": value for name, value in statistics.items()}

    def normalize(self, x, normalizer="observations.standardizer"):
        clip = clip_of(normalizer) if self.state[f"{normalizer}.count"] else np.inf
        return ((x - self.state[f"{normalizer}.mean"]) / self.state[f"{normalizer}.std"]).clamp(-clip, clip)

    def reward_scale(self, steps, peak, heads):
        """The factor on rewards and the bound on their size, for a replay of `steps` whose rewards only grow.

        If the factor changes, the outputs of the networks named in `heads` and a tuned α change with it.
        """
        if self.options.reward_scale:
            return self.options.reward_scale, np.inf
        names = "reward_scaler.second", "reward_scaler.largest"
        before = min(10 * self.state[names[0]], self.state[names[1]])
        second, largest = tensor(sorted(abs(step.rew) for step in steps)[-2:])
        if not largest:
            return 1.0, np.inf
        second = second or largest
        self.state |= dict(zip(names, (second, largest), strict=True))
        unit = min(10 * second, largest)
        if before:
            for head in heads:
                for name in (f"{self.layers(head)[-1]}.{part}" for part in ("weight", "bias")):
                    self.state[name].detach().mul_(before / unit)
            if getattr(self.options, "tune_alpha", False):
                self.scale_alpha(before / unit)
        return peak / unit, 100 * second

    def scale_alpha(self, factor):
        """Within its bounds. Its gradient is proportional to it, so Adam's moments follow."""
        old, moments = self.state["alpha.log_value"].detach().exp(), self.moments["alpha.log_value"]
        new = (old * factor).clamp(self.options.min_alpha, getattr(self.options, "max_alpha", None))
        self.state["alpha.log_value"].detach().copy_(new.log())
        moments["exp_avg"] *= new / old
        moments["exp_avg_sq"] *= (new / old) ** 2


def clip_of(normalizer):
    return torch.finfo().max if normalizer == "action_standardizer" else 10.0


def discount_of(step, gamma, horizon):
    """γ is for a whole skill of `horizon` steps."""
    return gamma ** (step.info.skill_steps / horizon) if "info" in step and horizon > 1 else gamma


# Preparing a comparison


def scrambled(policy, gradient=0.01):
    """`policy` as if in mid-training: no two networks are equal, no bias is 0, and the optimisers have run.

    Adam's first step is the sign of the gradient, which would hide its size and magnify its rounding. So each
    optimiser is first given a `gradient` that is small beside the real ones and large beside their rounding.
    """
    before = copy.deepcopy(policy.state_dict())
    for optim in policy.optimizers().values():
        for weight in optim.param_groups[0]["params"]:
            weight.grad = torch.full_like(weight, gradient)
        optim.step()
    policy.load_state_dict(before)
    for name, weight in policy.named_parameters():
        if "alpha" not in name and "beta" not in name:
            weight.detach().add_(torch.randn_like(weight) * min(0.2, 2 / weight.numel() ** 0.5))
    return policy


def set_state(policy, **entries):
    policy.load_state_dict(policy.state_dict() | {name: torch.as_tensor(x) for name, x in entries.items()})


def random_observations(space, count):
    """Pixels, or numbers whose columns each have a mean and a spread of their own."""
    if isinstance(space, Dict):
        return {key: random_observations(part, count) for key, part in space.items()}
    if space.dtype == np.uint8:
        return np.random.randint(256, size=(count, *space.shape), dtype=np.uint8)
    columns = np.arange(space.shape[-1])
    return np.float32(np.random.randn(count, *space.shape) * (0.5 + columns / 2) + 1 - columns)


EPISODES = [(6, "truncated"), (2, "truncated"), (4, "terminated"), (1, "terminated"), (3, "running")]


def random_transitions(observe, action_size=3, limit=1.0):
    """The 16 steps of `EPISODES`, whose observations come from `observe(count)`. Step 9 pays most, -5."""
    steps = []
    for length, ending in EPISODES:
        obs = observe(length + 1)
        for t in range(length):
            ends = {name: t == length - 1 and ending == name for name in ("terminated", "truncated")}
            act = np.float32(np.random.uniform(-limit, limit, action_size))
            rew = -5.0 if len(steps) == 9 else np.random.uniform(-1, 2)
            steps.append(Batch(obs=obs[t], act=act, rew=rew, obs_next=obs[t + 1], **ends))
    return steps


# Batches of those steps. The first has no termination in sight.
BATCHES = [[0, 4, 5, 7, 2], [11, 9, 12, 5, 14, 1, 10], [15, 8, 12, 3, 3, 13], [6, 11, 7, 0, 10]]


def buffer_of(steps):
    buffer = ReplayBuffer(len(steps) + 1)
    for step in steps:
        buffer.add(step)
    return buffer


# Comparing


@contextmanager
def training(policy):
    with policy_within_training_step(policy.train()):
        yield


def same_noise(ours, plain):
    """The results of two functions, each called under one new seed."""
    results, seed = [], np.random.randint(2**31)
    for function in (ours, plain):
        torch.manual_seed(seed)
        np.random.seed(seed)
        results.append(function())
    return results


def optimizer_state(policy):
    names = {weight: name for name, weight in policy.named_parameters()}
    return {names[w]: state for optim in policy.optimizers().values() for w, state in optim.state.items()}


def assert_close(actual, expected, what, rtol=1e-4, atol=1e-6):
    """To within `rtol` of the largest entry, as a sum's rounding follows its largest term."""
    actual, expected = (
        np.asarray(x.detach() if torch.is_tensor(x) else x, float) for x in (actual, expected)
    )
    assert actual.shape == expected.shape, what
    if not np.array_equal(actual, expected):
        assert np.abs(actual - expected).max() <= atol + rtol * np.abs(expected).max(), what


def assert_same_state(policy, oracle, rtol=1e-5):
    """All weights, targets, statistics and counters, and the optimisers' running means of the gradients."""
    for name, state in (moments := optimizer_state(policy)).items():
        key = "exp_avg" if "exp_avg" in state else "square_avg"
        assert_close(state[key], oracle.moments[name][key], f"gradient of {name}", 20 * rtol, atol=1e-7)
    assert moments.keys() == oracle.moments.keys()
    for name, value in policy.state_dict().items():
        assert_close(value, oracle.state[name], name, rtol)


def assert_same_update(policy, oracle, ours, plain, rtol=1e-5):
    """Call `ours`, which updates the policy, and `plain`, which updates the oracle and gives its losses."""
    # A recording takes longer than the rest, so only the first update of a comparison is replayed.
    policy.backend, oracle.replays = "auto" if oracle.replays else "torch", False
    with training(policy):
        stats, expected = same_noise(ours, plain)
    for name, value in expected.items():
        assert_close(getattr(stats, name), value, name, 10 * rtol, atol=1e-5)
    assert_same_state(policy, oracle, rtol)


def assert_same_replay_updates(policy, oracle, steps, batches=BATCHES):
    """Updates on `batches`, of which every second one has weights, as from a prioritised buffer."""
    buffer = buffer_of(steps)

    def compare(rows, weighted):
        batch, weight = buffer[rows], np.random.uniform(0.2, 1, len(rows)) if weighted else np.ones(len(rows))
        if weighted:
            batch.weight = weight.copy()
        assert_same_update(
            policy,
            oracle,
            lambda: policy.learn(policy.process_fn(batch, buffer, rows)),
            lambda: oracle.update(steps, rows, tensor(weight)),
        )
        if weighted:
            assert_close(batch.weight, oracle.priorities, "priorities")

    for number, rows in enumerate(batches):
        compare(np.array(rows), weighted=number % 2)


def assert_same_scaled_updates(policy, oracle, steps):
    """For a learner that scales its rewards, which grow after one update. Episodes end inside skills."""
    for step in steps:
        step.info = Batch(skill_steps=2 if step.terminated or step.truncated else policy.steps_per_action)
    early = [Batch(step, rew=0.7 * step.rew) for step in steps]
    assert_same_replay_updates(policy, oracle, early, BATCHES[:1])
    assert_same_replay_updates(policy, oracle, steps, BATCHES[1:])


def assert_same_searching_updates(policy, oracle, steps, pay):
    """Every step pays the same and none terminates, until one finds more. Episodes end inside skills."""
    for step in steps:
        step.truncated, step.terminated = step.truncated or step.terminated, False
        step.info = Batch(skill_steps=2 if step.truncated else policy.steps_per_action)
        step.rew = pay * step.info.skill_steps
    assert_same_replay_updates(policy, oracle, steps, BATCHES[:2])
    steps[4].rew += 1
    assert_same_replay_updates(policy, oracle, steps, BATCHES[2:3])


def assert_drawn_from(counts, probabilities):
    """Each count is within five standard deviations of its mean, and what cannot occur never does."""
    expected = counts.sum() * probabilities
    assert not counts[probabilities == 0].any()
    assert (np.abs(counts - expected) <= 5 * np.sqrt(expected) + 4).all()


def check(compare, options, small=None):
    """`compare(policy's options, oracle's options)` must pass, and fail if the oracle misses the last option.

    That control proves that the option acts on this data. A case with any options also takes the `small`
    ones, and the case without any runs the true defaults.
    """

    @with_small_sizes
    def seeded_compare(known):
        torch.manual_seed(0)
        np.random.seed(0)
        base = small if small and options else {}
        compare(base | options, base | known)

    seeded_compare(options)
    if options:
        in_torch = patch.object(Oracle, "replays", False)
        with in_torch, pytest.raises(Exception):  # noqa: B017 (a layer may be missing)
            seeded_compare(dict(list(options.items())[:-1]))


def each_case(*cases):
    def name(options):
        shown = {key: type(x).__name__ if isinstance(x, Module | Space) else x for key, x in options.items()}
        return ",".join(f"{key}={value}" for key, value in shown.items()) or "defaults"

    return pytest.mark.parametrize("options", cases, ids=name)

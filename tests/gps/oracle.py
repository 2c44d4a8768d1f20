"""MDGPS from its formulas, one condition and one step at a time, in NumPy.

A linear-Gaussian model is a list with a (gain, offset, covariance) for each step. Rollouts are [T, N, D].
"""

import numpy as np
import torch
from numpy.linalg import inv
from sklearn.mixture import GaussianMixture

from tests.oracles import ACTIONS, Oracle, tensor

DEFAULTS = {
    "normalize_obs": True,
    "initial_std": 0.25,
    "noise_width": 2.0,
    "convexify": True,
    "window": 20,
    "max_clusters": None,
    "policy_prior": "neighbours",
    "reference": "policy",
    "kl_step": 0.5,
    "step_rule": "laplace",
    "width": 128,
    "depth": 2,
    "predicted_states": 8,
    "fit_updates": 2000,
    "lr": 1e-3,
    "weight_decay": 0.0,
    "deterministic_eval": True,
}
CENTRE, HALF_RANGE = (ACTIONS.high + ACTIONS.low) / 2, (ACTIONS.high - ACTIONS.low) / 2
NEIGHBOURS = 30  # the test gives the policy as few, or every step would be near every other


def neighbour_prior(points, idle_gain):
    """Their moments, and for each input a pair of points in which it alone varies, worth 3 rollouts."""
    cov = np.cov(points.T, bias=True)
    for i, direction in enumerate(np.hstack([np.eye(idle_gain.shape[1]), idle_gain.T])):
        cov = cov + (0.01 * points[:, i].var() + 1e-8) * np.outer(direction, direction)
    return points.mean(0), 3 * cov, 1, 3


def conditioned(points, prior, n_in, ridge):
    """The law of b given a, from points [a; b] and a normal-inverse-Wishart prior."""
    (prior_mean, scatter, m, n0), n, mean = prior, len(points), points.mean(0)
    pull = n * m / (n + m) * np.outer(mean - prior_mean, mean - prior_mean)
    joint = ((points - mean).T @ (points - mean) + scatter + pull) / (n + n0)
    inputs = joint[:n_in, :n_in] + ridge * np.eye(n_in)
    gain = joint[n_in:, :n_in] @ inv(inputs)
    return gain, mean[n_in:] - gain @ mean[:n_in], joint[n_in:, n_in:] - gain @ inputs @ gain.T


def marginals(controller, dynamics, start):
    """The mean and covariance of [x; u] at each step."""
    (mean, cov), found = start, []
    for (gain, offset, noise), (f_z, f, omega) in zip(controller, dynamics, strict=True):
        z_mean = np.concatenate([mean, gain @ mean + offset])
        z_cov = np.block([[cov, cov @ gain.T], [gain @ cov, gain @ cov @ gain.T + noise]])
        found.append((z_mean, z_cov))
        mean, cov = f_z @ z_mean + f, f_z @ z_cov @ f_z.T + omega
    return found


def expected_cost(controller, dynamics, cost, start):
    return sum(
        constant + gradient @ mean + mean @ hessian @ mean / 2 + np.trace(hessian @ cov) / 2
        for (hessian, gradient, constant), (mean, cov) in zip(
            cost, marginals(controller, dynamics, start), strict=True
        )
    )


def trajectory_kl(controller, reference, dynamics, start):
    total, n_x = 0, len(start[0])
    for (gain, offset, cov), (ref_gain, ref_offset, ref_cov), (z_mean, z_cov) in zip(
        controller, reference, marginals(controller, dynamics, start), strict=True
    ):
        precision, slope = inv(ref_cov), ref_gain - gain
        gap = slope @ z_mean[:n_x] + ref_offset - offset
        spread = np.trace(precision @ cov) + np.trace(slope.T @ precision @ slope @ z_cov[:n_x, :n_x])
        volume = np.log(np.linalg.det(ref_cov) / np.linalg.det(cov))
        total += max(0, (volume - len(cov) + spread + gap @ precision @ gap) / 2)
    return total


def backward_pass(dynamics, cost, reference, eta):
    """The best controller for this η, or None if there is no minimum."""
    n_u, n_x = reference[0][0].shape
    v_xx, v_x, controller = np.zeros((n_x, n_x)), np.zeros(n_x), []
    for t in reversed(range(len(cost))):
        (f_z, f, _), (hessian, gradient, _), (ref_gain, ref_offset, ref_cov) = (
            dynamics[t],
            cost[t],
            reference[t],
        )
        e, precision = np.hstack([-ref_gain, np.eye(n_u)]), inv(ref_cov)
        q_zz = (hessian + eta * e.T @ precision @ e) / eta + f_z.T @ v_xx @ f_z
        q_z = (gradient - eta * e.T @ precision @ ref_offset) / eta + f_z.T @ (v_x + v_xx @ f)
        q_zz = (q_zz + q_zz.T) / 2
        if np.linalg.eigvalsh(q_zz[n_x:, n_x:]).min() <= 0:
            return None
        cov = inv(q_zz[n_x:, n_x:])
        gain, offset = -cov @ q_zz[n_x:, :n_x], -cov @ q_z[n_x:]
        v_xx, v_x = q_zz[:n_x, :n_x] + q_zz[:n_x, n_x:] @ gain, q_z[:n_x] + q_zz[:n_x, n_x:] @ offset
        controller.insert(0, (gain, offset, cov))
    return controller


def search(dynamics, cost, reference, start, trial, budget):
    """A controller whose KL is within a tenth of the budget, with its η and that KL."""
    low, high = 1e-8, 1e16
    for _ in range(50):
        eta, retry = trial, 0
        while (controller := backward_pass(dynamics, cost, reference, eta)) is None:
            eta, retry = trial + 1e-4 * 2**retry, retry + 1
        kl = trajectory_kl(controller, reference, dynamics, start)
        if abs(kl - budget) < 0.1 * budget:
            break
        if kl < budget:
            high, trial = eta, max(np.sqrt(low * eta), eta / 10)
        else:
            low, trial = eta, min(np.sqrt(eta * high), 10 * eta)
    return controller, eta, kl


class MDGPS(Oracle):
    def __init__(self, policy, derivatives, **options):
        """`derivatives(z, t)` gives the cost's value, gradient and Hessian."""
        super().__init__(policy, DEFAULTS, options)
        o, self.derivatives = self.options, derivatives
        (self.n_x,), (self.n_u,) = policy.observation_space.shape, ACTIONS.shape
        self.variance = (o.initial_std * np.float64(HALF_RANGE)) ** 2
        first = np.zeros((self.n_u, self.n_x)), CENTRE, np.diag(self.variance)
        self.controllers = [[first] * o.episode_length] * o.n_conditions
        self.eta, self.multiplier, self.previous = [1.0] * o.n_conditions, 1.0, None
        self.history = [np.zeros((o.episode_length, 0, self.n_x + self.n_u))] * o.n_conditions

    def network(self, x):
        output = self.mlp(self.normalize(tensor(x)), "network", [self.options.width] * self.options.depth)
        return tensor(CENTRE) + tensor(HALF_RANGE) * output

    def mean_action(self, x):
        return self.network(x).detach().double().numpy()

    # Acting

    def rollout_noise(self, seed):
        """[T, dU]: white noise under a Gaussian kernel, mirrored at the ends."""
        o = self.options
        noise = np.random.default_rng(seed).standard_normal((o.episode_length, self.n_u))
        if o.noise_width:
            radius = int(4 * o.noise_width + 0.5)
            kernel = np.exp(-((np.arange(-radius, radius + 1) / o.noise_width) ** 2) / 2)
            padded = np.pad(noise, [(radius, radius), (0, 0)], mode="symmetric")
            noise = np.array(
                [kernel @ padded[t : t + len(kernel)] / kernel.sum() for t in range(o.episode_length)]
            )
        return noise / noise.std(0)

    def explore(self, x, condition, t, noise):
        gain, offset, cov = self.controllers[condition][t]
        return gain @ x + offset + np.linalg.cholesky(cov) @ noise[t]

    def evaluate(self, x):
        noise = (
            0
            if self.options.deterministic_eval
            else torch.randn(len(x), self.n_u, dtype=torch.float64).numpy()
        )
        return self.mean_action(x) + np.sqrt(self.variance) * noise

    # Models

    def mixture_priors(self, points, pools):
        """A prior for each condition and step of `points`, from a mixture on that condition's pool."""
        o, pools = self.options, [pool.reshape(-1, pool.shape[-1]) for pool in pools]
        (n, size), priors = pools[0].shape, []
        order, clusters = torch.randperm(n).numpy(), min(o.max_clusters or 20, max(2, n // 40))
        for own, pool in zip(points, pools, strict=True):
            mixture = GaussianMixture(clusters, tol=1e-2, random_state=int(torch.randint(2**31, ()))).fit(
                pool[order]
            )
            priors.append([])
            for shares in (
                mixture.predict_proba(own.reshape(-1, size)).reshape(len(own), -1, clusters).mean(1)
            ):
                mean = shares @ mixture.means_
                cov = sum(
                    share * (own_cov + np.outer(own_mean - mean, own_mean - mean))
                    for share, own_mean, own_cov in zip(
                        shares, mixture.means_, mixture.covariances_, strict=True
                    )
                )
                priors[-1].append((mean, cov, 1, (n - 2 - size) / n))
        return priors

    def transitions(self, z):
        return np.concatenate([z[:-1], z[1:, :, : self.n_x]], -1)

    def find_neighbours(self, rollouts, windows):
        """For each condition and step, the transitions that start nearest to its mean state, in order."""
        pool = np.concatenate([np.vstack(self.transitions(z)) for z in windows])
        pool = pool[torch.randperm(len(pool)).numpy()]
        states = pool[:, : self.n_x]

        def nearest(x):
            return pool[np.argsort(np.linalg.norm((states - x) / states.std(0), axis=1))[:NEIGHBOURS]]

        return [[nearest(step[:, : self.n_x].mean(0)) for step in z] for z in rollouts]

    def fit_dynamics(self, rollouts, windows, near):
        points, size = [self.transitions(z) for z in rollouts], self.n_x + self.n_u
        if self.options.max_clusters:
            priors = self.mixture_priors(points, [self.transitions(z) for z in windows])
        else:
            priors = [[neighbour_prior(step, np.eye(self.n_x, size)) for step in own[:-1]] for own in near]
        last = np.zeros((self.n_x, size)), np.zeros(self.n_x), np.zeros((self.n_x, self.n_x))
        return [
            [*(conditioned(step, prior, size, 1e-6) for step, prior in zip(*pair, strict=True)), last]
            for pair in zip(points, priors, strict=True)
        ]

    def linearize_policy(self, rollouts, windows, near):
        def with_actions(z):
            return np.concatenate([z[..., : self.n_x], self.mean_action(z[..., : self.n_x])], -1)

        o, points = self.options, [with_actions(z) for z in rollouts]
        if o.policy_prior == "neighbours":
            no_gain = np.zeros((self.n_u, self.n_x))
            priors = [[neighbour_prior(with_actions(step), no_gain) for step in own] for own in near]
        elif o.policy_prior == "constant":
            prior = 0, 1e-4 * np.diag([1] * self.n_x + [1e-5] * self.n_u), 0, 1e-4
            priors = [[prior] * o.episode_length] * o.n_conditions
        else:
            pools = points if o.policy_prior == "mixture" else [with_actions(z) for z in windows]
            priors = self.mixture_priors(points, pools)
        models = [[] for _ in rollouts]
        for m, t in np.ndindex(o.n_conditions, o.episode_length):
            gain, offset, cov = conditioned(points[m][t], priors[m][t], self.n_x, 1e-8 if t == 0 else 0)
            models[m].append((gain, offset, cov * (o.policy_prior != "neighbours") + np.diag(self.variance)))
        return models

    def expand_cost(self, rollouts):
        """A (Hessian, gradient, constant) for each step, about 0."""
        cost = []
        for t, points in enumerate(rollouts):
            terms = []
            for z in points:
                value, gradient, hessian = self.derivatives(z, t)
                if self.options.convexify:
                    scales, axes = np.linalg.eigh(hessian)
                    hessian = axes @ np.diag(np.maximum(scales, 0)) @ axes.T
                    hessian[: self.n_x, : self.n_x] += self.damping(z, t, gradient, hessian)
                terms.append((hessian, gradient - hessian @ z, value - gradient @ z + z @ hessian @ z / 2))
            cost.append([np.mean(parts, 0) for parts in zip(*terms, strict=True)])
        return cost

    def damping(self, z, t, gradient, hessian):
        """What shortens the state's Newton step to its best share, and leaves the directions across it."""
        gradient, hessian = gradient[: self.n_x], hessian[: self.n_x, : self.n_x]
        step = np.pad(-inv(hessian + 1e-8 * np.eye(self.n_x)) @ gradient, (0, self.n_u))
        share = min(2 ** (-np.arange(64) / 2), key=lambda share: self.derivatives(z + share * step, t)[0])
        return (1 / share - 1) * np.outer(gradient, gradient) / -(gradient @ step[: self.n_x])

    # Learning

    def with_predicted_states(self, rollouts, dynamics, starts, near):
        n_x, shape = self.n_x, (*rollouts.shape[:2], self.options.predicted_states)
        drawn, states = torch.randint(NEIGHBOURS, shape).numpy(), np.empty((*shape, n_x))
        for m, controller in enumerate(self.controllers):
            for t, (mean, _) in enumerate(marginals(controller, dynamics[m], starts[m])):
                states[m, t] = mean[:n_x] + (near[m][t] - near[m][t].mean(0))[drawn[m, t], :n_x]
        return np.concatenate([rollouts[..., :n_x], states], 2)

    def fit_network(self, rollouts, batch_size, updates):
        o, data = self.options, []
        for m, t, n in np.ndindex(rollouts.shape[:3]):
            x, (gain, offset, cov) = rollouts[m, t, n, : self.n_x], self.controllers[m][t]
            data.append((x, gain @ x + offset, inv(cov)))
        states, targets, precisions = map(np.array, zip(*data, strict=True))
        self.variance = 1 / np.diag(precisions.mean(0))

        def loss(rows):
            error = self.network(states[rows]) - tensor(targets[rows])
            return torch.einsum("bi,bij,bj->b", error, tensor(precisions[rows]), error).mean() / 2

        for rows in torch.randint(len(data), (updates, batch_size)).numpy():
            self.step(loss(rows), "network.", lr=o.lr, weight_decay=o.weight_decay)
        return loss(slice(None))

    def update(self, rollouts, batch_size, repeat):
        """One iteration, on the rollouts [M, T, N, D] of all conditions."""
        o, conditions = self.options, range(len(rollouts))
        windows = [
            np.concatenate(pair, 1)[:, : o.window] for pair in zip(rollouts, self.history, strict=True)
        ]
        near = self.find_neighbours(rollouts, windows)
        dynamics, costs = self.fit_dynamics(rollouts, windows, near), [self.expand_cost(z) for z in rollouts]
        starts = [
            (
                z[0, :, : self.n_x].mean(0),
                np.diag(np.maximum(window[0, :, : self.n_x].var(0), 1e-6)),
            )
            for z, window in zip(rollouts, windows, strict=True)
        ]
        self.history = windows

        def model_cost(controllers):
            return np.mean(
                [expected_cost(controllers[m], dynamics[m], costs[m], starts[m]) for m in conditions]
            )

        if self.state["n_updates"] == 0:
            if o.normalize_obs:
                self.observe(tensor(rollouts[..., : self.n_x]).flatten(0, 2), min_std=1e-3)
            self.fit_network(rollouts, batch_size, repeat * o.fit_updates)
        references = (
            self.linearize_policy(rollouts, windows, near) if o.reference == "policy" else self.controllers
        )

        values = [self.derivatives(rollouts[index], index[1])[0] for index in np.ndindex(rollouts.shape[:3])]
        sampled = o.episode_length * np.mean(values)
        now = model_cost(references) if o.step_rule == "laplace" else sampled
        if self.previous is not None:
            before, foreseen = self.previous
            predicted, actual = before - foreseen, before - now
            factor = np.clip(predicted / (2 * max(1e-4, predicted - actual)), 0.1, 5)
            self.multiplier = np.clip(self.multiplier * factor, 0.5, 3)

        budget = o.kl_step * self.multiplier * o.episode_length
        found = [
            search(dynamics[m], costs[m], references[m], starts[m], self.eta[m], budget) for m in conditions
        ]
        self.controllers, self.eta, kl = zip(*found, strict=True)
        self.previous = now, model_cost(self.controllers)
        states = self.with_predicted_states(rollouts, dynamics, starts, near)
        fit_loss = self.fit_network(states, batch_size, repeat * o.fit_updates)
        self.state["n_updates"] += 1
        self.record()
        return {
            "sampled_cost": sampled,
            "predicted_cost": self.previous[1],
            "kl": np.mean(kl) / o.episode_length,
            "multiplier": self.multiplier,
            "fit_loss": fit_loss,
            "policy_std": np.sqrt(self.variance).mean(),
        }

    def record(self):
        """Put all that is carried over in `state`, under the policy's names."""
        for part, name in enumerate(("gains", "offsets", "covs")):
            self.state[name] = np.array(
                [[step[part] for step in controller] for controller in self.controllers]
            )
        count = self.history[0].shape[1]
        self.state["history"] = np.pad(
            self.history, [(0, 0), (0, 0), (0, self.options.window - count), (0, 0)]
        )
        self.state |= {"n_remembered": count, "eta": self.eta, "multiplier": self.multiplier}
        self.state |= {
            "variance": self.variance,
            "last_cost": self.previous[0],
            "predicted_cost": self.previous[1],
        }

"""MDGPS: improve a local controller for each condition by LQR, then teach them all to one network."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from tianshou.data import Batch
from torch import Tensor, nn

from tianshou_ext.algorithms.gps import fitting, lqr, neighbours, rollouts
from tianshou_ext.algorithms.gps.config import MDGPSConfig
from tianshou_ext.algorithms.gps.expansion import Cost, derivatives, expand_cost
from tianshou_ext.algorithms.gps.models import LinearGaussian, Moments, apply, pick
from tianshou_ext.core.backend import Backend
from tianshou_ext.core.policy import Learner, configure, require_box, require_finite
from tianshou_ext.errors import InputError, require
from tianshou_ext.host import OnPolicyBase, TrainingStats
from tianshou_ext.host.batches import batch_of
from tianshou_ext.host.spaces import bounded_dims
from tianshou_ext.host.updates import MOST_IN_BULK
from tianshou_ext.nn.devices import usable_device
from tianshou_ext.nn.mlp import mlp
from tianshou_ext.nn.observations import ObservationPreprocessor
from tianshou_ext.nn.optim import adam, gradient_step

LEAST_START_VARIANCE = 1e-6
MULTIPLIER_RANGE = 0.5, 3.0  # of the factor on kl_step
PAPER_CLUSTERS = 20


@dataclass(kw_only=True)
class MDGPSStats(TrainingStats):
    sampled_cost: float
    predicted_cost: float
    kl: float
    eta: float
    multiplier: float
    fit_loss: float
    policy_std: float


class MDGPSPolicy(Learner, OnPolicyBase):
    """Minimises  E Σ cost(x, u, t)  with controllers p held to  Σ KL(p ‖ π) ≤ ε,  then fits π to them.

    From Montgomery and Levine, "Guided Policy Search via Approximate Mirror Descent", NeurIPS 2016. An update
    takes the same number of whole rollouts, 2 or more, from each of the `Conditions`. In training the
    controllers act; otherwise the network π does. The environment's reward is never read.

    Args:
        cost: cost(x, u, t), a torch scalar for one state [dX], action [dU] and step. A file cannot hold it:
            to train a loaded policy further, set its `cost`.
        network: your own, from standardised states [B, dX] to actions [B, dU], with the bounds at ±1.
        options: the fields of `MDGPSConfig`. `episode_length` and `n_conditions` are needed.
    """

    recorded_buffers = ("history", "n_remembered")
    updates_on_tape = True
    config: MDGPSConfig
    centre: Tensor
    half_range: Tensor
    gains: Tensor
    offsets: Tensor
    covs: Tensor
    eta: Tensor
    multiplier: Tensor
    variance: Tensor
    last_cost: Tensor
    predicted_cost: Tensor
    history: Tensor
    n_remembered: Tensor

    def __init__(
        self,
        *,
        observation_space: gym.Space,
        action_space: gym.Space,
        cost: Cost | None = None,
        network: nn.Module | None = None,
        device: str | torch.device = "cpu",
        backend: Backend = "auto",
        **options: Any,
    ) -> None:
        config, box = configure(MDGPSConfig, options), require_box(action_space)
        super().__init__(
            {"network": network},
            observation_space=observation_space,
            action_space=box,
            action_bound_method=None,
        )
        self.config, self.observations = config, ObservationPreprocessor(observation_space, config.obs_keys)
        require(not self.observations.images, "MDGPS fits linear models to a state, and cannot use images")
        require(not str(device).startswith("mps"), "MDGPS needs float64, which mps lacks: use the CPU")
        self.refuse_idle_options()
        device = usable_device(device)
        require(config.episode_length, "episode_length is needed: the number of steps in every episode")
        self.horizon, self.n_states, self.n_actions = (
            int(config.episode_length or 0),
            self.observations.size,
            math.prod(box.shape),
        )
        require(config.n_conditions, "n_conditions is needed: the number of training conditions")
        self.cost, self.n_conditions = cost, int(config.n_conditions or 0)
        if cost is not None:
            trial = torch.ones(1, 2, 1, self.n_states + self.n_actions, dtype=torch.float64, device=device)
            derivatives(cost, trial, self.n_states)
        self.network = network or mlp(self.n_states, [config.width] * config.depth, self.n_actions)
        self._register_state(box)
        self.to(device).backend = backend
        shape = tuple(self.network(self.tensor(torch.zeros(2, self.n_states))).shape)
        require(shape == (2, self.n_actions), f"the network must give [B, {self.n_actions}], not {shape}")
        self.optim = adam(self.network.parameters(), config.lr, weight_decay=config.weight_decay)

    def _register_state(self, box: gym.spaces.Box) -> None:
        bounded = bounded_dims(box).ravel()
        low, high = (torch.tensor(np.where(bounded, x.ravel(), y)) for x, y in ((box.low, -1), (box.high, 1)))
        centre, half_range = (high + low) / 2, (high - low) / 2
        self.register_buffer("centre", centre.float(), persistent=False)
        self.register_buffer("half_range", half_range.float(), persistent=False)
        c, n_x, n_u = self.config, self.n_states, self.n_actions
        shape, variance = (self.n_conditions, self.horizon), (c.initial_std * half_range) ** 2
        state = {
            "gains": torch.zeros(*shape, n_u, n_x),
            "offsets": centre.repeat(*shape, 1),
            "covs": variance.diag().repeat(*shape, 1, 1),
            "eta": torch.ones(self.n_conditions),
            "multiplier": torch.ones(()),
            "variance": variance,
            "last_cost": torch.zeros(()),
            "predicted_cost": torch.zeros(()),
            "history": torch.zeros(*shape, c.window, n_x + n_u),
        }
        for name, tensor in state.items():
            self.register_buffer(name, tensor.double())
        self.register_buffer("n_remembered", torch.tensor(0))

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "cost" and isinstance(value, nn.Module):
            value = partial(value)  # or its weights would be saved as ours
        super().__setattr__(name, value)

    @property
    def controllers(self) -> LinearGaussian:
        return LinearGaussian(self.gains, self.offsets, self.covs)

    def start_from(self, weights: dict[str, Tensor]) -> None:
        super().start_from(weights)
        self.n_remembered.zero_()  # those rollouts had the other task's dynamics

    # Acting

    @torch.no_grad()
    def forward(
        self,
        batch: Batch,
        state: Batch | None = None,
        deterministic: bool | None = None,
        local: bool | None = None,
        **kwargs: Any,
    ) -> Batch:
        """With `local`, the controllers act even outside training."""
        require_finite(x := self.observations.rows(batch.obs))
        if local is None:
            local = self.is_within_training_step
        if local or self.is_within_training_step:
            condition, t = rollouts.condition_and_step(
                batch.get("info", Batch()), self.n_conditions, self.horizon
            )
        acting = pick(self.controllers, condition, t) if local else None
        act = (acting.mean(self.tensor(x).double()) if acting else self.acting_tape(self._act, x)).double()
        if not self.acts_deterministically(deterministic):
            noise, state = (
                self._smooth_noise(state, t)
                if self.is_within_training_step
                else (torch.randn_like(act), None)
            )
            act += apply(torch.linalg.cholesky(acting.cov if acting else self.variance.diag()), noise)
        return batch_of(act=act.reshape(-1, *self.action_space.shape).cpu().numpy(), state=state)

    def deterministic_action(self, obs: Any) -> Tensor:
        return self._network_action(self.observations(obs))

    def traced_action(self, obs: Any) -> Tensor:
        act = self.deterministic_action(obs)
        if self.acts_deterministically(None):
            return act
        return act + (self.variance.sqrt() * torch.randn_like(act, dtype=self.variance.dtype)).float()

    def _smooth_noise(self, state: Batch | None, t: np.ndarray) -> tuple[Tensor, Batch]:
        c, fresh = self.config, torch.randint(1, 2**62, t.shape).numpy()
        seeds = fresh if state is None else np.where(state.seed, state.seed, fresh)
        options = (self.horizon, self.n_actions), c.noise_width
        noise = [rollouts.rollout_noise(seed, *options)[step] for seed, step in zip(seeds, t, strict=True)]
        return self.variance.new_tensor(np.array(noise)), Batch(seed=seeds)

    def map_action(self, act: np.ndarray) -> np.ndarray:
        """The buffer keeps the unclipped action, so that saturation counts as part of the dynamics."""
        return act.clip(self.action_space.low, self.action_space.high).astype(self.action_space.dtype)

    def _mean_action(self, x: Tensor) -> Tensor:
        return self._act(x.float().flatten(0, -2)).double().reshape(*x.shape[:-1], self.n_actions)

    def _act(self, flat: Tensor) -> Tensor:
        return self._network_action(self.observations.standardize(flat))

    def _network_action(self, standardized: Tensor) -> Tensor:
        return self.centre.addcmul(self.half_range, self.network(standardized))

    # Learning

    @torch.no_grad()
    def learn(
        self, batch: Batch, batch_size: int | None = None, repeat: int = 1, **kwargs: Any
    ) -> MDGPSStats:
        """One iteration. The network's fit takes `repeat` × `fit_updates` minibatches of `batch_size`."""
        if self.cost is None:
            raise InputError("this policy has no cost to learn from: pass cost=, or set policy.cost")
        c, rows = self.config, rollouts.rollout_indices(batch, self.n_conditions, self.horizon)
        x = self.observations.flatten(batch.obs[rows]).double()
        z = torch.cat([x, x.new_tensor(batch.act[rows]).reshape(*rows.shape, -1)], -1)
        require(z.isfinite().all(), "the observations hold NaN or infinity")
        fit = partial(self._fit_network, batch_size=batch_size or 64, updates=repeat * c.fit_updates)

        cost, values = expand_cost(self.cost, z, self.n_states, c.convexify)
        recent = self._remember(z)
        pool = fitting.transitions(recent, self.n_states).flatten(1, 2)
        seen = pool[..., : self.n_states].flatten(0, 1)
        near = neighbours.nearest(x.mean(2), seen)
        dynamics = self._dynamics(z, pool, near)
        variance = recent[:, 0, :, : self.n_states].var(1, correction=0).clamp(min=LEAST_START_VARIANCE)
        start = Moments(x[:, 0].mean(1), variance.diag_embed())

        def model_cost(controller: LinearGaussian) -> float:
            return lqr.expected_cost(cost, lqr.forward_pass(dynamics, controller, start)).sum(1).mean().item()

        if not self.n_updates:
            if c.normalize_obs:
                self.observations.update(x.float())
                self.observations.standardizer.std.clamp_(min=1e-3)
            fit(x)  # so that π starts out as the first controllers
        reference = self._linearized(x, recent, seen, near) if c.reference == "policy" else self.controllers
        sampled = values.sum(1).mean().item()
        self._adapt_step(model_cost(reference), sampled)

        budget = c.kl_step * self.multiplier.item() * self.horizon
        found, self.eta, kl = lqr.constrained_step(dynamics, cost, reference, start, self.eta, budget)
        self.gains, self.offsets, self.covs = found
        self.predicted_cost.fill_(model_cost(found))
        # The new controllers leave the rollouts, so the network also learns where they are expected to go.
        path = lqr.forward_pass(dynamics, found, start).mean[..., : self.n_states]
        fit_loss = fit(torch.cat([x, neighbours.scattered(path, seen, near, c.predicted_states)], 2))
        self.n_updates += 1
        return MDGPSStats(
            sampled_cost=sampled,
            predicted_cost=self.predicted_cost.item(),
            kl=kl.mean().item() / self.horizon,
            eta=self.eta.median().item(),
            multiplier=self.multiplier.item(),
            fit_loss=fit_loss,
            policy_std=self.variance.sqrt().mean().item(),
        )

    def _remember(self, z: Tensor) -> Tensor:
        """The window of latest rollouts [M, T, n, D], with all the new ones in it."""
        window = self.config.window
        recent = torch.cat([z, self.history[:, :, : self.n_remembered]], 2)[:, :, : max(window, z.shape[2])]
        self.n_remembered.fill_(min(window, recent.shape[2]))
        self.history[:, :, : self.n_remembered] = recent[:, :, :window]
        return recent

    def _dynamics(self, z: Tensor, pool: Tensor, near: Tensor) -> LinearGaussian:
        if clusters := self.config.max_clusters:
            prior = fitting.mixture_prior(fitting.transitions(z, self.n_states), pool, clusters)
        else:
            at_rest = torch.eye(self.n_states, z.shape[-1]).to(z)
            prior = neighbours.neighbour_prior(pool.flatten(0, 1), near[:, :-1], at_rest)
        return fitting.fit_dynamics(z, self.n_states, prior)

    def _linearized(self, x: Tensor, recent: Tensor, seen: Tensor, near: Tensor) -> LinearGaussian:
        c, act = self.config, self._mean_action(x)
        if c.policy_prior == "neighbours":
            pool = torch.cat([seen, self._mean_action(seen)], -1)
            prior = neighbours.neighbour_prior(pool, near, x.new_zeros(self.n_actions, self.n_states))
            fitted = fitting.linearize_policy(x, act, self.variance, prior)
            # The misfit over so wide a neighbourhood is no noise, and would add up from update to update.
            return fitted._replace(cov=self.variance.diag().expand_as(fitted.cov).clone())
        if c.policy_prior == "constant":
            prior = fitting.constant_prior(self.n_states, self.n_actions, x.device)
        else:
            pooled = (x if c.policy_prior == "mixture" else recent[..., : self.n_states]).flatten(1, 2)
            points, pool = torch.cat([x, act], -1), torch.cat([pooled, self._mean_action(pooled)], -1)
            prior = fitting.mixture_prior(points, pool, c.max_clusters or PAPER_CLUSTERS)
        return fitting.linearize_policy(x, act, self.variance, prior)

    def _adapt_step(self, modelled: float, sampled: float) -> None:
        """Compare the improvement that the last step predicted with the one that came, by either cost."""
        c, before = self.config, self.last_cost.item()
        now = modelled if c.step_rule == "laplace" else sampled
        if self.n_updates:
            gains = before - self.predicted_cost.item(), before - now
            self.multiplier.fill_(lqr.next_multiplier(self.multiplier.item(), *gains, *MULTIPLIER_RANGE))
        self.last_cost.fill_(now)

    def _fit_network(self, x: Tensor, batch_size: int, updates: int) -> float:
        """Minimise KL(π ‖ controllers) at the states x: ½·(net − u*)ᵀ·Λ·(net − u*), and σ² in closed form."""
        controllers = pick(self.controllers, slice(None), slice(None), None)
        precision = controllers.precision()
        self.variance = 1 / precision.diagonal(dim1=-2, dim2=-1).flatten(0, 2).mean(0)
        inputs, targets = (
            self.observations.standardize(x.float()).flatten(0, 2),
            controllers.mean(x).flatten(0, 2).float(),
        )
        precision = precision.expand(*x.shape[:3], -1, -1).flatten(0, 2).float()

        with torch.enable_grad():
            for rows in torch.randint(len(inputs), (updates, batch_size)).split(MOST_IN_BULK):
                self.tape.each(self._update_network, [inputs[rows], targets[rows], precision[rows]])
        return self._network_loss(inputs, targets, precision).item()

    def _update_network(self, batch: tuple[Tensor, Tensor, Tensor]) -> None:
        gradient_step(self.optim, self._network_loss(*batch))

    def _network_loss(self, inputs: Tensor, targets: Tensor, precision: Tensor) -> Tensor:
        errors = self._network_action(inputs) - targets
        return 0.5 * (errors * apply(precision, errors)).sum(-1).mean()

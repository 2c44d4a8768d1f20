"""SkiMo's pre-training, over frozen skills. H skills in a window, B windows, L latent size, O numbers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from tianshou.data import Batch, ReplayBuffer
from torch import Tensor

from tianshou_ext.algorithms.common.seeding import add_segments
from tianshou_ext.algorithms.tdmpc.losses import step_weights
from tianshou_ext.algorithms.tdmpc.windows import replay_windows
from tianshou_ext.nn.gaussian import Gaussian
from tianshou_ext.nn.mlp import mlp
from tianshou_ext.nn.optim import TargetUpdater, adam, gradient_step

BATCH, TAU, MAX_GRAD_NORM = 128, 0.005, 100.0
LOG_STD_RANGE = math.log(0.1), math.log(1.5)
HELD_OUT = 0.05


def unroll(dynamics: Callable[[Tensor], Tensor], z: Tensor, act: Tensor) -> Tensor:
    """The latents [H, B, L] that the skills `act` [H, B, D] lead to from `z` [B, L]."""
    return torch.stack([z := dynamics(torch.cat([z, skill], -1)) for skill in act])


def consistency_loss(imagined: Tensor, targets: Tensor, steps: Tensor) -> Tensor:
    """(2/H)·Σ_i ρ^i·mean (imagined_i − target_i)², from [H, B, L] and the `step_weights` [H, B]."""
    return 2 * ((imagined - targets.detach()).square().mean(-1) * steps).mean()


def observation_loss(output: Tensor, numbers: Tensor) -> Tensor:
    """The negative log-likelihood [B] of `numbers` [B, O] under a head's means and raw log σ [B, 2O]."""
    (mean, raw), (low, high) = output.chunk(2, -1), LOG_STD_RANGE
    return Gaussian(mean, low + (high - low) * raw.sigmoid()).nll(numbers).sum(-1)


class Pretraining(torch.nn.Module):
    """Fits the encoder h, the dynamics d and the actor π of a `TDMPCPriorPolicy` to demonstrated skills:

        −log head(o_0 | h(o_0))/H  +  (2/H)·Σ_i ρ^i·‖z_{i+1} − h̄(o_{i+1})‖²/L  +  KL(π(·|h(o_0)) ‖ p(·|o_0))

    with z_0 = h(o_0) and z_{i+1} = d(z_i, c_i). The head reads an observation's numbers off its latent, which
    keeps h from turning constant. The last few of the `segments` are held out.
    """

    def __init__(self, policy: Any, segments: list[Batch]) -> None:
        super().__init__()
        self.policy, self.model, self.config = policy, policy.model, policy.config
        self.buffer = ReplayBuffer(sum(map(len, segments)))
        add_segments(self.buffer, segments)
        self.n_trained = len(self.buffer) - int(HELD_OUT * len(self.buffer))
        self.n_numbers = len(policy.observations.standardizer.std) if policy.observations.vectors else 0
        networks = torch.nn.ModuleList([self.model.encoder, self.model.dynamics, policy.actor])
        if self.n_numbers:
            self.head = mlp(self.config.latent_size, [self.config.width], 2 * self.n_numbers)
            networks.append(self.head.to(policy.n_updates.device))
        self.optim = adam(networks.parameters(), self.config.lr)
        self.update_target = TargetUpdater(policy.encoder_target, self.model.encoder)

    def update(self) -> None:
        self.policy.tape(self._update, *self.windows(np.random.randint(self.n_trained, size=BATCH)))

    def _update(self, *windows: Tensor) -> None:
        gradient_step(self.optim, self.loss(*windows), MAX_GRAD_NORM)
        self.update_target(TAU)

    def loss(self, flat: Tensor, act: Tensor, flat_next: Tensor, valid: Tensor) -> Tensor:
        policy = self.policy
        obs = policy.augmented(flat)
        z = self.model.encoder(obs)
        with torch.no_grad():
            targets = policy.encoder_target(policy.augmented(flat_next)).unflatten(0, valid.shape)
        steps = step_weights(valid)
        loss = consistency_loss(unroll(self.model.dynamics, z, act), targets, steps)
        if self.n_numbers:
            loss = loss + observation_loss(self.head(z), obs[:, -self.n_numbers :]).mean() / len(valid)
        return loss + policy.kl_to_prior(z, policy.prior_at(flat, obs)).mean()

    @torch.no_grad()
    def prediction_error(self) -> float | None:
        """The squared error of the numbers imagined in held-out windows, over that of "nothing changes"."""
        if not self.n_numbers or self.n_trained == len(self.buffer):
            return None
        flat, act, flat_next, valid = self.windows(np.random.randint(self.n_trained, len(self.buffer), 512))
        obs, obs_next = map(self.policy.observations.standardize, (flat, flat_next))
        imagined = self.head(unroll(self.model.dynamics, self.model.encoder(obs), act)).chunk(2, -1)[0]
        true = obs_next[:, -self.n_numbers :].view_as(imagined)
        ours, unchanged = (
            (x - true)[valid > 0].square().sum() for x in (imagined, obs[:, -self.n_numbers :])
        )
        return float(ours / unchanged) if unchanged else None

    def windows(self, rows: np.ndarray) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """First observations [B, ·], skills [H, B, D], next observations [H·B, ·] and `valid` [H, B]."""
        policy, windows = self.policy, replay_windows(self.buffer, rows, self.config.unroll_steps)
        flat, flat_next = map(policy.observations.flatten, (self.buffer.obs[rows], windows.obs_next))
        return flat, policy.tensor(windows.act), flat_next, policy.tensor(windows.valid)

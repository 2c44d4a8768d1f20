"""TD-MPC: learn a latent model and its values together, and plan in it."""

import math
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from tianshou.data import Batch, ReplayBuffer
from torch import Tensor, nn

from tianshou_ext.algorithms.tdmpc import losses
from tianshou_ext.algorithms.tdmpc.config import LatentPlannerConfig, TDMPCConfig
from tianshou_ext.algorithms.tdmpc.networks import Actor, LatentModel, precision
from tianshou_ext.algorithms.tdmpc.planner import Planner
from tianshou_ext.algorithms.tdmpc.windows import Windows, replay_windows
from tianshou_ext.core.backend import Backend, floats
from tianshou_ext.core.policy import configure, require_box
from tianshou_ext.core.skills import SkillLearner
from tianshou_ext.envs.skills import ActionRepeat, Skills
from tianshou_ext.errors import require
from tianshou_ext.host import OffPolicyBase, TrainingStats
from tianshou_ext.host.spaces import is_bounded
from tianshou_ext.nn.devices import usable_device
from tianshou_ext.nn.features import CameraShift
from tianshou_ext.nn.mlp import scale_output
from tianshou_ext.nn.normalizers import RewardScaler
from tianshou_ext.nn.observations import ObservationPreprocessor
from tianshou_ext.nn.optim import TargetUpdater, adam, frozen_copy, gradient_step, linear_schedule
from tianshou_ext.nn.seeding import seeded

LEAST_MIXED_SIZE = 32  # of a product that `mixed_precision` rounds
MAX_GRAD_NORM = 10.0


@dataclass(kw_only=True)
class TDMPCStats(TrainingStats):
    model_loss: float
    consistency_loss: float
    reward_loss: float
    value_loss: float
    actor_loss: float
    q: float
    reward_scale: float
    kl: float | None = None
    alpha: float | None = None


class Steps(NamedTuple):
    """What an update reads of its windows, each [H, B, ...]. The rewards are scaled."""

    act: Any
    rew: Any
    discount: Any
    terminated: Any
    valid: Any


def default_shift(image_shape: tuple[int, ...]) -> int:
    """DrQ's 4 pixels for a side of 84."""
    return min(image_shape[1:]) // 21


class LatentPlanner(SkillLearner, OffPolicyBase):
    """The learner that `TDMPCPolicy` and `TDMPCPriorPolicy` share. Its own actions lie in [-1, 1]."""

    updates_on_tape = True
    config: LatentPlannerConfig
    always_eval: ClassVar[tuple[str, ...]] = ("encoder_target", "critics_target")
    size_options = ("latent_size", "width", "encoder_width")
    n_decisions: Tensor
    seen_ending: Tensor

    def __init__(
        self,
        config: LatentPlannerConfig,
        observations: ObservationPreprocessor,
        actor: Actor,
        encoder: nn.Module | None,
        device: str | torch.device,
        **spaces: gym.Space,
    ) -> None:
        super().__init__({"encoder": encoder}, action_scaling=True, **spaces)
        self.config, self.observations, self.actor = config, observations, actor
        self.refuse_idle_options()
        self.gamma = config.default_gamma if config.gamma is None else config.gamma
        self.n_actions = math.prod(self.action_space.shape)
        self.model = LatentModel(observations, self.n_actions, config, encoder)
        self.encoder_target = frozen_copy(self.model.encoder)
        self.critics_target = frozen_copy(self.model.critics)
        self.reward_scaler = RewardScaler(config.reward_scale, config.reward_peak)
        cameras, pad = observations.cameras, config.image_shift
        pads = [default_shift(shape) if pad is None else pad for shape in cameras.shapes]
        self.shift = CameraShift(cameras, pads) if any(pads) else None
        self.register_buffer("n_decisions", torch.zeros((), dtype=torch.long))
        self.register_buffer("seen_ending", torch.tensor(False))
        self.to(usable_device(device))
        self._target_updaters = [
            TargetUpdater(self.encoder_target, self.model.encoder),
            TargetUpdater(self.critics_target, self.model.critics),
        ]
        self.model_optim = adam(self.model.parameters(), config.lr, eps=config.adam_eps)
        self.actor_optim = adam(self.actor.parameters(), config.lr, eps=config.adam_eps)
        if config.mixed_precision is not False:
            self.tape.bfloat16_from = self.acting_tape.bfloat16_from = LEAST_MIXED_SIZE

    @property
    def _autocasts(self) -> bool:
        """Where the kernel does not run, `mixed_precision` is torch's."""
        in_kernel = self.backend != "torch" and self.n_updates.is_cpu and not self.observations.images
        return bool(self.config.mixed_precision) and not in_kernel

    # Acting

    def select_action(
        self, obs: Any, state: Batch | None, deterministic: bool
    ) -> tuple[Tensor, Batch | None]:
        flat = self.observations.flatten(obs)
        if self.is_within_training_step:
            self.n_decisions += len(flat)
        if not self.n_updates:
            return self._warm_up(flat, deterministic), None
        if self.config.act_with == "actor":
            act = self.acting_tape(self._actor_action, flat, deterministic)
            return self._explore(act, self._min_std, deterministic), None
        with seeded(0, flat.device) if deterministic else nullcontext():
            return self._plan(flat, state, deterministic)

    def _actor_action(self, flat: Tensor, deterministic: bool) -> Tensor:
        return self.actor(self.model.encoder(self.observations.standardize(flat)), deterministic)

    def deterministic_action(self, obs: Any) -> Tensor:
        return self._actor_action(self.observations.flatten(obs), deterministic=True)

    def traced_action(self, obs: Any) -> Tensor:
        return self._actor_action(self.observations.flatten(obs), self.acts_deterministically(None))

    @torch.no_grad()
    def state_values(self, obs: Any) -> np.ndarray:
        z = self.model.encoder(self.observations(self.frames_of(obs)))
        q = self.model.values(z, self.actor(z, deterministic=True))
        return q.amin(0).numpy(force=True) / self.reward_scaler.scale

    def drop_planner(self) -> bool:
        plans, self.config = self.config.act_with == "planner", replace(self.config, act_with="actor")
        return plans

    def _warm_up(self, flat: Tensor, deterministic: bool) -> Tensor:
        """The actions before the first update."""
        act = flat.new_zeros(len(flat), self.n_actions)
        return act if deterministic else act.uniform_(-1, 1)

    def _prior_actions(self, flat: Tensor) -> Tensor | None:
        """First actions [E, n, A] for the planner to try beside the actor's."""
        return None

    @property
    def _min_std(self) -> float:
        return linear_schedule(int(self.n_decisions), 0.5, self.config.min_std, self.config.schedule)

    def planner(self) -> Planner:
        """Many tasks never terminate, and need not pay for that head."""
        return self._planner(self._min_std, bool(self.seen_ending))

    def _planner(self, min_std: Tensor | float, terminates: bool) -> Planner:
        return Planner(self.model, self.actor, self.config, self.gamma, min_std, terminates, self._autocasts)

    def _search(
        self, flat: Tensor, mean: Tensor, min_std: Tensor, terminates: bool
    ) -> tuple[losses.Refit, Tensor]:
        planner = self._planner(min_std, terminates)
        z = self.model.encoder(self.observations.standardize(flat))
        return planner.search(z, mean.transpose(0, 1), self._prior_actions(flat))

    def _plan(self, flat: Tensor, state: Batch | None, deterministic: bool) -> tuple[Tensor, Batch | None]:
        """The state is each environment's last plan, padded to the full horizon, with its length."""
        config, n_envs, planner = self.config, len(flat), self.planner()
        horizon = int(linear_schedule(int(self.n_decisions), 1, config.plan_horizon, config.schedule))
        mean = np.zeros((n_envs, config.plan_horizon, self.n_actions), np.float32)
        if state is not None:
            warm = state.horizon == horizon
            mean[warm, :-1] = state.plan[warm, 1:]
        fit, std = self.acting_tape(
            self._search, flat, mean[:, :horizon], float(planner.min_std), planner.predict_terminations
        )
        if deterministic:  # the actor's own sequences may go different ways, whose mean is none of them
            act = fit.mean[0] if config.samples else fit.elites[0, :, 0]
        else:
            chosen = torch.multinomial(fit.weights, 1)
            act = fit.elites[0].take_along_dim(chosen[..., None], dim=1).squeeze(1)
        mean[:, :horizon] = fit.mean.transpose(0, 1).cpu().numpy()
        state = Batch(plan=mean, horizon=np.full(n_envs, horizon)) if config.plan_from == "previous" else None
        return self._explore(act, std, deterministic), state

    def _explore(self, act: Tensor, std: Tensor | float, deterministic: bool) -> Tensor:
        if deterministic or not self.is_within_training_step:
            return act
        return (act + self.config.exploration * std * torch.randn_like(act)).clamp(-1, 1)

    # Learning

    def process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        self.check_replay(batch)
        if not self.buffer_is_as_before:
            self.fit_reward_scale(buffer.rew)
            self.end_novelty_at_a_find(buffer)
        # Past Batch's checks, as time comes first.
        batch.__dict__["windows"] = replay_windows(buffer, indices, self.config.unroll_steps)
        return batch

    def fit_reward_scale(self, rewards: np.ndarray) -> None:
        """Follow the replay's `rewards`. The heads change unit too, so what they have learned holds."""
        if (factor := self.reward_scaler.update(rewards)) != 1:
            self._change_unit(factor)

    def _change_unit(self, factor: float) -> None:
        for head in (self.model.reward, self.model.critics, self.critics_target):
            scale_output(head, factor)

    def learn(self, batch: Batch, *args: Any, **kwargs: Any) -> TDMPCStats:
        windows: Windows = batch.windows
        self.seen_ending |= bool(windows.terminated.any())
        flat = torch.cat([self.observations.flatten(batch.obs), self.observations.flatten(windows.obs_next)])
        self._prepare(flat[: windows.valid.shape[1]])
        rew = self.reward_scaler(windows.rew * windows.valid)
        discount = self.gamma ** self.durations(windows.info)
        steps = Steps(windows.act, rew, discount, windows.terminated, windows.valid)
        moves_targets = (int(self.n_updates) + 1) % self.config.target_interval == 0
        measures, priorities = self.tape(
            self._update, flat, steps, batch.get("weight", 1.0), bool(self.seen_ending), moves_targets
        )
        batch.weight = priorities
        self.n_updates.add_(1)
        return TDMPCStats(**floats(measures), reward_scale=self.reward_scaler.scale)

    def _update(
        self, flat: Tensor, steps: Steps, weight: Tensor, terminates: bool, moves_targets: bool
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Returns the statistics and the new priorities."""
        obs, valid, terminated = self.augmented(flat), steps.valid, steps.terminated
        loss, q, imagined, encoded = self._model_loss(obs, steps, terminates)
        model_loss = (weight * loss.total).mean()
        gradient_step(self.model_optim, model_loss / len(valid), MAX_GRAD_NORM)

        # The actor can learn at the first state, and at each later one where the episode went on.
        ongoing = torch.cat([valid[:1], valid * (1 - terminated)])
        with precision(self._autocasts, obs.device):
            actor_loss = self._actor_loss(imagined, ongoing[: self.config.actor_steps])
            penalty, extra = self._actor_penalty(flat, obs, encoded, ongoing)
        actor_loss = actor_loss + penalty
        gradient_step(self.actor_optim, actor_loss, MAX_GRAD_NORM)

        if moves_targets:
            for update_target in self._target_updaters:
                update_target(self.config.tau)
        measures = {
            "model_loss": model_loss,
            "consistency_loss": loss.consistency.mean(),
            "reward_loss": loss.reward.mean(),
            "value_loss": loss.value.mean(),
            "actor_loss": actor_loss,
            "q": q.mean(),
        }
        return measures | extra, loss.priority + 1e-6

    def _model_loss(
        self, obs: Tensor, window: Steps, terminates: bool
    ) -> tuple[losses.ModelLoss, Tensor, Tensor, Tensor]:
        """The loss and the values, then the imagined and the encoded latents [(H + 1)·B, L], detached."""
        act, rew, discount, terminated, valid = window
        config, model, (horizon, size) = self.config, self.model, valid.shape
        act, rew = act.view(horizon, size, -1), self.with_novelty(rew, obs[size:])
        with precision(self._autocasts, obs.device), torch.no_grad():
            z_next, z_target = model.encoder(obs[size:]), self.encoder_target(obs[size:])
            q_next = self.critics_target(torch.cat([z_next, self.actor(z_next)], -1)).view(2, horizon, size)

        # Only the dynamics must go step by step. The other heads see all steps in one batch.
        with precision(self._autocasts, obs.device):
            latents, inputs = [model.encoder(obs[:size])], []
            for t in range(horizon):
                inputs.append(torch.cat([latents[-1], act[t]], -1))
                latents.append(model.dynamics(inputs[-1]))
            steps, imagined = torch.cat(inputs), torch.cat(latents)
            reward = model.reward(steps).view(horizon, size)
            q = model.critics(steps).view(2, horizon, size)
            termination = model.termination(imagined[size:]) if terminates else None
            decoded = model.decoder(imagined) if model.decoder else None

        weights, q_next = losses.step_weights(valid), q_next.float()
        targets = losses.td_target(rew, terminated, q_next, discount)
        if config.td_lambda:
            goes_on = (discount * valid)[:-1] * valid[1:]
            targets = losses.lambda_returns(targets, q_next, config.td_lambda * goes_on)
        loss = losses.model_loss(
            (imagined[size:].float() - z_target).view(horizon, size, -1),
            reward - rew,
            q - targets,
            weights,
            config.latent_model,
        )
        if decoded is not None:
            error = (decoded.float() - obs[:, -decoded.shape[1] :]).view(horizon + 1, size, -1)
            loss = loss._replace(total=loss.total + losses.decoder_loss(error, weights))
        if termination is not None:
            error = losses.termination_loss(termination.float().view(horizon, size), terminated, valid)
            loss = loss._replace(total=loss.total + error)
        return loss, q.detach(), imagined.detach(), torch.cat([latents[0].detach(), z_next])

    def _actor_loss(self, latents: Tensor, ongoing: Tensor) -> Tensor:
        """At the first of the windows' `latents`, for which `ongoing` [steps, B] is given."""
        z = latents[: ongoing.numel()]
        output = self.actor.net(z).float()
        q = self.actor.expectation(output, partial(self.model.values, z)).float().view(2, *ongoing.shape)
        saturation = output[:, : self.n_actions].square().mean()
        return losses.actor_loss(q, losses.step_weights(ongoing)) + self.config.pre_tanh_penalty * saturation

    def augmented(self, flat: Tensor) -> Tensor:
        """Rows for the encoder, with their images shifted at random."""
        return self.observations.standardize(flat if self.shift is None else self.shift(flat))

    def _prepare(self, flat: Tensor) -> None:
        """Called before each update, with its first observations."""

    def _actor_penalty(
        self, flat: Tensor, obs: Tensor, z: Tensor, ongoing: Tensor
    ) -> tuple[Tensor | float, dict[str, Tensor]]:
        """A term for the actor's loss and its statistics, from the windows' real observations and latents."""
        return 0.0, {}


class TDMPCPolicy(LatentPlanner):
    """Plans each action by MPPI in a latent model, with a learned value after the plan's last step.

    From windows of H steps, with z_0 = h(o_0) and z_{t+1} = d(z_t, a_t), it minimises

        Σ_t ρ^t·[ 20·‖z_{t+1} − h̄(o_{t+1})‖²/L + ½·(R(z_t, a_t) − r_t)² + 0.1·Σ_i (Q_i(z_t, a_t) − y_t)² ]

    and the error of the observations that it decodes from each z. The target y_t is the window's λ-return,
    which bootstraps from min Q̄(z', π(z')) at z' = h(o), and the actor π maximises Q (Hansen, Wang and Su,
    "Temporal Difference Learning for Model Predictive Control", ICML 2022; the decoder and λ are not theirs).
    Until its first update it acts uniformly at random.

    Args:
        encoder: your own first stage, from a camera's images [N, C, H, W] (without any, numbers) to [N, F].
        options: the fields of `TDMPCConfig`. With `action_repeat`, collect from `policy.wrap(envs)`.
    """

    config: TDMPCConfig

    def __init__(
        self,
        *,
        observation_space: gym.Space,
        action_space: gym.Space,
        encoder: nn.Module | None = None,
        device: str | torch.device = "cpu",
        joined_cameras: bool = False,
        backend: Backend = "auto",
        **options: Any,
    ) -> None:
        config, actions = configure(TDMPCConfig, options), require_box(action_space)
        require(is_bounded(actions), f"the planner needs bounded actions, not {actions}")
        observations = ObservationPreprocessor(observation_space, config.obs_keys, joined=joined_cameras)
        config = replace(config, obs_keys=observations.keys)
        actor = Actor(math.prod(actions.shape), config)
        spaces = {"observation_space": observation_space, "action_space": actions}
        super().__init__(config, observations, actor, encoder, device, **spaces)
        self.joined_cameras = joined_cameras
        self._repeat = ActionRepeat(actions, config.action_repeat) if config.action_repeat > 1 else None
        self.backend = backend

    @property
    def low_level(self) -> Skills | None:
        return self._repeat

    def _prepare(self, flat: Tensor) -> None:
        if self.config.normalize_obs:
            self.observations.update(flat)

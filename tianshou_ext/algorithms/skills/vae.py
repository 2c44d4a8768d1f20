"""Phase 1: skills and a prior over them, from demonstrations."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from tianshou.data import Batch, ReplayBuffer
from tianshou.utils.torch_utils import torch_train_mode
from torch import Tensor, nn

from tianshou_ext.algorithms.skills import losses, networks
from tianshou_ext.algorithms.skills.config import SkillVAEConfig
from tianshou_ext.algorithms.skills.corrections import feedback_gains, shows_progress
from tianshou_ext.algorithms.skills.model import Rotations, SkillModel
from tianshou_ext.algorithms.skills.report import prior_report, prior_summary
from tianshou_ext.core.backend import Backend, floats
from tianshou_ext.core.policy import configure, require_box
from tianshou_ext.data.episodes.episode import Episodes
from tianshou_ext.data.episodes.outliers import filled_forward, wild_readings
from tianshou_ext.data.episodes.validation import (
    bounds_of_data,
    check_action_shape,
    with_unit_actions,
)
from tianshou_ext.data.load import load_episodes
from tianshou_ext.data.sampling.scaling import fit_added_inputs, fit_scales, input_noise
from tianshou_ext.data.sampling.windows import WindowBuffer
from tianshou_ext.envs.skills import stacked_space
from tianshou_ext.errors import require
from tianshou_ext.host import OfflineBase, TrainingStats
from tianshou_ext.host.spaces import is_bounded
from tianshou_ext.nn.devices import usable_device
from tianshou_ext.nn.dual import DualVariable
from tianshou_ext.nn.features import Features
from tianshou_ext.nn.gaussian import HALF_LOG_2PI, Gaussian
from tianshou_ext.nn.mixture import Mixture
from tianshou_ext.nn.observations import ObservationPreprocessor
from tianshou_ext.nn.optim import adam, gradient_step
from tianshou_ext.nn.rotations import find_rotations, without_jumps
from tianshou_ext.nn.seeding import seeded

LEAST_VARIANCE = 1e-4  # of actions in [-1, 1]; against less, a decoder's own error would pass for control
# Where the actions vary little, a fixed β would make it cheaper to ignore the skill than to use it.
BETA_PER_VARIANCE = 3e-3
# In more dimensions, samples of the prior stray from the demonstrations before they change the behaviour.
SKILL_SIZES = 2, 6
LEAST_ACTION_SCALE = 0.2  # or an action that only jitters would count as much as any


@dataclass(kw_only=True)
class SkillVAEStats(TrainingStats):
    loss: float
    action_mse: float
    kl: float
    prior_loss: float
    beta: float


def default_frames(frame: ObservationPreprocessor) -> int:
    """One image shows no motion."""
    return 2 if frame.images else 1


def resolve_options(
    config: SkillVAEConfig, frame: ObservationPreprocessor, actions: gym.Space
) -> SkillVAEConfig:
    """`config` with the defaults that follow from the spaces."""
    box = require_box(actions)
    return replace(
        config,
        skill_size=config.skill_size or int(np.clip(math.prod(box.shape), *SKILL_SIZES)),
        bounds_from_data=config.bounds_from_data or not is_bounded(box),
        obs_keys=frame.keys,
    )


class SkillVAEPolicy(SkillModel, OfflineBase):
    """Learns to encode H steps of a demonstration as a skill z, to decode z, and to predict z from a state.

    With z ~ q(z | actions, s_0), states s that carry noise, and actions a that correct for it, it minimises

        ½·mean (decoder(s_t, z) − a_t)²  +  β·KL(q ‖ N(0, I))  +  KL(sg q ‖ p(z | s_0))

    (Pertsch, Lee and Lim, "Accelerating Reinforcement Learning with Learned Skill Priors", CoRL 2020).
    The prior p is a mixture of Gaussians, and acting rolls it out. Give Tianshou's offline trainer `Episodes`
    or a buffer as its `buffer`.

    Args:
        encoder: your own first stage, from a camera's images [N, C, H, W] (without any, numbers) to [N, F].
            The prior and a learner over these skills train copies of it, unless it is frozen.
        posterior: your own network, features [B, H, F] and actions [B, H, A] to mean and log σ [B, 2D].
        decoder: features [B, T, F] and a skill [B, D] to actions in [-1, 1]: [B, T, A], or [B, H, A] if open.
        prior: flat observations [B, O], or a frozen encoder's features, to mean and log σ [B, 2D].
        rotations: those of saved skills. Otherwise the first data decides them, and the networks' shapes.
        options: the fields of `SkillVAEConfig`.
    """

    size_options = (
        "skill_length",
        "skill_size",
        "frames",
        "width",
        "decoder_depth",
        "prior_components",
        "prior_depth",
        "posterior_sees_obs",
        "posterior_sees_start",
    )
    updates_on_tape = True
    recorded_buffers = ("examples", "probe_obs")
    examples: Tensor
    probe_obs: Tensor
    action_variance: Tensor
    input_noise: Tensor
    gains: Tensor

    def __init__(
        self,
        *,
        observation_space: gym.Space,
        action_space: gym.Space,
        encoder: nn.Module | None = None,
        posterior: nn.Module | None = None,
        decoder: nn.Module | None = None,
        prior: nn.Module | None = None,
        device: str | torch.device = "cpu",
        backend: Backend = "auto",
        joined_cameras: bool = False,
        rotations: Rotations | None = None,
        **options: Any,
    ) -> None:
        config = configure(SkillVAEConfig, options)
        super().__init__(
            {"encoder": encoder, "posterior": posterior, "decoder": decoder, "prior": prior},
            observation_space=observation_space,
            action_space=require_box(action_space),
            action_scaling=True,
            action_bound_method=config.bound_actions,
            backend=backend,
        )
        self._frame = ObservationPreprocessor(observation_space, config.obs_keys, joined=joined_cameras)
        self.config = config = resolve_options(config, self._frame, self.action_space)
        self.horizon, self.frames = config.skill_length, config.frames or default_frames(self._frame)
        self.bounds_from_data = config.bounds_from_data
        n_actions, skill_size = math.prod(self.action_space.shape), int(config.skill_size or 0)
        self.skill_size = skill_size
        self.skill_space = gym.spaces.Box(-config.skill_range, config.skill_range, (skill_size,))
        pairs = [
            f"{when}/{path}".rstrip("/") for when in ("previous", "current") for path in self._frame.spaces
        ]
        keys = config.obs_keys if self.frames == 1 else pairs
        self.observations = ObservationPreprocessor(
            stacked_space(observation_space, self.frames), keys, joined=joined_cameras
        )
        self.joined_cameras = joined_cameras

        self.refuse_idle_options()
        self.features = Features(self.observations, networks.PIXEL_ENCODER, encoder)
        self._rotations = ([], {}) if self.custom_networks else rotations  # a user's network keeps its shapes
        self._build_networks(posterior, decoder, prior)
        # Where the prior can be trusted: a learner that cannot copy its weights distils it on these.
        n_examples = min(4096, 2**21 // self.observations.size + 1)
        self.register_buffer("examples", torch.zeros(n_examples, self.observations.size))
        self._saved_effect: float | None = None
        # What `skill_effect` needs of the data.
        self.register_buffer("probe_obs", torch.zeros(n_examples // 4 + 1, self.observations.size))
        self.register_buffer("action_variance", torch.zeros(()))
        # For each number of an observation, in its own units.
        self.register_buffer("input_noise", torch.zeros_like(self.observations.standardizer.std))
        self.register_buffer("gains", torch.zeros(len(self.input_noise), n_actions))
        self.register_buffer("action_scale", torch.ones(n_actions))  # as a share of all the actions' spread

        optimizer = adam if config.optimizer == "adam" else torch.optim.RAdam
        self.optim = optimizer(self._trained_weights(usable_device(device)), config.lr)
        self.beta = DualVariable(
            BETA_PER_VARIANCE if config.beta is None else config.beta,
            partial(optimizer, lr=3e-4) if config.target_kl_per_dim else None,
        )
        self.beta.to(device)
        self._held_out: Batch | None = None

    # Learning

    def process_buffer(self, buffer: Episodes | ReplayBuffer) -> WindowBuffer:
        """Check the data, hold out whole episodes, and on the first data fit the scaling to the rest."""
        if isinstance(buffer, WindowBuffer):
            return buffer
        data = self.matched_data(load_episodes(buffer))
        check_action_shape(data, self.action_space)
        if self.bounds_from_data and not self.n_updates:
            self.action_space = bounds_of_data(self.action_space, data)
        episodes = with_unit_actions(data, self.action_space)
        steps = [len(np.asarray(episode.act)) for episode in episodes]
        require(
            max(steps) >= self.horizon,
            f"every episode is shorter than a skill of {self.horizon} steps (the longest has {max(steps)}): "
            "lower skill_length",
        )
        usable = [episodes[i] for i in np.random.permutation(len(steps)) if steps[i] >= self.horizon]
        n_held_out = min(math.ceil(self.config.validation * len(usable)), len(usable) - 1)
        if n_held_out:
            held_out = WindowBuffer(usable[:n_held_out], self.horizon, self.frames)
            self._held_out = held_out.sample(len(self.probe_obs))[0]
        windows = WindowBuffer(usable[n_held_out:], self.horizon, self.frames)
        if not (self.n_updates and self.examples.any()):
            self._keep_examples(windows)
        if not self.n_updates:
            self._fit_scaling(windows, np.concatenate([np.asarray(episode.act) for episode in usable]))
        return windows

    def _keep_examples(self, windows: WindowBuffer) -> None:
        rows = windows.rng.integers(len(windows), size=len(self.examples))
        self.examples.copy_(self.observations.flatten(windows.view(rows)))
        held_out = self._held_out
        starts = self.examples if held_out is None else self.observations.flatten(held_out.obs[:, 0])
        self.probe_obs.copy_(starts[: len(self.probe_obs)])

    def _fit_scaling(self, windows: WindowBuffer, actions: np.ndarray) -> None:
        config, observations = self.config, self.observations
        self.action_variance.fill_(max(float(actions.var(0).mean()), LEAST_VARIANCE))
        if config.beta is None:
            self.beta.reset(BETA_PER_VARIANCE * float(self.action_variance))
        if config.normalize_actions:
            spread = self.tensor(actions.std(0)) / self.action_variance.sqrt()
            self.action_scale.copy_(spread.clamp(min=LEAST_ACTION_SCALE))
        if observations.vectors:
            recorded, lengths = windows.numbers_of(observations).numpy(force=True), windows.lengths
            numbers = self.tensor(filled_forward(recorded, wild_readings(recorded, lengths)))
            if config.normalize_obs:
                fit_scales(numbers, lengths, observations.standardizer)
            self._fit_inputs(numbers, lengths)
            self._fit_noise(numbers, self.tensor(windows.actions), lengths)

    def _fit_inputs(self, numbers: Tensor, lengths: np.ndarray) -> None:
        if self._rotations is None:
            steps = torch.cat([one.diff(dim=0) for one in numbers.split(lengths.tolist())])
            self._rotations = find_rotations(numbers, steps)
            if any(self._rotations):
                self._build_networks()
                # The optimiser stays the same object, as a scheduler may hold it.
                self.optim.param_groups[0]["params"] = self._trained_weights(numbers.device)
        fit_added_inputs(self.inputs, numbers, numbers, lengths)

    def _fit_noise(self, numbers: Tensor, actions: Tensor, lengths: np.ndarray) -> None:
        config, scales = self.config, self.observations.standardizer.std
        rotations = self.inputs.quaternions, self.inputs.angles
        numbers = torch.cat([without_jumps(one, *rotations) for one in numbers.split(lengths.tolist())])
        hiding = config.progress_noise * shows_progress(numbers, actions, lengths)
        noise = scales * input_noise(numbers / scales, lengths)
        self.input_noise.copy_(config.input_noise * noise.maximum(hiding * numbers.std(0, correction=0)))
        if config.decoding == "closed":
            gains = feedback_gains(numbers, actions, lengths)
            self.gains.copy_(config.correction * gains * (hiding == 0)[:, None])

    def _trained_weights(self, device: torch.device) -> list[Tensor]:
        parts = self.to(device).features, self.posterior, self.decoder, self.prior
        return [weight for weight in nn.ModuleList(parts).parameters() if weight.requires_grad]

    def process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        require(isinstance(buffer, WindowBuffer), "update needs the buffer that process_buffer returns")
        return batch

    def learn(self, batch: Batch, *args: Any, **kwargs: Any) -> SkillVAEStats:
        require(
            len(batch.act) > 1 or self.config.norm != "batch", "batch norm needs a batch_size of 2 or more"
        )
        is_noisy, is_clipped = bool(self.input_noise.any()), int(self.n_updates) < self.config.clipped_updates
        measures = self.tape(
            self._update, self.observations.flatten(batch.obs), batch.act, is_noisy, is_clipped
        )
        self.n_updates.add_(1)
        return SkillVAEStats(**floats(measures))

    def _update(self, flat: Tensor, act: Tensor, is_noisy: bool, is_clipped: bool) -> dict[str, Tensor]:
        flat, target = self._with_noise(flat, act) if is_noisy else (flat, act)
        loss = self._loss(flat, act, target, sample=True)
        measures = self._measures(loss)
        gradient_step(self.optim, loss.total, 1e-3 if is_clipped else None)
        self.beta.step(loss.kl, self.config.target_kl_per_dim or 0.0)
        return measures

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        """`skill_effect`, and the loss terms on any held-out episodes, at the posterior's mean."""
        effect = self.skill_effect()
        measures = {} if effect is None else {"skill_effect": effect}
        if self._held_out is None:
            return measures
        flat, act = self.observations.flatten(self._held_out.obs), self.tensor(self._held_out.act)
        with torch_train_mode(self, enabled=False):
            return floats(self._measures(self._loss(flat, act, act, sample=False))) | measures

    @torch.no_grad()
    def skill_effect(self) -> float | None:
        """The share of the demonstrated actions' variance that a choice among the prior's skills controls.

        It is mean (decoder(s, z) − decoder(s, z′))² / (2·mean Var a), for two samples of the prior at states
        that were held out, if any were. A file holds no states, but this figure. It is None if unknown.
        """
        if not (self.action_variance and self.probe_obs.any()):
            return self._saved_effect
        with torch_train_mode(self, enabled=False), seeded(0, self.probe_obs.device):
            prior, limit = self.prior_at(self.probe_obs), self.config.skill_range
            features = self.features(self.read(self.probe_obs))[:, None]
            one, other = (self.decoder(features, prior.sample().clamp(-limit, limit)) for _ in range(2))
        return float((one.clamp(-1, 1) - other.clamp(-1, 1)).square().mean() / (2 * self.action_variance))

    def checkpoint_state(self) -> dict[str, Any]:
        return super().checkpoint_state() | {"skill_effect": self.skill_effect()}

    def _constructor_args(self) -> dict[str, Any]:
        return super()._constructor_args() | {"arguments": {"rotations": self._rotations}}

    def restore(self, contents: dict[str, Any]) -> None:
        super().restore(contents)
        self._saved_effect = contents.get("skill_effect")

    def start_from(self, weights: dict[str, Tensor]) -> None:
        """The input noise, and β unless it is tuned, are still those of this run's data and options."""
        own = {"input_noise": self.input_noise, "gains": self.gains}
        super().start_from(
            weights | own | ({} if self.beta.optim else {"beta.log_value": self.beta.log_value})
        )

    def _loss(self, flat: Tensor, act: Tensor, target: Tensor, sample: bool) -> losses.SkillLoss:
        """The posterior reads the actions `act`, and the decoder should give the `target`."""
        obs = self.read(flat)
        features = self.features(obs)
        posterior = Gaussian.to_fit(self.posterior(features, act / self.action_scale))
        skill = posterior.sample() if sample else posterior.mean
        steps = self._decoded_steps() if sample else slice(None)
        return losses.skill_loss(
            self.decoder(features[:, steps], skill) / self.action_scale,
            target[:, steps] / self.action_scale,
            posterior,
            skill,
            Mixture.from_head(self.prior(obs[:, 0]), self.skill_size, Gaussian.to_fit),
            beta=self.beta(),
            prior_loss=self.config.prior_loss,
        )

    def _decoded_steps(self) -> Tensor | slice:
        """Neighbouring steps are much alike, so a few of each window teach more for their cost."""
        count = self.config.decoded_steps or self.horizon
        if self.config.decoding != "closed" or count >= self.horizon:
            return slice(None)
        return torch.randperm(self.horizon)[:count]

    def _with_noise(self, flat: Tensor, act: Tensor) -> tuple[Tensor, Tensor]:
        """Noisy observations, and the actions that lead from them back towards the demonstration."""
        pixels, numbers = flat.tensor_split([self.observations.n_pixels], -1)
        noise = self.input_noise * torch.randn_like(numbers)
        return torch.cat([pixels, numbers + noise], -1), act - noise @ self.gains

    def _measures(self, loss: losses.SkillLoss) -> dict[str, Tensor]:
        action_mse = 2 * (loss.reconstruction - HALF_LOG_2PI)
        return {
            "loss": loss.total,
            "action_mse": action_mse,
            "kl": loss.kl,
            "prior_loss": loss.prior,
            "beta": self.beta(),
        }

    # Reporting

    def report(self, evaluator: Any, episodes: int, seed: int) -> dict[str, Any]:
        return prior_report(self, evaluator, episodes, seed)

    def summary(self, result: dict[str, Any]) -> list[str]:
        return prior_summary(result)

"""Behaviour cloning: from an observation to the next few recorded actions."""

import math
from collections.abc import Container
from dataclasses import asdict, dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from tianshou.data import Batch, ReplayBuffer
from tianshou.utils.torch_utils import torch_train_mode
from torch import Tensor, nn

from tianshou_ext.algorithms.bc.config import DEFAULT_KEYPOINTS, ENCODER_BATCH, ENCODER_UPDATES, BCConfig
from tianshou_ext.algorithms.bc.findings import Evidence, Findings, before_data, with_actions, with_rotations
from tianshou_ext.core.backend import Backend, floats
from tianshou_ext.core.chunks import ChunkedLearner
from tianshou_ext.core.policy import configure
from tianshou_ext.core.summary import describe_action_errors, describe_result, describe_tasks
from tianshou_ext.data.episodes.episode import Episode, Episodes
from tianshou_ext.data.episodes.tasks import listed_tasks
from tianshou_ext.data.episodes.validation import (
    bounds_of_data,
    check_action_shape,
    policy_actions,
)
from tianshou_ext.data.sampling.action_error import action_errors
from tianshou_ext.data.sampling.corrections import shown_steps, stretches
from tianshou_ext.data.sampling.demonstrations import (
    Demonstrations,
    held_out_episodes,
    require_commands,
)
from tianshou_ext.data.sampling.scaling import fit_added_inputs, fit_scales, input_noise
from tianshou_ext.errors import require
from tianshou_ext.host import OfflineBase, TrainingStats
from tianshou_ext.host.action_spaces import column_bounds
from tianshou_ext.host.spaces import is_bounded
from tianshou_ext.nn.actions import NO_TARGET, ActionNormalizer
from tianshou_ext.nn.devices import usable_device
from tianshou_ext.nn.features import Features, build_encoder
from tianshou_ext.nn.heads import VARIANCE_RATE, ChunkHeads, Flow, Sampling
from tianshou_ext.nn.inputs import NetworkInputs, previous_rows
from tianshou_ext.nn.mlp import mlp
from tianshou_ext.nn.observations import ObservationPreprocessor
from tianshou_ext.nn.optim import adam, gradient_step

SHARED_NOISE = 0.5  # of the input noise, for several tasks: what suits them on average blurs the finest
SHIFTS_IN_A_SIDE = 48  # larger shifts would blur where things are


@dataclass(kw_only=True)
class BCStats(TrainingStats):
    loss: float  # the regression's
    flow_loss: float | None = None


def resolve_options(
    config: BCConfig, observations: ObservationPreprocessor, action_space: gym.Space, networks: Container[str]
) -> BCConfig:
    """`config` with the defaults that depend on the spaces. A user's network reads the plain encoder."""
    config = replace(config, obs_keys=observations.keys)
    if observations.images and "encoder" not in networks and config.keypoints is None:
        config = replace(config, keypoints=0 if "network" in networks else DEFAULT_KEYPOINTS)
    if config.keypoints:
        config = replace(config, encoder_updates=config.encoder_updates or ENCODER_UPDATES)
    if isinstance(action_space, gym.spaces.Box):
        return replace(config, bounds_from_data=config.bounds_from_data or not is_bounded(action_space))
    low, high, is_choice = column_bounds(action_space)
    require(np.isfinite([low, high]).all(), f"actions of several parts need bounds, unlike {action_space}")
    require(
        not config.bounds_from_data and not (config.position_targets and is_choice.all()),
        "position_targets and bounds_from_data need continuous actions",
    )
    return config


class BCPolicy(ChunkedLearner, OfflineBase):
    """Predicts the next H recorded actions a from one observation s, and plays a few before it looks again.

    It trains a regression f and a flow v (Lipman et al. 2023) together, on

        mean (f(s̃) − a)²  +  mean (v(s̃, (1 − t)·z + t·a, t) − (a − z))²,    z ~ N(0, I),  t ~ U(0, 1),

    with the cross-entropy in place of the first term for choices. The flow keeps each of the ways in which
    people went on, and the regression is steadier where there was only one. The noise in s̃ fills the gaps
    between the demonstrations. Give Tianshou's offline trainer `Episodes` or a buffer as its `buffer`.

    Args:
        network: your own regression, in place of both heads: from features [B, F] to chunks [B, H·A], or to
            logits [B, H·n] for n choices. H is `chunk_size`, by default 2, or 1 for choices. The features are
            the standardised numbers of the observation, after those of its images.
        encoder: your own, from one camera's images [B, C, height, width] to features.
        findings: those of a saved clone. Otherwise the first data decides them, and the networks' shapes.
        options: the fields of `BCConfig`.
    """

    size_options = ("width", "depth", "keypoints")
    updates_on_tape = True
    config: BCConfig
    input_noise: Tensor

    def __init__(
        self,
        *,
        observation_space: gym.Space,
        action_space: gym.Space,
        network: nn.Module | None = None,
        encoder: nn.Module | None = None,
        device: str | torch.device = "cpu",
        joined_cameras: bool = False,
        backend: Backend = "auto",
        findings: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        config = configure(BCConfig, options)
        super().__init__({"network": network, "encoder": encoder}, observation_space, action_space, backend)
        self.observations = ObservationPreprocessor(observation_space, config.obs_keys, joined=joined_cameras)
        self.joined_cameras = joined_cameras
        self.config = config = resolve_options(config, self.observations, action_space, self.custom_networks)
        self.bounds_from_data = config.bounds_from_data
        self._check_position_targets()
        require(
            encoder is None or self.observations.images, "an encoder needs images: give a network instead"
        )

        default, arguments = (
            ("KeypointEncoder", [config.keypoints]) if config.keypoints else ("ConvEncoder", [])
        )
        self.features = Features(self.observations, default, encoder, arguments)
        self.refuse_idle_options()
        cameras, pad = self.observations.cameras, config.image_shift
        pads = [min(shape[1:]) // SHIFTS_IN_A_SIDE if pad is None else pad for shape in cameras.shapes]
        # Standardising keypoints takes out a shift that the whole batch shares, so it blurs no position.
        self.shifts = [
            build_encoder("RandomShift", n, self.finds_keypoints) if n else nn.Identity() for n in pads
        ]
        self.to(usable_device(device))
        self._has_findings = findings is not None
        self.findings = (
            Findings(**findings) if findings else before_data(config, bool(network), self.discrete)
        )
        self._build_scaling()
        self._build_heads(network)
        self.optim = adam(self.parameters(), config.lr, betas=(0.9, 0.99))
        self._held_out: list[Episode] = []

    def _build_scaling(self) -> None:
        found, device = self.findings, self.n_updates.device
        low, high, is_choice = column_bounds(self.env_action_space)
        levels = dict(found.buttons)
        for i in np.flatnonzero(is_choice).tolist():
            count = int(high[i] - low[i] + 1)
            levels[i] = np.linspace(*((0, count - 1) if self.discrete else (-1, 1)), count).tolist()
        self.actions = ActionNormalizer(len(low), levels, found.action_angles, found.action_quaternions).to(
            device
        )
        sizes = self.features.size, self.observations.n_numbers
        self.inputs = NetworkInputs(*sizes, found.quaternions, found.angles, found.history).to(device)
        self.register_buffer("input_noise", torch.zeros(self.inputs.size, device=device))

    def _build_heads(self, network: nn.Module | None) -> None:
        config, horizon, width = self.config, self.findings.horizon, self.actions.width
        self.samplings = [Sampling(*one) for one in self.findings.samplings]
        has_flow, sizes = (
            any(one.head == "flow" for one in self.samplings),
            (self.inputs.size, horizon * width),
        )
        network = network or mlp(sizes[0], [config.width] * config.depth, sizes[1], norm="layer")
        flow = Flow(*sizes, config.width, config.depth) if has_flow else None
        self.heads = ChunkHeads(network, flow, horizon, width, self.actions.choices).to(self.n_updates.device)
        with torch.no_grad(), torch_train_mode(network, enabled=False):
            given = network(self.input_noise[None]).numel()
        require(
            given == sizes[1], f"the network must give {sizes[1]} numbers, for {horizon} actions, not {given}"
        )

    @property
    def position_targets(self) -> dict[int, int]:
        return self.actions.position_targets

    @property
    def dropout(self) -> float:
        return self.findings.dropout

    @property
    def finds_keypoints(self) -> bool:
        has_default_encoder = self.observations.images and "encoder" not in self.custom_networks
        return bool(has_default_encoder and self.config.keypoints)

    @property
    def encoder_is_fixed(self) -> bool:
        trained = self.observations.images and not self.features.frozen
        return not trained or bool(self.n_updates >= (self.config.encoder_updates or math.inf))

    def read(self, obs: Tensor, previous: Tensor) -> Tensor:
        """The networks' inputs [N, F], for the arguments of `plan`."""
        features = self.features(self.observations.standardize(obs))
        return self.inputs(features, obs[:, self.observations.n_pixels :], previous)

    # Reading the data

    def process_buffer(self, buffer: Episodes | ReplayBuffer) -> Demonstrations:
        """Check the data, leave out failures, hold out whole episodes, and fit to the first data it meets."""
        if isinstance(buffer, Demonstrations):
            return buffer
        data = self.demonstrated(buffer)
        if self.bounds_from_data and not (self._has_findings and is_bounded(self.action_space)):
            check_action_shape(data, self.action_space)
            self.action_space = bounds_of_data(self.action_space, data)
        episodes = [one for one in policy_actions(data, self.env_action_space) if one.n_steps]
        require(episodes, "no episode has a step")
        if self.config.position_targets is None and not self.discrete:
            require_commands(data)
        shown = shown_steps(episodes, by_reward=not self.config.keep_failures)
        failed = [steps for steps in shown if not steps.any()]
        episodes = [part for pair in zip(episodes, shown, strict=True) for part in stretches(*pair)]
        held_out = held_out_episodes(episodes, self.config.validation or 0)
        self._held_out = [episodes[i] for i in sorted(held_out)]
        kept = [one for i, one in enumerate(episodes) if i not in held_out]
        steps = Demonstrations(kept, self.findings.horizon, self.observations)
        self.findings = replace(
            self.findings, n_failed=len(failed), n_paused=steps.n_paused, n_wild=steps.n_wild
        )
        if not self.n_updates:
            self._fit(steps)
        return steps

    def _fit(self, data: Demonstrations) -> None:
        if self.observations.vectors and self.config.normalize_obs:
            fit_scales(data.numbers, data.lengths, self.observations.standardizer, self.observations.n_tasks)
        if not self._has_findings:
            self._examine(data)
        inputs, actions = self._fit_scaling(data)
        self.heads.flow_scale.copy_(actions.square().mean().sqrt().clamp(min=1e-3))
        factor = (
            self.config.input_noise * self.findings.noise * (SHARED_NOISE if self.observations.n_tasks else 1)
        )
        self.input_noise[self.inputs.n_visual :] = factor * self._noise(data, inputs)

    def _examine(self, data: Demonstrations) -> None:
        """Decide the `findings`, and build the networks for them. A user's network keeps its shapes."""
        config, own_network = self.config, "network" in self.custom_networks
        shapes = self.inputs.size, self.findings.horizon, self.actions.width
        if not self.discrete:
            free = [] if own_network else np.flatnonzero(~column_bounds(self.env_action_space)[2]).tolist()
            self.findings = with_actions(self.findings, data, self.action_bounds(), free)
        if not own_network:
            self.findings = with_rotations(self.findings, data)
        self._build_scaling()
        evidence = Evidence(data, *self._fit_scaling(data), self.backend)
        # Beside a camera, the numbers always seem to lack something.
        may_add_history = config.history is None and not own_network and not self.observations.images
        if evidence.suffices and may_add_history and evidence.needs_history():
            self.findings = replace(self.findings, history=True)
            self._build_scaling()
            evidence = Evidence(data, *self._fit_scaling(data), self.backend)
        if evidence.suffices:
            noise = self._noise(data, evidence.inputs)
            found = evidence.with_sampling(self.findings, config, self.actions.choices, noise)
            self.findings = replace(self.findings, noise=found.noise) if own_network else found
        self._build_scaling()
        self.samplings = [Sampling(*one) for one in self.findings.samplings]
        if shapes != (self.inputs.size, self.findings.horizon, self.actions.width):
            data.chunks = data.chunks_of(self.findings.horizon)
            self._build_heads(None)
            # The optimiser stays the same object, as a scheduler may hold it.
            self.optim.param_groups[0]["params"] = [x for x in self.parameters() if x.requires_grad]
            self.optim.state.clear()
        self._has_findings = True

    def _fit_scaling(self, data: Demonstrations) -> tuple[Tensor, Tensor]:
        """Returns each step's inputs, without those of cameras, and its normalised action."""
        numbers, previous = data.numbers, data.numbers[data.previous]
        fit_added_inputs(self.inputs, numbers, previous, data.lengths)
        features = nn.functional.pad(self.observations.standardizer(numbers), (self.inputs.n_visual, 0))
        inputs = self.inputs(features, numbers, previous)[data.acted, self.inputs.n_visual :]
        act = self.tensor(data.actions)
        self.actions.fit(data.measured[data.acted], act, self.action_bounds(), self.config.position_targets)
        return inputs, self.actions.normalize(numbers[data.acted], act)

    def _noise(self, data: Demonstrations, inputs: Tensor) -> Tensor:
        return input_noise(inputs, np.bincount(data.episode_of_step)) if inputs.shape[1] else inputs[0]

    # Learning

    def process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        require(isinstance(buffer, Demonstrations), "update needs the buffer that process_buffer returns")
        if self.encoder_is_fixed:
            batch.features = buffer.encoded(self.observations, self._fixed_features)[buffer.acted[indices]]
            return batch
        return Batch(batch[:ENCODER_BATCH], obs=buffer.view(buffer.acted[indices[:ENCODER_BATCH]]))

    @torch.no_grad()
    def _fixed_features(self, rows: Tensor) -> Tensor:
        with torch_train_mode(self.features, enabled=False):
            return self.features(rows)

    def _trained_features(self, batch: Batch) -> tuple[Tensor, Tensor | float]:
        """With the encoders' own loss."""
        images = self.features.cameras.stack(self.observations.tensors(batch.obs))
        shifted = [shift(x) for shift, x in zip(self.shifts, images, strict=True)]
        numbers = self.observations.standardizer(batch.numbers[:, 0])
        if not self.finds_keypoints:
            return torch.cat([*self.features.of_cameras(shifted), numbers], 1), 0.0
        encoders = self.features.encoder if len(images) > 1 else [self.features.encoder]
        cameras = zip(encoders, shifted, images, strict=True)
        points, losses = zip(*(encoder.with_loss(*pixels) for encoder, *pixels in cameras), strict=True)
        return torch.cat([*points, numbers], 1), self.config.reconstruction * torch.stack(losses).mean()

    def learn(self, batch: Batch, *args: Any, **kwargs: Any) -> BCStats:
        steps = batch.numbers, batch.previous, self.tensor(batch.act)
        if "features" in batch:
            return BCStats(**floats(self.tape(self._update, steps, batch.features)))
        return BCStats(**floats(self._update(steps, *self._trained_features(batch))))

    def _update(
        self, steps: tuple[Tensor, ...], features: Tensor, loss: Tensor | float = 0.0
    ) -> dict[str, Tensor]:
        """`loss` is that of the encoders."""
        numbers, previous, act = steps
        inputs = self.inputs(features, numbers[:, 0], previous)
        inputs = inputs + self.input_noise * torch.randn_like(inputs)
        chunks = self.actions.normalize(numbers, act)

        errors = self.heads.regression_errors(inputs, chunks, self.dropout)
        losses = {"loss": errors.mean()}
        if self.heads.flow is not None:
            noise, t = torch.randn_like(chunks), torch.rand(len(chunks), 1, device=chunks.device)
            losses["flow_loss"] = self.heads.flow_loss(inputs, chunks, noise, t)
        gradient_step(self.optim, sum(losses.values(), loss))  # type: ignore[arg-type]
        self.n_updates += 1
        self.heads.action_variance.lerp_(errors.detach(), (1 / self.n_updates).clamp(min=VARIANCE_RATE))
        return losses

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        """The action error on held-out episodes, beside that of simple guesses; empty if there are none."""
        if not self._held_out:
            return {}
        low, high = (0, 0) if self.discrete else column_bounds(self.action_space)[:2]
        half_range = 1 if self.discrete else (high - low) / 2
        predicted, recorded = [], []
        for episode in self._held_out:
            obs = self.eval().observations.flatten(episode.obs)[: episode.n_steps]
            numbers, starts = obs[:, self.observations.n_pixels :], slice(None, None, self.chunk_size)
            planned = self._plan(obs[starts], previous_rows(numbers)[starts], deterministic=True)
            act = self.actions.denormalize(numbers, planned.flatten(0, 1)[: len(obs)])
            predicted.append(half_range * act.numpy(force=True))
            recorded.append(half_range * np.asarray(episode.act))
        return action_errors(predicted, recorded, self.action_space)

    # Acting

    def acts_deterministically(self, requested: bool | None) -> bool:
        if requested is None and self.config.deterministic_eval is None:
            return self.sampling.head == "regression" and not self.is_within_training_step
        return super().acts_deterministically(requested)

    def plan(self, obs: Tensor, previous: Tensor, last: Tensor | None, deterministic: bool) -> Tensor:
        return self.acting_tape(self._plan, obs, previous, deterministic)

    def _plan(self, obs: Tensor, previous: Tensor, deterministic: bool) -> Tensor:
        noise = (torch.zeros if deterministic else torch.randn)(
            len(obs), *self.heads.shape, device=obs.device
        )
        return self.heads.sample(self.read(obs, previous), noise, self.sampling)[:, : self.chunk_size]

    def map_action(self, act: np.ndarray) -> np.ndarray:
        if self.bounds_from_data and not self.n_updates:
            require(
                is_bounded(self.action_space),
                "with unbounded actions, a clone must be trained before it acts",
            )
        return super().map_action(act)

    # Reporting

    def notes(self) -> list[str]:
        """What was found in the data that a user should know of, and how the clone acts."""
        pairs = ", ".join(f"action {i} to observation {j}" for i, j in self.position_targets.items())
        head, temperature, chunk_size = self.sampling
        source = (
            f"samples its flow at a temperature of {temperature:g}" if head == "flow" else "is a regression"
        )
        return [
            f"The clone {source}, and plays {chunk_size} action{'s' * (chunk_size > 1)} at a time.",
            *([f"Position targets are learned as offsets: {pairs}."] if pairs else []),
            *([f"It must be told its task: {listed_tasks(self.tasks)}."] if len(self.tasks) > 1 else []),
            *self.findings.notes(),
        ]

    def summary(self, result: dict[str, Any]) -> list[str]:
        lines = [describe_result(result | {"validation": {}})] if "length" in result else []
        lines += describe_tasks(result)
        if result.get("validation"):
            lines.append(f"on held-out episodes, {describe_action_errors(result['validation'])}")
        return (lines or ["done"]) + self.notes()

    # Saving

    def _constructor_args(self) -> dict[str, Any]:
        findings = asdict(replace(self.findings, samplings=list(map(tuple, self.samplings))))
        return super()._constructor_args() | {
            "arguments": {"findings": findings if self._has_findings else None}
        }

    def start_from(self, weights: dict[str, Tensor]) -> None:
        """The input noise is still that of this run's data and options."""
        requested = self.position_targets
        super().start_from(weights | {"input_noise": self.input_noise})
        require(
            self.config.position_targets is None or self.position_targets == requested,
            f"its position targets are {self.position_targets}, not {requested}",
        )

    def _check_position_targets(self) -> None:
        if targets := self.config.position_targets:
            n_actions, n_numbers = math.prod(self.action_space.shape), self.observations.n_numbers
            require(
                len(targets) == n_actions and all(NO_TARGET <= column < n_numbers for column in targets),
                f"position_targets needs {n_actions} numbers, one for each action: an index of the "
                f"observation below {n_numbers}, or {NO_TARGET} for none; not {targets}",
            )

"""Behaviour cloning: from an observation to the next few recorded actions."""

import math
from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from tianshou.data import Batch, ReplayBuffer
from tianshou.utils.torch_utils import torch_train_mode
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from tianshou_ext.algorithms.bc.config import (
    DEFAULT_CHUNK_SIZE,
    DEFAULT_DEPTH,
    DEFAULT_KEYPOINTS,
    ENCODER_UPDATES,
    KEYPOINT_CHUNK_SIZE,
    KEYPOINT_DEPTH,
    BCConfig,
)
from tianshou_ext.algorithms.bc.kernel import VARIANCE_UPDATES, BCActing, BCUpdates
from tianshou_ext.core.backend import Backend
from tianshou_ext.core.chunks import ChunkedLearner
from tianshou_ext.core.policy import configure, require_box
from tianshou_ext.core.summary import describe_action_errors, describe_result
from tianshou_ext.data.action_error import action_errors
from tianshou_ext.data.episodes import Episode, Episodes
from tianshou_ext.data.load import load_episodes
from tianshou_ext.data.scaling import fit_standardizer
from tianshou_ext.data.validation import (
    bounds_of_data,
    check_action_shape,
    policy_actions,
    select_observations,
)
from tianshou_ext.data.windows import ChunkBuffer
from tianshou_ext.errors import require
from tianshou_ext.host import OfflineBase, TrainingStats
from tianshou_ext.host.spaces import is_bounded
from tianshou_ext.nn.actions import NO_TARGET, ActionNormalizer
from tianshou_ext.nn.devices import usable_device
from tianshou_ext.nn.features import Features, build_encoder
from tianshou_ext.nn.mlp import mlp
from tianshou_ext.nn.normalizers import CLIP
from tianshou_ext.nn.observations import ObservationPreprocessor
from tianshou_ext.nn.optim import adam, gradient_step

KEYPOINT_NOISE = 0.05  # standardised: about what video compression does to them
SHIFTS_IN_A_SIDE = 48  # larger shifts would blur where things are


@dataclass(kw_only=True)
class BCStats(TrainingStats):
    loss: float


def resolve_encoder(config: BCConfig, has_cameras: bool, networks: Container[str]) -> BCConfig:
    """`config` with its `keypoints`, if it has a default encoder. A user's network reads the plain one."""
    if not has_cameras or "encoder" in networks or config.keypoints is not None:
        return config
    return replace(config, keypoints=0 if "network" in networks else DEFAULT_KEYPOINTS)


def resolve_options(config: BCConfig, action_space: gym.Space, obs_keys: list[str] | None) -> BCConfig:
    """`config` with the defaults that depend on the spaces filled in."""
    if config.keypoints:
        config = replace(config, encoder_updates=config.encoder_updates or ENCODER_UPDATES)
    config = replace(config, depth=config.depth or (KEYPOINT_DEPTH if config.keypoints else DEFAULT_DEPTH))
    if isinstance(action_space, gym.spaces.Box):
        unbounded = config.bounds_from_data or not is_bounded(action_space)
        chunk_size = config.chunk_size or (KEYPOINT_CHUNK_SIZE if config.keypoints else DEFAULT_CHUNK_SIZE)
        return replace(config, obs_keys=obs_keys, chunk_size=chunk_size, bounds_from_data=unbounded)
    require(
        not config.position_targets and not config.bounds_from_data,
        "position_targets and bounds_from_data need continuous actions",
    )
    return replace(config, obs_keys=obs_keys, chunk_size=config.chunk_size or 1)


class BCPolicy(ChunkedLearner, OfflineBase):
    """Predicts the next H recorded actions from one observation, and plays them before it looks again.

    It minimises

        mean (network(s_t + d·ε) − a_{t:t+H})²,    ε ~ N(0, I),

    or the cross-entropy for discrete actions. The noise d fills the gaps between the demonstrations, so
    that the network is right near them too. Give Tianshou's offline trainer
    `Episodes` or a buffer as its `buffer`.

    Args:
        network: your own, from features [B, F] to chunks [B, H·A], or to logits [B, H·n] for n choices.
            The features are the standardised numbers of the observation, after those of its images.
        encoder: your own, from one camera's images [B, C, height, width] to features.
        options: the fields of `BCConfig`.
    """

    config: BCConfig
    update_kernel, acting_kernel, stats_class = BCUpdates, BCActing, BCStats
    input_noise: Tensor
    action_variance: Tensor

    def __init__(
        self,
        *,
        observation_space: gym.Space,
        action_space: gym.Space,
        network: nn.Module | None = None,
        encoder: nn.Module | None = None,
        device: str | torch.device = "cpu",
        backend: Backend = "auto",
        **options: Any,
    ) -> None:
        config = configure(BCConfig, options)
        self.discrete = isinstance(action_space, gym.spaces.Discrete)
        super().__init__(
            {"network": network, "encoder": encoder},
            observation_space=observation_space,
            action_space=action_space if self.discrete else require_box(action_space),
            action_scaling=not self.discrete,
            action_bound_method=None if self.discrete else "clip",
            backend=backend,
        )
        self.observations = ObservationPreprocessor(observation_space, config.obs_keys)
        self.observations.standardizer.clip_of_old_files = CLIP
        config = resolve_encoder(config, bool(self.observations.images), self.custom_networks)
        self.config = config = resolve_options(config, action_space, self.observations.keys)
        self.chunk_size, self.bounds_from_data = config.chunk_size or 1, config.bounds_from_data
        n_actions = math.prod(self.action_space.shape)
        self._check_position_targets(n_actions)
        require(
            encoder is None or self.observations.images, "an encoder needs images: give a network instead"
        )

        self.actions = ActionNormalizer(n_actions)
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
        n_outputs = self.chunk_size * (int(action_space.n) if self.discrete else n_actions)  # type: ignore[attr-defined]
        self.network = network or mlp(
            self.features.size, [config.width] * (config.depth or 0), n_outputs, norm="layer"
        )
        self.register_buffer("input_noise", torch.zeros(self.features.size))
        self.register_buffer("action_variance", torch.ones(n_actions))
        self.optim = adam(self.to(usable_device(device)).parameters(), config.lr)
        self._check_network(n_outputs)
        self._held_out: list[Episode] = []

    @property
    def position_targets(self) -> dict[int, int]:
        """For each action that is learned relative to a number of the observation, that number's index."""
        columns = self.actions.columns.tolist()
        return {action: columns[action] for action in self.actions.gain.nonzero().flatten().tolist()}

    @property
    def finds_keypoints(self) -> bool:
        has_default_encoder = self.observations.images and "encoder" not in self.custom_networks
        return bool(has_default_encoder and self.config.keypoints)

    @property
    def encoder_is_fixed(self) -> bool:
        return self.features.frozen or bool(self.n_updates >= (self.config.encoder_updates or math.inf))

    def predict(self, features: Tensor) -> Tensor:
        """Normalised chunks [B, H, A], or logits [B, H, n]."""
        return self.network(features).reshape(len(features), self.chunk_size, -1)

    # Learning

    def process_buffer(self, buffer: Episodes | ReplayBuffer) -> ChunkBuffer:
        """Check the data, hold out whole episodes, and on the first data fit the scaling to the rest."""
        if isinstance(buffer, ChunkBuffer):
            return buffer
        data = select_observations(load_episodes(buffer), self.observations)
        if self.bounds_from_data and not self.n_updates:
            check_action_shape(data, self.action_space)
            self.action_space = bounds_of_data(self.action_space, data)
        episodes = [one for one in policy_actions(data, self.action_space) if one.n_steps]
        require(episodes, "no episode has a step")
        n_held_out = min(math.ceil((self.config.validation or 0) * len(episodes)), len(episodes) - 1)
        held_out = set(np.random.permutation(len(episodes))[:n_held_out].tolist())
        self._held_out = [episodes[i] for i in sorted(held_out)]
        kept = [one for i, one in enumerate(episodes) if i not in held_out]
        chunks = ChunkBuffer(kept, self.chunk_size, self.observations)
        if not self.n_updates:
            self._fit_scaling(chunks)
        return chunks

    def _fit_scaling(self, chunks: ChunkBuffer) -> None:
        numbers, standardizer = chunks.numbers, self.observations.standardizer
        if self.observations.vectors:
            noise = fit_standardizer(numbers, chunks.lengths, standardizer, self.config.normalize_obs)
            self.input_noise[-len(noise) :] = self.config.input_noise * noise
        if self.finds_keypoints:
            n_coordinates = self.features.size - numbers.shape[1]
            self.input_noise[:n_coordinates] = self.config.input_noise * KEYPOINT_NOISE
        if not self.discrete:
            act, targets = self.tensor(chunks.actions), self.config.position_targets
            self.actions.fit(numbers[chunks.acted], act, self.action_space, targets)

    def process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        require(isinstance(buffer, ChunkBuffer), "update needs the buffer that process_buffer returns")
        if self.encoder_is_fixed:
            batch.features = buffer.encoded(self.observations, self._fixed_features)[buffer.acted[indices]]
        return batch

    @torch.no_grad()
    def _fixed_features(self, rows: Tensor) -> Tensor:
        with torch_train_mode(self.features, enabled=False):
            return self.features(rows)

    def _features(self, batch: Batch) -> tuple[Tensor, Tensor | float]:
        """With the encoders' own loss."""
        if "features" in batch:
            return batch.features, 0.0
        if self.encoder_is_fixed:
            return self._fixed_features(self.observations(batch.obs)), 0.0
        if not self.observations.images:
            return self.observations(batch.obs), 0.0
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
        features, encoder_loss = self._features(batch)
        predicted = self.predict(features + self.input_noise * torch.randn_like(features))
        if self.discrete:
            loss = cross_entropy(predicted.flatten(0, 1), self.tensor(batch.act).long().flatten())
        else:
            recorded = self.actions.normalize(batch.numbers, self.tensor(batch.act))
            variance = (predicted - recorded).square().mean((0, 1))
            self.action_variance.lerp_(variance.detach(), 1 / min(int(self.n_updates) + 1, VARIANCE_UPDATES))
            loss = variance.mean()
        gradient_step(self.optim, loss + encoder_loss)
        self.n_updates += 1
        return BCStats(loss=loss.item())

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        """The action error on held-out episodes, beside that of simple guesses; empty if there are none."""
        if not self._held_out:
            return {}
        predicted, recorded = [], []
        for episode in self._held_out:
            obs = self.eval().observations.flatten(episode.obs)[: episode.n_steps]
            planned = self.plan(obs[:: self.chunk_size], deterministic=True).flatten(0, 1)[: len(obs)]
            act = np.asarray(episode.act).reshape(-1, *self.action_space.shape)
            predicted.append(
                self.map_action(self.chunk_action(obs, planned).cpu().numpy().reshape(act.shape))
            )
            recorded.append(self.map_action(act))
        return action_errors(predicted, recorded, self.action_space)

    # Acting

    def plan(self, obs: Tensor, deterministic: bool) -> Tensor:
        """Unless `deterministic`, a sample: the training error is the variance of a continuous action."""
        predicted = self.predict(self.features(self.observations.standardize(obs)))
        if self.discrete:
            gumbel = 0 if deterministic else -torch.empty_like(predicted).exponential_().log()
            return (predicted + gumbel).argmax(-1, keepdim=True).float()
        if deterministic:
            return predicted
        return predicted + self.action_variance.sqrt() * torch.randn_like(predicted)

    def chunk_action(self, obs: Tensor, planned: Tensor) -> Tensor:
        if self.discrete:
            return planned[:, 0].long()
        return self.actions.denormalize(obs[:, self.observations.n_pixels :], planned)

    def map_action(self, act: np.ndarray) -> np.ndarray:
        if self.discrete:
            return act + self.action_space.start  # type: ignore[attr-defined]
        if self.bounds_from_data and not self.n_updates:
            require(
                is_bounded(self.action_space),
                "with unbounded actions, a clone must be trained before it acts",
            )
        return super().map_action(act)

    # Reporting

    def notes(self) -> list[str]:
        """What was found in the data that a user should know of."""
        pairs = ", ".join(f"action {i} to observation {j}" for i, j in self.position_targets.items())
        return [f"Position targets are learned as offsets: {pairs}."] if pairs else []

    def summary(self, result: dict[str, Any]) -> list[str]:
        lines = [describe_result(result | {"validation": {}})] if "return" in result else []
        if result.get("validation"):
            lines.append(f"on held-out episodes, {describe_action_errors(result['validation'])}")
        return (lines or ["done"]) + self.notes()

    def start_from(self, weights: dict[str, Tensor]) -> None:
        """The input noise is still that of this run's data and options."""
        requested = self.position_targets
        super().start_from(weights | {"input_noise": self.input_noise})
        require(
            self.config.position_targets is None or self.position_targets == requested,
            f"its position targets are {self.position_targets}, not {requested}",
        )

    # Checks

    def _check_position_targets(self, n_actions: int) -> None:
        if targets := self.config.position_targets:
            size = self.observations.size - self.observations.n_pixels
            require(
                len(targets) == n_actions and all(NO_TARGET <= column < size for column in targets),
                f"position_targets needs {n_actions} numbers, one for each action: an index of the "
                f"observation below {size}, or {NO_TARGET} for none; not {targets}",
            )

    @torch.no_grad()
    def _check_network(self, n_outputs: int) -> None:
        given = self.eval().network(self.input_noise[None]).numel()
        self.train()
        require(
            given == n_outputs,
            f"the network must give {n_outputs} numbers, for {self.chunk_size} actions, not {given}",
        )

"""PPO in which one pass of one encoder serves the actor, the critic and the encoder's own loss."""

from dataclasses import dataclass
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import torch
from tianshou.data import Batch, ReplayBuffer
from torch import Tensor, nn
from torch.distributions import Distribution

from tianshou_ext.algorithms.ppo import losses
from tianshou_ext.algorithms.ppo.config import PPOConfig
from tianshou_ext.algorithms.ppo.networks import (
    ActionDistribution,
    CameraEncoder,
    FlatEncoder,
    initialized,
    output_mlp,
)
from tianshou_ext.algorithms.ppo.perception import Perception
from tianshou_ext.core.policy import Learner, configure, require_finite
from tianshou_ext.errors import require
from tianshou_ext.host import OnPolicyBase, TrainingStats
from tianshou_ext.host.spaces import is_bounded
from tianshou_ext.nn.devices import usable_device
from tianshou_ext.nn.features import Features, describe_detector, features_unless_whole
from tianshou_ext.nn.frozen import is_frozen
from tianshou_ext.nn.normalizers import RunningNormalizer
from tianshou_ext.nn.observations import image_keys, leaves
from tianshou_ext.nn.optim import adam, gradient_step

MAX_GRAD_NORM = 0.5


@dataclass(kw_only=True)
class PPOStats(TrainingStats):
    clip_loss: float
    value_loss: float
    aux_loss: float
    entropy: float
    approx_kl: float
    clip_fraction: float


class ObjectCentricPPOPolicy(Learner, OnPolicyBase):
    """Minimises  −min(ρ·Â, clip(ρ, 1 ± ε)·Â) + c_V·(R − V)² − c_H·entropy + the encoder's own loss.

    That is PPO (Schulman et al., 2017), for Discrete and Box actions. Values, log-probabilities, detected
    objects and a frozen encoder's features are stored as the policy acts, and not computed again.

    Args:
        encoder: your own network, from one camera's images [B, C, H, W] (0 to 255) to features. Or one for
            the whole observation, unscaled: a float tensor [B, ...] or a dict of them, and with a detector
            its `Objects`. If that has a method `with_loss`, training calls it for (features, weighted loss).
        head: your own network, from those features to [B, 1 + A]: the value, then the logits or means.
        detector: an `encoders.Detector`. The policy keeps a frozen copy, and saves it with itself.
        options: the fields of `PPOConfig`.
    """

    config_class: ClassVar[type[Any]] = PPOConfig
    feature_axes: ClassVar[int] = 2  # what the default head reads
    always_eval = ("perception",)

    def __init__(
        self,
        *,
        observation_space: gym.Space,
        action_space: gym.Space,
        encoder: nn.Module | None = None,
        head: nn.Module | None = None,
        detector: nn.Module | None = None,
        device: str | torch.device = "cpu",
        joined_cameras: bool = False,
        **options: Any,
    ) -> None:
        config = configure(self.config_class, options)
        distribution = ActionDistribution(action_space)
        bounded = is_bounded(action_space)
        super().__init__(
            {"encoder": encoder, "head": head, "detector": None if describe_detector(detector) else detector},
            observation_space=observation_space,
            action_space=action_space,
            action_scaling=bounded,
            action_bound_method="clip" if bounded else None,
        )
        self.config, self.distribution = config, distribution
        self.gamma = config.default_gamma if config.gamma is None else config.gamma
        keys = config.obs_keys or self._default_keys(detector)
        self.perception = Perception(observation_space, keys, detector, config.miss_rate, joined_cameras)
        self.joined_cameras = joined_cameras
        self.refuse_idle_options()
        self.encoder: Any = initialized(self._default_encoder()) if encoder is None else encoder
        self.return_moments = RunningNormalizer(1)
        with torch.no_grad():
            self.to(usable_device(device)).eval()
            if encoder is not None and self.observations.cameras and not detector and self.feature_axes == 2:
                self.encoder = self._on_each_camera(encoder, flat=head is None)
            features = self.encoder.eval()(*self.perception.blank_inputs())
            require(
                head is not None or features.ndim == self.feature_axes,
                f"the encoder must give {self.feature_axes} axes, the batch first and features last, "
                f"not {tuple(features.shape)}: flatten it, or pass a head",
            )
            self.head = self._default_head(features.shape[-1]) if head is None else head
            shape, wanted = tuple(self.to(device).head.eval()(features).shape), 1 + distribution.size
        require(
            shape == (1, wanted),
            f"the head must give [B, {wanted}], the value and then one number an "
            f"action, but gave {shape} for one observation",
        )
        self._stores_features = is_frozen(self.encoder) and isinstance(features, Tensor)
        self.optim = adam(self.train().parameters(), config.lr)

    def _on_each_camera(self, encoder: nn.Module, flat: bool) -> nn.Module:
        """`encoder` applied to each camera, unless it reads the whole observation. `flat` flattens a map."""
        features = features_unless_whole(self.observations, encoder)
        if features is None and flat and encoder(*self.perception.blank_inputs()).ndim > 2:
            features = Features(self.observations, "", encoder)
        if features is None:
            return encoder
        require(
            not hasattr(encoder, "with_loss"), "an encoder with `with_loss` must read the whole observation"
        )
        return CameraEncoder(self.observations, features)

    def _default_keys(self, detector: nn.Module | None) -> list[str] | None:
        """All but an image's true `labels`, which only an oracle may read."""
        paths = list(leaves(self.observation_space))
        return [path for path in paths if path != "labels"] if image_keys(self.observation_space) else None

    def _default_encoder(self) -> nn.Module:
        require(
            self.perception.detector is None,
            "the default encoder reads no objects: pass your own encoder, or use OCARLPolicy or SMORLPolicy",
        )
        return FlatEncoder(self.observations, self.config)

    def _default_head(self, n_features: int) -> nn.Module:
        return output_mlp(n_features, [self.config.width] * 2, 1 + self.distribution.size)

    @property
    def observations(self) -> Any:  # type: ignore[override]
        return self.perception.observations

    @property
    def detector(self) -> Any:
        return self.perception.detector

    @property
    def return_scale(self) -> float:
        """The unit that the critic works in."""
        moments = self.return_moments
        return (moments.variance.item() + 1e-8) ** 0.5 if moments.count else 1.0

    # Acting

    @torch.no_grad()
    def forward(
        self, batch: Batch, state: Batch | None = None, deterministic: bool | None = None, **kwargs: Any
    ) -> Batch:
        stored = self._perceive(batch.obs)
        value, distribution = self._heads(self._features(self._inputs(batch.obs, stored)))
        require_finite(value)
        act = distribution.mode if self.acts_deterministically(deterministic) else distribution.sample()
        result = Batch(act=act.reshape(-1, *self.action_space.shape).cpu().numpy(), state=None)
        if self.is_within_training_step:
            numbers = torch.stack([value, distribution.log_prob(act)], 1).cpu().numpy()
            # From 1, so that the zeros of a transition collected at random match no weights.
            version = np.full(len(act), int(self.n_updates) + 1)
            result.policy = Batch(value_and_logp=numbers, version=version, **stored)
        return result

    def deterministic_action(self, obs: Any) -> Tensor:
        return self.distribution.traced(self._traced_outputs(obs), deterministic=True)

    def traced_action(self, obs: Any) -> Tensor:
        return self.distribution.traced(self._traced_outputs(obs), self.acts_deterministically(None))

    def _traced_outputs(self, obs: Any) -> Tensor:
        inputs = self.perception.inputs(obs, self.perception.traced_detect(obs))
        return self.head(self.encoder(*inputs) if self._stores_features else self._features(inputs))[:, 1:]

    def map_action(self, act: np.ndarray) -> np.ndarray:
        space: gym.Space = self.action_space
        if isinstance(space, gym.spaces.Discrete):
            return act + space.start
        return super().map_action(act).clip(self.action_space.low, self.action_space.high)

    def values(self, obs: Any, stored: Any = None) -> np.ndarray:
        """V [B] of a batch of observations, in the reward's units."""
        with torch.no_grad():
            stored = self._perceive(obs) if stored is None else stored
            value, _ = self._heads(self._features(self._inputs(obs, stored)))
        return self.return_scale * value.cpu().numpy()

    def state_values(self, obs: Any) -> np.ndarray:
        return self.values(obs)

    @torch.no_grad()
    def _perceive(self, obs: Any) -> dict[str, np.ndarray]:
        """What training cannot change, as arrays to store: the objects, and a frozen encoder's features."""
        stored = self.perception.detect(obs)
        if self._stores_features:
            stored["features"] = self.encoder(*self.perception.inputs(obs, stored)).cpu().numpy()
        return stored

    def _inputs(self, obs: Any, stored: Any) -> tuple:
        """The arguments of the first network that trains."""
        if self._stores_features:
            return (torch.as_tensor(stored["features"], device=self.n_updates.device),)
        return self.perception.inputs(obs, stored)

    def _features(self, inputs: tuple) -> Tensor:
        return inputs[0] if self._stores_features else self.encoder(*inputs)

    def _heads(self, features: Tensor) -> tuple[Tensor, Distribution]:
        outputs = self.head(features)
        return outputs[:, 0], self.distribution(outputs[:, 1:])

    # Evaluating

    def report(self, evaluator: Any, episodes: int, seed: int) -> dict[str, Any]:
        return evaluator(episodes, seed) | (
            {"detector": type(self.detector).__name__} if self.detector else {}
        )

    def summary(self, result: dict[str, Any]) -> list[str]:
        (line,) = super().summary(result)
        return [f"{line}, with the oracle's true labels" if result.get("detector") == "Oracle" else line]

    # Learning

    def process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        require(
            "version" in batch.policy and (batch.policy.version == int(self.n_updates) + 1).all(),
            "PPO learns only from rows that it collected, in training, since its last update: "
            "empty the buffer, and do not collect at random",
        )
        require(
            not buffer.options["ignore_obs_next"], "PPO needs next observations: turn ignore_obs_next off"
        )
        batch.end = batch.done | np.isin(indices, buffer.unfinished_index())
        return batch

    def learn(self, batch: Batch, batch_size: int | None = None, repeat: int = 1, **kwargs: Any) -> PPOStats:
        value, logp_old = batch.policy.value_and_logp.T
        value, reports = self.return_scale * value, []
        # A short remainder joins the last minibatch.
        cuts = range(batch_size, len(batch) - batch_size + 1, batch_size) if batch_size else []
        open_ended = np.flatnonzero(batch.end & ~batch.terminated)
        last = batch.obs_next[open_ended]
        stored = self._perceive(last) if self._stores_features and len(open_ended) else None
        for epoch in range(repeat):
            if epoch and self.config.recompute_advantage:
                parts = np.split(np.arange(len(batch)), cuts)
                value = np.concatenate([self._frozen_values(batch.obs[p], batch.policy[p]) for p in parts])
            if not epoch or self.config.recompute_advantage:
                value_next = np.roll(value, -1)
                if len(open_ended):
                    value_next[open_ended] = self._frozen_values(last, stored)
                advantage = self._advantages(batch, value, value_next)
                scaled = [x / self.return_scale for x in (value, value + advantage)]
                targets = self.tensor(np.stack([logp_old, advantage, *scaled]))
            for rows in np.split(np.random.permutation(len(batch)), cuts):
                inputs = self._inputs(batch.obs[rows], batch.policy[rows])
                reports.append(self._step(inputs, self.tensor(batch.act[rows]), *targets[:, rows]))

        # Statistics move only now: from collection to here, the stored numbers had to stay true.
        if self.config.return_scaling:
            self.return_moments.update(self.tensor(value + advantage)[:, None])
        standardizes = isinstance(self.encoder, FlatEncoder | CameraEncoder) and self.observations.vectors
        if standardizes and getattr(self.config, "normalize_obs", True):
            self.observations.update(self.observations.flatten(batch.obs))
        return PPOStats(
            **{name: torch.stack([r[name] for r in reports]).mean().item() for name in reports[0]}
        )

    def _advantages(self, batch: Batch, value: np.ndarray, value_next: np.ndarray) -> np.ndarray:
        return losses.advantages(
            batch.rew, value, value_next, batch.terminated, batch.end, self.gamma, self.config.gae_lambda
        )

    def _frozen_values(self, obs: Any, stored: Any) -> np.ndarray:
        """`values` in evaluation mode, as at collection."""
        values = self.eval().values(obs, stored)
        self.train()
        return values

    def _step(
        self,
        inputs: tuple,
        act: Tensor,
        logp_old: Tensor,
        advantage: Tensor,
        value_old: Tensor,
        returns: Tensor,
    ) -> dict[str, Tensor]:
        c = self.config
        if hasattr(self.encoder, "with_loss") and not self._stores_features:
            features, aux_loss = self.encoder.with_loss(*inputs)
        else:
            features, aux_loss = self._features(inputs), returns.new_zeros(())
        value, distribution = self._heads(features)
        log_ratio = distribution.log_prob(act.reshape(-1, *distribution.event_shape)) - logp_old
        advantage = losses.normalize(advantage)
        clip_loss, approx_kl, clip_fraction = losses.surrogate(log_ratio, advantage, c.eps_clip, c.dual_clip)
        value_loss = losses.value_loss(value, value_old, returns, c.eps_clip if c.value_clip else None)
        entropy = distribution.entropy().mean()
        gradient_step(
            self.optim, clip_loss + c.vf_coef * value_loss - c.ent_coef * entropy + aux_loss, MAX_GRAD_NORM
        )
        self.n_updates += 1
        terms = {"clip_loss": clip_loss, "value_loss": value_loss, "aux_loss": aux_loss, "entropy": entropy}
        report = {name: term.detach() for name, term in terms.items()}
        return report | {"approx_kl": approx_kl, "clip_fraction": clip_fraction}

    def _constructor_args(self) -> dict[str, Any]:
        described = describe_detector(self.detector)
        return super()._constructor_args() | ({"detectors": {"detector": described}} if described else {})

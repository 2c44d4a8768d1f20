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
from tianshou_ext.algorithms.ppo.networks import ActionDistribution, FlatEncoder, initialized, output_mlp
from tianshou_ext.algorithms.ppo.perception import Perception
from tianshou_ext.core.graph import Graph
from tianshou_ext.core.policy import Learner, configure, require_finite
from tianshou_ext.errors import require
from tianshou_ext.host import OnPolicyBase, TrainingStats
from tianshou_ext.host.spaces import is_bounded
from tianshou_ext.nn.devices import usable_device
from tianshou_ext.nn.features import describe_detector
from tianshou_ext.nn.normalizers import RunningNormalizer
from tianshou_ext.nn.observations import image_keys, leaves
from tianshou_ext.nn.optim import adam, gradient_step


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

    That is PPO (Schulman et al., 2017), for Discrete and Box actions. Values, log-probabilities and detected
    objects are stored as the policy acts, so an update never computes them again.

    Args:
        encoder: your own network, from observations to features. It is given a float tensor [B, ...], or a
            dict of them; images are [B, C, H, W], 0 to 255. With a detector, its `Objects` are a second
            argument. If it has a method `with_loss`, training calls that for (features, weighted loss).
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
        self.perception = Perception(observation_space, keys, detector, config.miss_rate)
        self.encoder: Any = initialized(self._default_encoder()) if encoder is None else encoder
        self.return_moments = RunningNormalizer(1)
        with torch.no_grad():
            features = self.to(usable_device(device)).encoder.eval()(*self.perception.blank_inputs())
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
        self.encoder.train()
        self.head.train()
        self.optim = adam(self.parameters(), config.lr)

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
        objects = self.perception.detect(batch.obs)
        value, distribution = self._heads(self.encoder(*self.perception.inputs(batch.obs, objects)))
        require_finite(value)
        act = distribution.mode if self.acts_deterministically(deterministic) else distribution.sample()
        result = Batch(act=act.reshape(-1, *self.action_space.shape).cpu().numpy(), state=None)
        if self.is_within_training_step:
            numbers = torch.stack([value, distribution.log_prob(act)], 1).cpu().numpy()
            # From 1, so that the zeros of a transition collected at random match no weights.
            version = np.full(len(act), int(self.n_updates) + 1)
            result.policy = Batch(value_and_logp=numbers, version=version, **objects)
        return result

    def deterministic_action(self, obs: Any) -> Tensor:
        objects = self.detector(self.perception.seen_by_detector(obs))._asdict() if self.detector else {}
        outputs = self.head(self.encoder(*self.perception.inputs(obs, objects)))[:, 1:]
        return outputs.argmax(-1) if isinstance(self.action_space, gym.spaces.Discrete) else outputs

    def map_action(self, act: np.ndarray) -> np.ndarray:
        space: gym.Space = self.action_space
        if isinstance(space, gym.spaces.Discrete):
            return act + space.start
        return super().map_action(act).clip(self.action_space.low, self.action_space.high)

    def values(self, obs: Any, stored: Batch | None = None) -> np.ndarray:
        """V [B] of a batch of observations, in the reward's units."""
        with torch.no_grad():
            objects = self.perception.detect(obs) if stored is None else stored
            value, _ = self._heads(self.encoder(*self.perception.inputs(obs, objects)))
        return self.return_scale * value.cpu().numpy()

    def _heads(self, features: Tensor) -> tuple[Tensor, Distribution]:
        outputs = self.head(features)
        return outputs[:, 0], self.distribution(outputs[:, 1:])

    # Evaluating and exporting

    def report(self, evaluator: Any, episodes: int, seed: int) -> dict[str, Any]:
        return evaluator(episodes, seed) | (
            {"detector": type(self.detector).__name__} if self.detector else {}
        )

    def summary(self, result: dict[str, Any]) -> list[str]:
        (line,) = super().summary(result)
        return [f"{line}, with the oracle's true labels" if result.get("detector") == "Oracle" else line]

    def graph(self) -> Graph:
        notes = ["The detector's simulated misses are left out."] if self.perception.miss_rate else []
        self.perception.miss_rate = 0
        return Graph(self, notes)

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
        for epoch in range(repeat):
            if epoch and self.config.recompute_advantage:
                parts = np.split(np.arange(len(batch)), cuts)
                value = np.concatenate([self._frozen_values(batch.obs[p], batch.policy[p]) for p in parts])
            if not epoch or self.config.recompute_advantage:
                advantage = self._advantages(batch, value)
                scaled = [x / self.return_scale for x in (value, value + advantage)]
                targets = self.tensor(np.stack([logp_old, advantage, *scaled]))
            for rows in np.split(np.random.permutation(len(batch)), cuts):
                inputs = self.perception.inputs(batch.obs[rows], batch.policy[rows])
                reports.append(self._step(inputs, self.tensor(batch.act[rows]), *targets[:, rows]))

        # Statistics move only now: from collection to here, the stored numbers had to stay true.
        if self.config.return_scaling:
            self.return_moments.update(self.tensor(value + advantage)[:, None])
        if isinstance(self.encoder, FlatEncoder) and self.encoder.vectors:
            self.observations.update(self.observations.flatten(batch.obs))
        return PPOStats(
            **{name: torch.stack([r[name] for r in reports]).mean().item() for name in reports[0]}
        )

    def _advantages(self, batch: Batch, value: np.ndarray) -> np.ndarray:
        value_next, open_ended = np.roll(value, -1), np.flatnonzero(batch.end & ~batch.terminated)
        if len(open_ended):
            value_next[open_ended] = self._frozen_values(batch.obs_next[open_ended])
        return losses.advantages(
            batch.rew, value, value_next, batch.terminated, batch.end, self.gamma, self.config.gae_lambda
        )

    def _frozen_values(self, obs: Any, stored: Batch | None = None) -> np.ndarray:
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
        if hasattr(self.encoder, "with_loss"):
            features, aux_loss = self.encoder.with_loss(*inputs)
        else:
            features, aux_loss = self.encoder(*inputs), returns.new_zeros(())
        value, distribution = self._heads(features)
        log_ratio = distribution.log_prob(act.reshape(-1, *distribution.event_shape)) - logp_old
        advantage = losses.normalize(advantage) if c.advantage_normalization else advantage
        clip_loss, approx_kl, clip_fraction = losses.surrogate(log_ratio, advantage, c.eps_clip, c.dual_clip)
        value_loss = losses.value_loss(value, value_old, returns, c.eps_clip if c.value_clip else None)
        entropy = distribution.entropy().mean()
        gradient_step(
            self.optim, clip_loss + c.vf_coef * value_loss - c.ent_coef * entropy + aux_loss, c.max_grad_norm
        )
        self.n_updates += 1
        terms = {"clip_loss": clip_loss, "value_loss": value_loss, "aux_loss": aux_loss, "entropy": entropy}
        report = {name: term.detach() for name, term in terms.items()}
        return report | {"approx_kl": approx_kl, "clip_fraction": clip_fraction}

    def _constructor_args(self) -> dict[str, Any]:
        described = describe_detector(self.detector)
        return super()._constructor_args() | ({"detectors": {"detector": described}} if described else {})

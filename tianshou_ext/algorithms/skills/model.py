"""The skill model's networks, and how they act: under a learner, alone, and in an export."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from tianshou.data import Batch
from torch import Tensor, nn

from tianshou_ext.algorithms.skills import networks
from tianshou_ext.algorithms.skills.config import SkillVAEConfig
from tianshou_ext.core.policy import Learner
from tianshou_ext.core.skills import advance_skills, initial_skill_state, trace_skills
from tianshou_ext.errors import require
from tianshou_ext.host.spaces import is_bounded
from tianshou_ext.nn.features import Features
from tianshou_ext.nn.frozen import shared_copy, trainable_copy
from tianshou_ext.nn.gaussian import Gaussian
from tianshou_ext.nn.inputs import NetworkInputs
from tianshou_ext.nn.mixture import Mixture
from tianshou_ext.nn.observations import ObservationPreprocessor

Rotations = tuple[
    list[int], dict[int, float]
]  # the quaternions and the angles, as `NetworkInputs` takes them


class SkillModel(Learner):
    """The part of `SkillVAEPolicy` that runs skills. N rows, O numbers, H steps, A actions, D skill size."""

    config: SkillVAEConfig
    horizon: int
    frames: int
    skill_size: int
    skill_space: gym.spaces.Box
    features: Features
    action_scale: Tensor
    _frame: ObservationPreprocessor
    _rotations: Rotations | None  # None until the data has shown them

    def _build_networks(
        self,
        posterior: nn.Module | None = None,
        decoder: nn.Module | None = None,
        prior: nn.Module | None = None,
    ) -> None:
        config, observations = self.config, self.observations
        self.inputs = NetworkInputs(observations.size, observations.n_numbers, *self._rotations or ())
        n_features = self.features.size + self.inputs.size - observations.size
        sizes = n_features, math.prod(self.action_space.shape), self.skill_size, config
        decoder_class = (
            networks.ClosedLoopDecoder if config.decoding == "closed" else networks.OpenLoopDecoder
        )
        self.posterior = posterior or networks.Posterior(*sizes)
        self.decoder = decoder or decoder_class(*sizes)
        if prior is None:  # it has a pixel encoder of its own
            twin = shared_copy(self.features).encoder if "encoder" in self.custom_networks else None
            features = Features(observations, networks.PIXEL_ENCODER, twin)
            prior = networks.build_prior(features, n_features, self.skill_size, config)
        self.prior = prior

    @property
    def frame_preprocessor(self) -> ObservationPreprocessor:
        return self._frame

    def read(self, flat: Tensor, standardized: Tensor | None = None) -> Tensor:
        """What the networks read of rows from `observations.flatten`, which may be `standardized` already."""
        numbers = flat[..., self.observations.n_pixels :]
        rows = self.observations.standardize(flat) if standardized is None else standardized
        return self.inputs(rows, numbers, numbers)

    # Use as a low level and as a prior

    def encoder_for_learner(self) -> nn.Module | None:
        """If the user gave an encoder: itself if it is frozen, or else a copy to train."""
        return trainable_copy(self.features).encoder if "encoder" in self.custom_networks else None

    def prior_at(self, flat: Tensor) -> Mixture:
        """p(z | s) for observations [N, O] from `observations.flatten`."""
        return Mixture.from_head(self.prior(self.read(flat)), self.skill_size)

    def deterministic_action(self, obs: Any) -> Tensor:
        """The prior's likeliest skills."""
        return self._prior_skill(obs, deterministic=True)

    def _prior_skill(self, obs: Any, deterministic: bool) -> Tensor:
        prior, limit = self.prior_at(self.observations.flatten(obs)), self.config.skill_range
        return prior.sample(deterministic).clamp(-limit, limit)

    def decode(self, obs: Any, skill: Tensor) -> Tensor:
        """Actions before `map_action`: [N, 1, A], or if decoding is open, [N, H, A]."""
        return self._decode_rows(self.observations.flatten(obs), skill)

    def _decode_rows(self, flat: Tensor, skill: Tensor) -> Tensor:
        return self.decoder(self.features(self.read(flat))[:, None], skill)

    @torch.no_grad()
    def encode(self, obs: Any, act: np.ndarray) -> np.ndarray:
        """The likeliest skills [N, D] for windows of observations [N, H, ...] and actions in [-1, 1]."""
        features = self.eval().features(self.read(self.observations.flatten(obs)))
        output = self.posterior(features, self.tensor(act) / self.action_scale)
        return Gaussian.from_head(output).mean.cpu().numpy().clip(self.skill_space.low, self.skill_space.high)

    def start_skill(self, obs: Any, skill: np.ndarray) -> np.ndarray:
        """The skills themselves [N, D], or if decoding is open, all their actions [N, H, A]."""
        return skill if self.config.decoding == "closed" else self._decode(obs, skill)

    def skill_action(self, obs: Any, plan: np.ndarray, step: np.ndarray) -> np.ndarray:
        return self.map_action(self._unit_action(obs, plan, step).reshape(-1, *self.action_space.shape))

    def _unit_action(self, obs: Any, plan: np.ndarray, step: np.ndarray) -> np.ndarray:
        if self.config.decoding == "closed":
            return self._decode(obs, plan)[:, 0]
        return plan[np.arange(len(plan)), step]

    def _decode(self, obs: Any, skill: np.ndarray) -> np.ndarray:
        self.eval()  # the trainer switches back for each update
        with torch.no_grad():
            if type(self).decode is not SkillModel.decode:
                return self.decode(obs, self.tensor(skill)).cpu().numpy()
            return self.acting_tape(self._decode_rows, self.observations.rows(obs), skill).cpu().numpy()

    def blank_plan(self) -> dict[str, np.ndarray]:
        if self.config.decoding == "closed":
            return {"skill": np.zeros((1, *self.skill_space.shape), np.float32)}
        return {"plan": np.zeros((1, self.horizon, self.action_space.low.size), np.float32)}

    def traced_skill_action(
        self, obs: Any, skill: Tensor, plan: Tensor, step: Tensor
    ) -> tuple[Tensor, Tensor]:
        if self.config.decoding == "closed":
            plan = plan.where(step > 0, skill)
            return self.traced_map_action(self.decode(obs, plan)), plan
        plan = plan.where(step > 0, self.decode(obs, skill))
        return self.traced_map_action(plan.index_select(1, step)), plan

    # Acting alone, by the prior

    def select_action(self, obs: Any, state: Batch | None, deterministic: bool) -> tuple[Tensor, Batch]:
        """Follow a skill from the prior, sampled anew every H steps."""
        require(
            is_bounded(self.action_space), "with unbounded actions, skills must be trained before they act"
        )

        def select_skill(frames: Any) -> np.ndarray:
            return self.eval()._prior_skill(frames, deterministic).cpu().numpy()

        frames, step, state = advance_skills(self, self._frame.select(obs), state, select_skill)
        return torch.from_numpy(self._unit_action(frames, state.plan, step)), state

    def initial_state(self) -> dict[str, np.ndarray]:
        return initial_skill_state(self, self._frame)

    def traced_step(
        self, obs: dict[str, Tensor], state: dict[str, Tensor]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        deterministic = self.acts_deterministically(None)
        return trace_skills(self, obs, state, lambda frames: self._prior_skill(frames, deterministic))

"""TD-MPC over frozen skills, with its actor held near their prior."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from tianshou_ext.algorithms.common.seeding import skill_segments
from tianshou_ext.algorithms.tdmpc.config import TDMPCPriorConfig
from tianshou_ext.algorithms.tdmpc.losses import squashed_kl
from tianshou_ext.algorithms.tdmpc.networks import MixtureActor, SquashedActor
from tianshou_ext.algorithms.tdmpc.policy import LatentPlanner
from tianshou_ext.algorithms.tdmpc.pretraining import Pretraining
from tianshou_ext.core.backend import Backend
from tianshou_ext.core.policy import configure
from tianshou_ext.core.skills import SkillsWithPrior, warn_if_no_control
from tianshou_ext.data.load import load_episodes
from tianshou_ext.envs.skills import Skills, stacked_space
from tianshou_ext.errors import require
from tianshou_ext.nn.devices import usable_device
from tianshou_ext.nn.dual import DualVariable
from tianshou_ext.nn.frozen import is_frozen
from tianshou_ext.nn.mixture import Mixture
from tianshou_ext.nn.observations import ObservationPreprocessor
from tianshou_ext.nn.optim import adam, frozen_copy, gradient_step

MAX_KL = 100.0
KL_SAMPLES = 100  # in the estimate for a squashed actor
DISTILL_BATCH = 128


class TDMPCPriorPolicy(LatentPlanner):
    """`TDMPCPolicy` whose actions are skills, and whose actor also minimises α·KL(π(·|h(o)) ‖ p(·|o)).

    Until its first update it samples skills from the prior p. That update begins by fitting the encoder and
    the actor to p, so that the planner, which starts from the actor, explores like the demonstrations.
    `pretrain` fits the dynamics beforehand too. Its environments must be wrapped in `SkillVectorEnv`.

    Args:
        skills: a trained skill model. The policy keeps a frozen copy, and saves it with itself.
        encoder: as for `TDMPCPolicy`. If the skills were given one, the planner uses that instead.
        options: the fields of `TDMPCPriorConfig`.
    """

    config: TDMPCPriorConfig
    actor: MixtureActor | SquashedActor
    is_pretrained: Tensor
    prediction_error: Tensor
    always_eval = ("skills", *LatentPlanner.always_eval)

    def __init__(
        self,
        *,
        skills: SkillsWithPrior,
        encoder: nn.Module | None = None,
        device: str | torch.device = "cpu",
        joined_cameras: bool = False,
        backend: Backend = "auto",
        **options: Any,
    ) -> None:
        config = configure(TDMPCPriorConfig, options)
        require(hasattr(skills, "prior_at"), f"skills must be a SkillVAEPolicy, not {type(skills).__name__}")
        _require_examples(skills)
        warn_if_no_control(skills)
        frozen: Any = frozen_copy(skills)  # type: ignore[type-var]
        (size,), limit = skills.skill_space.shape, config.skill_range or float(skills.skill_space.high[0])
        components = len(frozen.prior_at(frozen.examples[:1]).log_weights)
        space = stacked_space(skills.observation_space, skills.frames)
        inherited = frozen.encoder_for_learner() if hasattr(frozen, "encoder_for_learner") else None
        require(
            inherited is None or encoder is None or encoder in skills.modules(),  # type: ignore[attr-defined]
            "the skills have an encoder of your own, which the planner uses too: give it no other",
        )
        if inherited is not None and is_frozen(inherited):  # the planner and the prior read the same rows
            observations = frozen.observations
            require(
                config.normalize_obs, "with the skills' frozen encoder, normalize_obs is the skills' option"
            )
        else:
            observations = ObservationPreprocessor(space, skills.observations.keys, joined=joined_cameras)
            if config.normalize_obs:
                observations.update(frozen.examples.cpu())
        actor = (
            MixtureActor(size, config, limit, components) if config.learn_std else SquashedActor(size, config)
        )
        spaces = {"observation_space": space, "action_space": gym.spaces.Box(-limit, limit, (size,))}
        super().__init__(
            config, observations, actor, encoder if inherited is None else inherited, device, **spaces
        )
        self.skills, self.limit, self.joined_cameras = frozen, limit, joined_cameras
        self.deployment = getattr(skills, "deployment", self.deployment)
        if inherited is not None:
            self.custom_networks = []  # `load` gives it to the skills
        if self._shares_rows and config.image_shift is None:
            self.shift = None  # the prior has seen no shifted image
        self.backend, self.novelty = backend, config.novelty
        tuner = partial(adam, lr=config.alpha_lr, betas=(0.5, 0.999)) if config.tune_alpha else None
        self.alpha = DualVariable(config.alpha, tuner, config.min_alpha, config.max_alpha)
        self.register_buffer("is_pretrained", torch.tensor(False))
        self.register_buffer("prediction_error", torch.zeros(()))  # 0 if it was not measured
        self.to(usable_device(device))

    @property
    def low_level(self) -> Skills:
        return self.skills

    def pretrain(self, demonstrations: Any) -> None:
        """Fit the encoder, the dynamics and the actor to `demonstrations`, which need no rewards.

        It sets `prediction_error`. Under 1, the model predicts held-out steps better than "nothing changes".
        """
        require(not self.n_updates, "pretrain the planner before its first update")
        data = load_episodes(demonstrations)
        shuffled = data.with_episodes(data[i] for i in np.random.permutation(len(data)))
        pretraining = Pretraining(self, skill_segments(self, shuffled, needs_rewards=False))
        self._distill()  # later, it would pull the encoder away from the dynamics
        for _ in range(self.config.pretrain_updates):
            pretraining.update()
        self.encoder_target.load_state_dict(self.model.encoder.state_dict())
        self.is_pretrained.fill_(True)
        self.prediction_error.fill_(pretraining.prediction_error() or 0)

    @property
    def _shares_rows(self) -> bool:
        return self.observations is self.skills.observations

    def prior_at(self, flat: Tensor, obs: Tensor) -> Mixture:
        """At `flat`, which the planner reads as `obs`."""
        if self._shares_rows:
            return Mixture.from_head(self.skills.prior(obs), self.n_actions)
        return self.skills.prior_at(flat)

    def _warm_up(self, flat: Tensor, deterministic: bool) -> Tensor:
        prior = self.skills.prior_at(flat)
        return (prior.sample(deterministic) / self.limit).clamp(-1, 1)

    def _prior_actions(self, flat: Tensor) -> Tensor | None:
        # At the real state the prior itself can be asked, and it is sharper than the actor's copy of it.
        samples = self.skills.prior_at(flat).samples(self.config.prior_samples)
        return (samples / self.limit).clamp(-1, 1).transpose(0, 1)

    def _change_unit(self, factor: float) -> None:
        super()._change_unit(factor)
        self.alpha.rescale(factor)

    def _prepare(self, flat: Tensor) -> None:
        if not self.n_updates and not self.is_pretrained:
            self._distill()

    def _distill(self) -> None:
        _require_examples(self.skills)
        optim = adam([*self.model.encoder.parameters(), *self.actor.parameters()], self.config.lr)
        reference_obs = self.skills.examples
        obs = self.observations.standardize(reference_obs)
        prior = self.prior_at(reference_obs, obs)
        for _ in range(self.config.distill_updates):
            rows = torch.randint(len(obs), (DISTILL_BATCH,))
            seen = obs[rows] if self.shift is None else self.augmented(reference_obs[rows])
            self.tape(self._distill_step, optim, seen, prior.rows(rows))
        self.encoder_target.load_state_dict(self.model.encoder.state_dict())

    def _distill_step(self, optim: torch.optim.Optimizer, obs: Tensor, prior: Mixture) -> None:
        gradient_step(optim, self.kl_to_prior(self.model.encoder(obs), prior).mean())

    def _actor_penalty(
        self, flat: Tensor, obs: Tensor, z: Tensor, ongoing: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """α·K̄ for each latent of the actor's sum, with the α from before this update's step."""
        kl = self.kl_to_prior(z, self.prior_at(flat, obs)).clamp(-MAX_KL, MAX_KL)
        mean_kl = (kl * ongoing.flatten()).sum() / ongoing.sum()
        alpha = self.alpha()
        self.alpha.step(mean_kl, self.config.target_kl)
        return len(ongoing) * alpha * mean_kl, {"kl": mean_kl, "alpha": alpha}

    def kl_to_prior(self, z: Tensor, prior: Mixture) -> Tensor:
        output = self.actor.net(z).float()
        if isinstance(self.actor, MixtureActor):
            return self.actor.mixture(output).kl(prior)
        actor = self.actor.gaussian(output)
        noise = torch.randn(KL_SAMPLES, *actor.mean.shape, device=z.device)
        return squashed_kl(actor, prior, noise, self.limit)

    def _constructor_args(self) -> dict[str, Any]:
        return {"policies": {"skills": self.skills.constructor_spec()}}


def _require_examples(skills: Any) -> None:
    require(
        skills.examples.any() or not getattr(skills, "n_updates", 0),
        "the planner first learns the prior at observations of the skills' data, which a file to hand over "
        "does not hold: load the skills' run folder with its replay/, or call skills.process_buffer(data)",
    )

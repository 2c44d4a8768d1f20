"""Refining a clone: a small edit to its actions is learned by RL, and what works is cloned back."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, Self

import gymnasium as gym
import numpy as np
import torch
from tianshou.data import Batch, PrioritizedReplayBuffer, ReplayBuffer
from tianshou.utils.torch_utils import policy_within_training_step
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, mse_loss

from tianshou_ext.algorithms.refine import losses
from tianshou_ext.algorithms.refine.config import (
    CLONE_BACK_BATCH,
    DEFAULT_GAMMA,
    EDIT_GAIN,
    LEAST_UNIT,
    RefineConfig,
    default_noise,
    default_schedule,
)
from tianshou_ext.algorithms.refine.demonstrations import read_demonstrations, read_rows
from tianshou_ext.algorithms.refine.experience import Experience, Trajectory
from tianshou_ext.algorithms.refine.gate import Gate
from tianshou_ext.algorithms.refine.kernel import RefineActing, RefineUpdates
from tianshou_ext.algorithms.refine.networks import build_critics, build_editor, joined
from tianshou_ext.algorithms.refine.success import DetectedSuccess, SuccessDetector
from tianshou_ext.core.backend import Backend
from tianshou_ext.core.chunks import ChunkedLearner, Clone
from tianshou_ext.core.policy import configure, require_box
from tianshou_ext.data.load import load_episodes
from tianshou_ext.envs.monitor import summarize
from tianshou_ext.errors import require
from tianshou_ext.host import OffPolicyBase, TrainingStats
from tianshou_ext.nn.devices import usable_device
from tianshou_ext.nn.frozen import shared_copy
from tianshou_ext.nn.optim import TargetUpdater, adam, frozen_copy, gradient_step
from tianshou_ext.runs.evaluation import Evaluator


@dataclass(kw_only=True)
class RefineStats(TrainingStats):
    critic_loss: float
    value: float
    edit_size: float | None = None
    clone_loss: float | None = None


def noise_for(config: RefineConfig, clone: Clone) -> float:
    error = clone.action_variance.mean().sqrt().item()
    return default_noise(error) if config.noise is None else config.noise


class RefinePolicy(ChunkedLearner, OffPolicyBase):
    """Improves a clone by playing  clip(b + u·e(s, b)),  where b is the clone's chunk and e a bounded edit.

    The unit u is the clone's own error on the demonstrations. Critics on chunks learn the return, scaled to
    [0, 1], by cross-entropy towards

        max(r_t + … + γⁿ·Q'(s_{t+n}, ·),  the return that the episode got from t),

    the editor minimises  −ĝ·e + e²/2  for their normalised gradient ĝ, and every so often the clone is
    trained on the best episodes. The parts are from residual RL (Johannink et al. 2019), EXPO (Dong et al.
    2025), RLPD (Ball et al. 2023) and Q-chunking (Li et al. 2025).

    Outside training it acts with an average of the editor. Once `gate` has been called, it acts as the
    incumbent instead: the clone, until a candidate has proved better.

    Args:
        clone: a trained `BCPolicy` with continuous actions. It is copied.
        demonstrations: anything that `load_episodes` reads. They are saved with the policy.
        options: the fields of `RefineConfig`.
    """

    always_eval = ("clone",)
    update_kernel, acting_kernel, stats_class = RefineUpdates, RefineActing, RefineStats
    config: RefineConfig
    incumbent_updates: Tensor  # `n_updates` when the incumbent was a candidate; 0 for the clone

    def __init__(
        self,
        *,
        clone: Clone,
        demonstrations: Any = None,
        device: str | torch.device = "cpu",
        backend: Backend = "auto",
        **options: Any,
    ) -> None:
        config = configure(RefineConfig, options)
        require(isinstance(clone, Clone), f"clone must be a BCPolicy, not a {type(clone).__name__}")
        super().__init__(
            {},
            observation_space=clone.observation_space,
            action_space=require_box(clone.action_space),
            action_scaling=True,
            backend=backend,
        )
        self.gamma = DEFAULT_GAMMA if config.gamma is None else config.gamma
        n_actions = self.action_space.low.size
        self.noise, n_step = noise_for(config, clone), config.n_step or default_schedule(n_actions).n_step
        deterministic = config.deterministic_eval in (None, True)
        self.config = config = replace(
            config, gamma=self.gamma, noise=self.noise, n_step=n_step, deterministic_eval=deterministic
        )
        self.clone = shared_copy(clone)  # type: ignore[type-var]
        self.refuse_idle_options()
        self.chunk_size, self.bounds_from_data = clone.chunk_size, clone.bounds_from_data
        n_inputs = clone.features.size + clone.chunk_size * n_actions
        self.editor, self.critics = build_editor(n_inputs, n_actions, config), build_critics(n_inputs, config)
        self.average_editor, self.target_critics = frozen_copy(self.editor), frozen_copy(self.critics)
        self.incumbent_network, self.incumbent_editor = frozen_copy(clone.network), frozen_copy(self.editor)
        self.detector = SuccessDetector(clone.features.size) if config.learned_reward else None
        self.register_buffer("incumbent_updates", torch.zeros_like(self.n_updates))
        for network in self.to(usable_device(device)).children():
            network.eval()
        self.editor_optim = adam(self.editor.parameters(), config.actor_lr)
        self.critic_optim = adam(self.critics.parameters(), config.critic_lr)
        self.clone_optim = adam(self.clone.network.parameters(), config.clone_lr)
        self._update_average = TargetUpdater(self.average_editor, self.editor)
        self._update_target = TargetUpdater(self.target_critics, self.critics)

        self.demonstrations: list[Trajectory] = []
        if demonstrations is not None:
            require(clone.n_updates, "the clone has not been trained yet")
            self.demonstrations = read_demonstrations(
                load_episodes(demonstrations), self.clone, config.ends_in_success
            )
            if self.detector:
                self.detector.fit(self.demonstrations)
        self._experience: Experience | None = None
        self._gate: Gate | None = None
        self._on_trial = False

    @property
    def observations(self) -> Any:  # type: ignore[override]
        return self.clone.observations

    def train(self, mode: bool = True) -> Self:
        """Every network stays in evaluation mode. Ours have no other, and the clone keeps its statistics."""
        self.training = mode
        return self

    # Learning

    def process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        """`learn` samples from the experience, so `batch` gives only its size."""
        self.experience_of(buffer)
        return Batch(indices=indices)

    def experience_of(self, buffer: ReplayBuffer) -> Experience:
        """Brought up to date."""
        if self._experience is None or self._experience.buffer is not buffer:
            require(self.demonstrations, "RefinePolicy cannot learn without demonstrations=")
            require(
                not isinstance(buffer, PrioritizedReplayBuffer), "RefinePolicy takes no prioritised buffer"
            )
            self._experience = Experience(
                self.demonstrations,
                buffer,
                self._read,
                self._cloned,
                self.chunk_size,
                self.gamma,
                self.config,
                self.detector.rewarded if self.detector else None,
            )
        self._experience.sync()
        return self._experience

    def learn(self, batch: Batch, *args: Any, **kwargs: Any) -> RefineStats:
        config, experience, count = self.config, self._experience, int(self.n_updates) + 1
        assert experience is not None
        sample, floor = experience.sample(experience.good_rows, experience.online_rows, len(batch))
        features = sample.features

        with torch.no_grad():
            edit_next = self._edit(self.editor, sample.features_next, sample.cloned_next)
            chunk_next = self._edited(sample.cloned_next, edit_next)
            next_logits = self.target_critics(joined(sample.features_next, chunk_next))[..., 0]
            target = losses.critic_target(
                sample.rew, sample.discount, next_logits, self.tensor(floor), experience.values
            )
        logits = self.critics(joined(features, sample.chunk))[..., 0]
        critic_loss = binary_cross_entropy_with_logits(logits, target.expand_as(logits))
        gradient_step(self.critic_optim, critic_loss)
        self._update_target(config.tau)
        stats = RefineStats(
            critic_loss=critic_loss.item(), value=experience.values.unscale(target.mean()).item()
        )

        if self.trains_editor(count, experience):
            edit = self._edit(self.editor, features, sample.cloned)
            probe = edit.detach().requires_grad_()
            logits = self.critics(joined(features, self._edited(sample.cloned, probe)))
            (gradient,) = torch.autograd.grad(logits.sigmoid().sum(), probe)
            gradient_step(self.editor_optim, losses.editor_loss(edit, gradient, config.edit_size))
            self._update_average(config.average_tau)
            stats.edit_size = probe.square().mean().sqrt().item()

        if self.clones_back(count, experience):
            stats.clone_loss = self._clone_back(experience)
        self.n_updates += 1
        return stats

    def trains_editor(self, count: int, experience: Experience) -> bool:
        """Whether update number `count`, from 1, does."""
        warmed_up = count > self.config.critic_warmup and len(experience.online_rows) > 0
        return warmed_up and count % self.config.actor_interval == 0

    def clones_back(self, count: int, experience: Experience) -> bool:
        due = self.config.clone_updates > 0 and count % self.config.clone_interval == 0
        return due and len(experience.elite_rows) + len(experience.takeover_rows) > 0

    def _clone_back(self, experience: Experience) -> float:
        """Train the clone on the demonstrations and the best online episodes, half and half."""
        noise = self.config.clone_noise * self.clone.input_noise
        for _ in range(self.config.clone_updates):
            sample, _ = experience.sample(experience.human_rows, experience.elite_rows, CLONE_BACK_BATCH)
            predicted = self.clone.network(sample.features + noise * torch.randn_like(sample.features))
            loss = mse_loss(predicted.reshape(sample.chunk.shape), sample.chunk)
            gradient_step(self.clone_optim, loss)
        experience.relabel()
        return loss.item()

    def refit_detector(self, buffer: ReplayBuffer) -> None:
        """With `learned_reward`, call it between epochs. The gate's scores lapse, as the old detector's."""
        require(self.detector, "there is no detector to refit without learned_reward=True")
        assert self.detector is not None
        experience = self.experience_of(buffer)
        self.detector.refit(self.demonstrations, experience.online_trajectories())
        experience.rescore()
        self._gate = self._gate and Gate()

    def judged(self, env: gym.Env, verdicts: list[Any] | None = None) -> gym.Env:
        """A checked `env` with the reward that this policy learns from, for evaluation."""
        if self.detector is None:
            return env
        return DetectedSuccess(
            env, self.clone, self.detector, self.gamma, [] if verdicts is None else verdicts
        )

    def _read(self, buffer: ReplayBuffer, rows: np.ndarray) -> Trajectory:
        return read_rows(buffer, rows, self.clone)

    # Acting

    def _cloned(self, features: Tensor, network: nn.Module | None = None) -> Tensor:
        chunk = (network or self.clone.network)(features)
        return self.clone.actions.clamp(chunk.reshape(len(features), self.chunk_size, -1))

    def _edit(self, editor: nn.Module, features: Tensor, cloned: Tensor) -> Tensor:
        """[B, 1, A], in units of the clone's error."""
        return self.config.max_edit * (EDIT_GAIN * editor(joined(features, cloned))).tanh()[:, None]

    def _edited(self, cloned: Tensor, edit: Tensor) -> Tensor:
        unit = self.clone.action_variance.sqrt().clamp(min=LEAST_UNIT)
        return self.clone.actions.clamp(cloned.addcmul(unit, edit))

    def acting_networks(self, deterministic: bool) -> tuple[nn.Module, nn.Module]:
        """The clone's network and the editor: the learner's, the candidate's or the incumbent's."""
        if self.is_within_training_step:
            return self.clone.network, self.editor
        if self._gate is None or self._on_trial:
            return self.clone.network, self.average_editor
        if self._gate.noisy_candidate and not deterministic:
            return self.clone.network, self.average_editor
        return self.incumbent_network, self.incumbent_editor

    def plan(self, obs: Tensor, deterministic: bool) -> Tensor:
        """The edit and its noise are held through a chunk, which gives the critics less to learn."""
        network, editor = self.acting_networks(deterministic)
        features = self.clone.features(self.observations.standardize(obs))
        cloned = self._cloned(features, network)
        edit = self._edit(editor, features, cloned)
        if not deterministic:
            edit = edit + self.noise * torch.randn_like(edit)
        return self._edited(cloned, edit)

    def chunk_action(self, obs: Tensor, planned: Tensor) -> Tensor:
        return self.clone.chunk_action(obs, planned)

    # The gate

    def gate(self, make_env: Callable[[], gym.Env], episodes: int = 100, seed: int = 0) -> dict[str, float]:
        """Play the candidate, and let it replace the incumbent if it does better than chance would give.

        Call it between epochs, always with the same `episodes` and `seed`. It returns the incumbent's
        `return`, `length` and `success`, and the candidate's under `candidate_return` and so on.
        """
        with closing(Evaluator(self, make_env, episodes, self.judged)) as evaluator:
            return self.challenge(evaluator, episodes, seed)

    def close_gate(self) -> None:
        """From now on, act as the incumbent outside training."""
        self._gate = self._gate or Gate()

    def challenge(
        self, evaluator: Evaluator, episodes: int, seed: int, wrap_first: Any = None
    ) -> dict[str, float]:
        """`gate` in an evaluator's environments. On new starts the incumbent plays first, in `wrap_first`."""
        with policy_within_training_step(self, enabled=False):
            gate = self._gate_on_starts(evaluator, episodes, seed, wrap_first)
            self._on_trial = True
            try:
                candidate, admitted = gate.trial(evaluator.play, self.gamma)
            finally:
                self._on_trial = False
        if admitted:
            gate = replace(gate, incumbent=candidate)
            self.incumbent_network.load_state_dict(self.clone.network.state_dict())
            self.incumbent_editor.load_state_dict(self.average_editor.state_dict())
            self.incumbent_updates.copy_(self.n_updates)
        self._gate = gate
        of_candidate = {f"candidate_{name}": value for name, value in summarize(candidate).items()}
        return summarize(gate.incumbent) | of_candidate

    def keep_noise_if_better(self, evaluator: Evaluator, episodes: int, seed: int) -> None:
        """When training is over: act as the candidate with its noise, if that beats the incumbent.

        Without noise a policy can stall or circle for ever, in states that it always left in training.
        With a camera or a learned reward that is common, so there any gain over a refined incumbent will do.
        It is measured on new starts, as the incumbent was picked for doing well on the gate's.
        """
        if self.incumbent_updates and (self.detector or self.observations.images):
            seed += episodes
            duel = Gate(seed, incumbent=evaluator.play(episodes, seed))
            self._act_with_noise(True)
            admitted = duel.admits(evaluator.play(episodes, seed), self.gamma)
        else:
            self._gate = gate = self._gate_on_starts(evaluator, episodes, seed)
            self._act_with_noise(True)
            _, admitted = replace(gate, clone=gate.incumbent).trial(evaluator.play, self.gamma)
        self._act_with_noise(admitted)

    def _act_with_noise(self, noisy: bool) -> None:
        self._gate = replace(self._gate or Gate(), noisy_candidate=noisy)
        self.config = replace(self.config, deterministic_eval=not noisy)

    def _gate_on_starts(self, evaluator: Evaluator, episodes: int, seed: int, wrap: Any = None) -> Gate:
        self.close_gate()
        if self._gate and (self._gate.seed, len(self._gate.incumbent)) == (seed, episodes):
            return self._gate
        outcomes = evaluator.play(episodes, seed, wrap=wrap)
        # The clone's scores are an earlier detector's, and a refined incumbent has already beaten them.
        return Gate(seed, () if self.detector and self.incumbent_updates else outcomes, outcomes)

    # Saving

    def _constructor_args(self) -> dict[str, Any]:
        return {"policies": {"clone": self.clone.constructor_spec()}}

    def checkpoint_state(self) -> dict[str, Any]:
        demonstrations = [tuple(one) for one in self.demonstrations]
        gate = self._gate and self._gate.state()
        return super().checkpoint_state() | {"demonstrations": demonstrations, "gate": gate}

    def restore(self, contents: dict[str, Any]) -> None:
        super().restore(contents)
        self.demonstrations = [
            Trajectory(self.tensor(features), self.tensor(act), rew, terminated)
            for features, act, rew, terminated in contents["demonstrations"]
        ]
        self._gate, self._experience = contents["gate"] and Gate.from_state(**contents["gate"]), None

    def start_from(self, weights: dict[str, Tensor]) -> None:
        """The other run's policy is only a candidate here: the incumbent is still this run's own clone."""
        ours = self.state_dict()
        fixed = ("clone.observations", "clone.actions", "clone.features")
        require(
            all(torch.equal(weights[name], ours[name].cpu()) for name in ours if name.startswith(fixed)),
            "its clone scales observations and actions otherwise: pass that run's clone as --bc",
        )
        super().start_from(weights | {name: x for name, x in ours.items() if name.startswith("incumbent")})

    def __getstate__(self) -> dict[str, Any]:
        """A copy leaves out the experience, which holds the replay buffer and is rebuilt from it."""
        return super().__getstate__() | {"_experience": None}

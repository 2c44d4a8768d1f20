"""Refining a clone: critics choose among its samples, an editor moves them, and what works is cloned back."""

import math
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from tianshou.data import Batch, PrioritizedReplayBuffer, ReplayBuffer
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from tianshou_ext.algorithms.refine import logs, losses
from tianshou_ext.algorithms.refine.config import DEFAULT_GAMMA, DEFAULT_SAMPLES, RefineConfig
from tianshou_ext.algorithms.refine.experience import ELITE, Experience, Returns, Transitions
from tianshou_ext.algorithms.refine.gated import GatedLearner
from tianshou_ext.algorithms.refine.networks import (
    Actor,
    Conduct,
    build_critics,
    build_editor,
    default_edit_size,
    edit_of,
    edit_unit,
    is_hand,
    n_segments,
    sampling_to_refine,
    score,
)
from tianshou_ext.algorithms.refine.rewards import kind_of_rewards
from tianshou_ext.algorithms.refine.success import SURE
from tianshou_ext.algorithms.refine.trajectories import Trajectory, read_demonstrations, read_rows
from tianshou_ext.algorithms.refine.trials import Trials
from tianshou_ext.core.backend import Backend
from tianshou_ext.core.chunks import Clone
from tianshou_ext.core.policy import configure
from tianshou_ext.data.load import load_episodes
from tianshou_ext.errors import require
from tianshou_ext.host import OffPolicyOrOfflineBase, TrainingStats
from tianshou_ext.nn.devices import usable_device
from tianshou_ext.nn.frozen import shared_copy
from tianshou_ext.nn.heads import Sampling
from tianshou_ext.nn.inputs import previous_rows
from tianshou_ext.nn.optim import TargetUpdater, adam, frozen_copy, gradient_step, restart
from tianshou_ext.storage.checkpoint import shapes_of

# Cloning back: the updates between two rounds, and in one; its batch and its learning rate.
CLONE_INTERVAL, CLONE_UPDATES, CLONE_BATCH, CLONE_LR = 400, 200, 256, 5e-4
BEST_SHARES = (0.2, 0.8)  # of its batch, for online episodes: as if they were pooled with people's
FLOW_NOISE = 0.3  # the share of a flow's input noise that remains there, as its own samples fill the gaps


@dataclass(kw_only=True)
class RefineStats(TrainingStats):
    critic_loss: float
    value: float
    edit_size: float | None = None
    clone_loss: float | None = None


class RefinePolicy(GatedLearner, OffPolicyOrOfflineBase):
    """Improves a clone. It plays the first of its sampled chunks, unless all critics prefer another.

    The critics learn the return, scaled to [0, 1], by cross-entropy towards

        max(r_t + … + γⁿ·V(s_{t+n}),  the return that the episode got from t),

    where V is an upper expectile of their own outputs, so an update never samples from the clone. An editor
    learns to move a chunk where their gradient points, and every so often the clone is trained on the
    best episodes. The parts are from IQL (Kostrikov et al. 2022), Q-chunking (Li et al. 2025), EXPO (Dong et
    al. 2025) and RLPD (Ball et al. 2023).

    On Tianshou's offline trainer it learns from logs alone, as IDQL does (Hansen-Estruch et al. 2023).
    Nothing is edited. If the logs are mixed, the critics choose, and the best steps are cloned back.

    It acts as the `learner`. Once `gate` has been called, it acts outside training as the `incumbent`: the
    clone, until a `candidate`, which is a frozen copy of the learner, has proved better.

    Args:
        clone: a trained `BCPolicy`. It is copied.
        demonstrations: anything that `load_episodes` reads. They are not saved with the policy.
        options: the fields of `RefineConfig`.
    """

    always_eval = ("clone",)
    updates_on_tape = True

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
        # From Python 3.12 on, `isinstance` with a protocol does not see a module's children and buffers.
        is_clone = all(hasattr(clone, name) for name in Clone.__annotations__)
        require(is_clone, f"clone must be a BCPolicy, not a {type(clone).__name__}")
        super().__init__({}, clone.observation_space, clone.env_action_space, backend)
        self.gamma = DEFAULT_GAMMA if config.gamma is None else config.gamma
        self.config = config = replace(config, gamma=self.gamma)
        self.first_sampling = sampling_to_refine(clone.samplings, clone.actions.width)
        size = default_edit_size(self.first_sampling, clone.actions.width)
        self.edit_size = size if config.edit_size is None else config.edit_size
        self.clone = shared_copy(clone)  # type: ignore[type-var]
        self.deployment = clone.deployment
        self.refuse_idle_options()
        self.bounds_from_data = clone.bounds_from_data
        n_inputs, width = clone.inputs.size, clone.actions.width
        played = self.first_sampling.chunk_size
        self.critics = build_critics(n_inputs + n_segments(played, width) * width, config)
        self.value = build_critics(n_inputs, config, members=1)
        self.editor = build_editor(n_inputs + played * width, width, config)
        averages = frozen_copy(self.editor), frozen_copy(self.critics)
        self.rewards, self.returns = kind_of_rewards(config)(self.gamma, n_inputs), Returns()
        conduct = Conduct(clone.samplings[0], holds=bool(config.learned_reward) and clone.actions.can_rest)
        self.learner = Actor(self.clone.heads, *averages, conduct)
        self.candidate, self.incumbent = frozen_copy(self.learner), frozen_copy(self.learner)
        self.learner.conduct = replace(conduct, sampling=self.first_sampling)
        self.deterministic_incumbent = None  # a saved policy may have one apart
        for network in self.to(usable_device(device)).children():
            network.eval()
        self.critic_optim = adam([*self.critics.parameters(), *self.value.parameters()], config.critic_lr)
        self.editor_optim = adam(self.editor.parameters(), config.actor_lr)
        self._update_critics_average = TargetUpdater(self.learner.critics, self.critics)
        self._update_editor_average = TargetUpdater(self.learner.editor, self.editor)

        self.demonstrations: list[Trajectory] = []
        self.has_mixed_logs = False  # whether only the best of them are to be cloned
        if demonstrations is not None:
            self.set_demonstrations(demonstrations)
            self.rewards.fit(self.demonstrations)
        self.trials = None  # until there is a gate
        self._experience: Experience | None = None
        self._cloning_optims: dict[str, torch.optim.Adam] = {}  # by head. They start anew in each round

    observations = property(lambda self: self.clone.observations)
    inputs = property(lambda self: self.clone.inputs)
    actions = property(lambda self: self.clone.actions)

    def train(self, mode: bool = True) -> Self:
        """Every network stays in evaluation mode. Ours have no other, and the clone keeps its statistics."""
        self.training = mode
        return self

    # Learning

    def set_demonstrations(self, demonstrations: Any) -> None:
        """For a policy from a file, which holds none, to learn on."""
        require(self.clone.n_updates, "the clone has not been trained yet")
        self.rewards.check(data := self.rewards.read(self.demonstrated(demonstrations)))
        self.demonstrations = read_demonstrations(data, self.clone, self.rewards.reads_recorded)
        self._experience = None

    def process_buffer(self, buffer: Any) -> logs.Logs:
        """For the offline trainer. Its `buffer` is the logs, as anything that `load_episodes` reads."""
        if not isinstance(buffer, logs.Logs):
            self.set_demonstrations(self.rewards.offline(load_episodes(buffer)))
            if not self.n_updates:
                self.rewards.fit(self.demonstrations)
            buffer = logs.Logs()
        self.has_mixed_logs = logs.are_mixed(self.demonstrations, self.actions.width)
        self.learner.conduct = replace(self.learner.conduct, sampling=self.clone.samplings[0])
        return buffer

    def process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        """`learn` samples from the experience, so `batch` gives only its size."""
        self.experience_of(buffer)
        return Batch(indices=indices)

    def experience_of(self, buffer: ReplayBuffer) -> Experience:
        """Brought up to date."""
        if self._experience is None or self._experience.buffer is not buffer:
            require(
                self.demonstrations,
                "RefinePolicy cannot learn without demonstrations: call set_demonstrations",
            )
            require(
                not isinstance(buffer, PrioritizedReplayBuffer), "RefinePolicy takes no prioritised buffer"
            )
            read, sizes = partial(read_rows, clone=self.clone), self.clone.heads.shape
            lookahead = self.config.n_step * self.first_sampling.chunk_size
            self._experience = Experience(
                self.demonstrations, buffer, read, self.rewards, self.returns, sizes[0], lookahead
            )
        self._experience.sync()
        return self._experience

    def learn(self, batch: Batch, *args: Any, **kwargs: Any) -> RefineStats:
        config, experience, count = self.config, self._experience, int(self.n_updates) + 1
        assert experience is not None
        if isinstance(experience.buffer, logs.Logs):
            return self._learn_offline(experience, len(batch), count)
        values, is_warm = self.returns.values(), bool(count > config.critic_warmup and experience.episodes)
        explores, played = self._explores, self.learner.conduct.sampling.chunk_size
        edits = is_warm and explores
        for _ in range(1 + edits):  # a gradient asks more of the critics than a ranking does
            sample = experience.transitions(experience.sample_for_critics(len(batch)))
            critic_loss, value = self.tape(
                self._update_critics, sample, values, played, explores, losses.EXPECTILE
            )
        stats = RefineStats(critic_loss=critic_loss.item(), value=value.item())
        if edits:
            stats.edit_size = self.tape(self._update_editor, sample.inputs, sample.chunks, played).item()
        if is_warm and count % CLONE_INTERVAL == 0 and (experience.n_earning or experience.takeovers):
            stats.clone_loss = self._clone_back(experience, values).item()
        self.n_updates.add_(1)
        chooses = count >= config.critic_warmup and experience.episodes and self._gains_by_choosing
        samples = (config.samples or DEFAULT_SAMPLES) if chooses else 1
        self.learner.conduct = replace(self.learner.conduct, samples=samples, updates=count)
        return stats

    def _learn_offline(self, experience: Experience, batch_size: int, count: int) -> RefineStats:
        """Nothing is edited, as no episode would show the critics where their gradient is wrong."""
        sampling, warmup = self.learner.conduct.sampling, max(self.config.critic_warmup, 1)
        sample, values = (
            experience.transitions(logs.sample_steps(experience, batch_size)),
            self.returns.values(),
        )
        critic_loss, value = self.tape(
            self._update_critics, sample, values, sampling.chunk_size, False, logs.EXPECTILE
        )
        stats = RefineStats(critic_loss=critic_loss.item(), value=value.item())
        if self.has_mixed_logs and count % (2 * warmup) == 0:
            rows = logs.steps_to_clone(experience, self._value_logit, warmup * CLONE_BATCH)
            batches, drops = np.split(rows, warmup), logs.tremble_too(experience, rows)
            stats.clone_loss = self._train_head(experience, batches, logs.CLONE_LR, drops=drops).item()
        self.n_updates.add_(1)
        # Critics that saw no worse episodes can tell only what is quick, which is often what is careless.
        is_noise = sampling.head == "regression" and is_hand(sampling, self.actions.width)
        default = DEFAULT_SAMPLES if self.has_mixed_logs and not is_noise else 1
        samples = (self.config.samples or default) if count >= warmup else 1
        self.learner.conduct = replace(self.learner.conduct, samples=samples, updates=count)
        return stats

    def _value_logit(self, inputs: Tensor) -> Tensor:
        return self.value(inputs)[0, :, 0]

    @property
    def _is_weak(self) -> bool:
        return not self.trials or self.trials.clone_is_weak

    @property
    def _explores(self) -> bool:
        """Whether it looks beyond the clone's samples, by edits.

        A strong clone would lose by them, unless its demonstrations tremble, and so show that there is room.
        """
        is_needed = self._is_weak or self.clone.dropout or self.config.edit_size is not None
        return bool(is_needed and self.edit_size and self.actions.continuous)

    @property
    def _gains_by_choosing(self) -> bool:
        """A regression's other samples are only noise around its motions, which would spoil strong ones."""
        is_regression = self.learner.conduct.sampling.head == "regression" and self.actions.continuous
        has_chosen = self.incumbent.conduct.samples > 1  # as one that was refined offline
        return self._is_weak or self._explores or has_chosen or not is_regression

    def _update_critics(
        self, sample: Transitions, values: losses.ValueRange, played: int, explores: bool, expectile: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns their loss, and their mean target as a return. They read a chunk's `played` actions."""
        with torch.no_grad():
            next_logit = self._value_logit(sample.inputs_next)
            target = losses.critic_target(sample.rew, sample.discount, next_logit, sample.floor, values)
        # Noise keeps the critics from telling an episode by its exact states, but it bends their gradient:
        # the action then also gives away where the state really is.
        noise = self.clone.input_noise * (not explores)
        inputs = sample.inputs + noise * torch.randn_like(sample.inputs)
        logits = score(self.critics, inputs, sample.chunks[:, :played])
        critic_loss = binary_cross_entropy_with_logits(logits, target.expand_as(logits))
        value_loss = losses.value_loss(self._value_logit(inputs), logits, expectile)
        gradient_step(self.critic_optim, critic_loss + value_loss)
        self._update_critics_average(self.config.tau)
        return critic_loss, values.unscale(target.mean())

    def _update_editor(self, inputs: Tensor, chunks: Tensor, played: int) -> Tensor:
        """Returns the root mean square of the edits."""
        edit = edit_of(self.editor, inputs, chunks, self.config.max_edit)
        probe = edit.detach().requires_grad_()
        edited = self.actions.clamp(chunks[:, :played] + edit_unit(self.clone.heads) * probe)
        logits = score(self.critics, inputs, edited)
        (gradient,) = torch.autograd.grad(logits.sigmoid().sum(), probe)
        gradient_step(self.editor_optim, losses.editor_loss(edit, gradient, self.edit_size))
        self._update_editor_average(self.config.tau)
        return edit.detach().square().mean().sqrt()

    def _clone_back(self, experience: Experience, values: losses.ValueRange) -> Tensor:
        """Train the head in use on what people did and on the best online episodes."""
        sampling, human = self.learner.conduct.sampling, experience.human_rows
        if self.has_mixed_logs:
            steered = human[human >= experience.n_demo_rows]
            count = math.ceil(ELITE * experience.n_demo_rows)
            human = np.append(logs.steps_to_clone(experience, self._value_logit, count), steered)
        best = experience.exceeding(lambda inputs: values.unscale(self._value_logit(inputs).sigmoid()))
        n_best = (
            int(CLONE_BATCH * np.clip(len(best) / (len(best) + len(human)), *BEST_SHARES)) if len(best) else 0
        )
        batches = [
            np.append(np.random.choice(human, CLONE_BATCH - n_best), np.random.choice(best, n_best))
            for _ in range(CLONE_UPDATES)
        ]
        # From more noise than made its episodes, a flow narrows with every round. That makes a strong clone
        # precise, but a weak one needs its variety, and so does a hand.
        needs_variety = self._is_weak or is_hand(sampling, self.actions.width)
        spread = sampling.temperature if needs_variety else 1.0
        return self._train_head(experience, batches, CLONE_LR, spread, FLOW_NOISE)

    def _train_head(
        self,
        experience: Experience,
        batches: list[np.ndarray],
        lr: float,
        spread: float = 1.0,
        flow_noise: float = 1.0,
        drops: bool = True,
    ) -> Tensor:
        """One round on `batches` of rows. `spread` scales a flow's noise, and `flow_noise` its inputs'.

        If it `drops`, a regression has the clone's dropout.
        """
        heads, head = self.clone.heads, self.learner.conduct.sampling.head
        network, share = (heads.flow, flow_noise) if head == "flow" and heads.flow else (heads.network, 1.0)
        restart(optim := self._cloning_optims.setdefault(head, adam(network.parameters(), lr)))
        for done, rows in enumerate(batches):
            optim.param_groups[0]["lr"] = lr * min((done + 1) / 10, 1, 2 * (1 - done / len(batches)))
            inputs, chunks, *_ = experience.transitions(rows)
            loss = self.tape(self._update_head, head, inputs, chunks, float(spread), share, drops)
        return loss

    def _update_head(
        self, head: str, inputs: Tensor, chunks: Tensor, spread: Tensor, share: Tensor, drops: bool
    ) -> Tensor:
        input_noise = self.clone.input_noise * share
        inputs = inputs + input_noise * torch.randn_like(inputs)
        if head == "flow":
            noise, t = spread * torch.randn_like(chunks), torch.rand_like(chunks[:, 0, :1])
            loss = self.clone.heads.flow_loss(inputs, chunks, noise, t)
        else:
            loss = self.clone.heads.regression_errors(inputs, chunks, drops * self.clone.dropout).mean()
        gradient_step(self._cloning_optims[head], loss)
        return loss

    def refit_detector(self, buffer: ReplayBuffer) -> None:
        """With `learned_reward`, call it between epochs. The gate's episodes are judged or played again."""
        experience = self.experience_of(buffer)
        self.rewards.refit(self.demonstrations, experience.online_trajectories())
        experience.rescore()
        if self.trials:
            self.trials.forget_unjudged()

    # Acting

    def plan(self, obs: Tensor, previous: Tensor, last: Tensor, deterministic: bool) -> Tensor:
        actor = self.actor
        if deterministic and actor is self.incumbent:
            actor = self.deterministic_incumbent or actor
        explores = self.is_within_training_step and actor is self.learner
        # Without the count of updates, for each value of which there would be another recording.
        conduct = replace(
            actor.conduct, noise=self.config.noise if explores else actor.conduct.noise, updates=0
        )
        holding = (last, self.action_bounds()) if conduct.holds else None
        return self.acting_tape(self._plan, actor, conduct, obs, previous, holding, deterministic)

    def _plan(
        self, actor: Actor, conduct: Conduct, obs: Tensor, previous: Tensor, holding: Any, deterministic: bool
    ) -> Tensor:
        inputs = self.clone.read(obs, previous)
        played = actor(inputs, self.actions, self.config.max_edit, conduct, deterministic)
        return self._holding(inputs, played, *holding) if holding else played

    def _holding(self, inputs: Tensor, played: Tensor, last: Tensor, bounds: Tensor) -> Tensor:
        """Keep still from a sure success until a sure failure. Recordings stop there, and do not show how."""
        logits = self.rewards.detector.first_logits(inputs)
        resting = self.actions.resting(played, bounds)
        was_resting = (last == self.actions.resting(last, bounds)).flatten(1).all(1)
        return resting.where((logits > torch.where(was_resting, -SURE, SURE))[:, None, None], played)

    @torch.no_grad()
    def state_values(self, obs: Any) -> np.ndarray | None:
        if not self.n_updates:
            return None
        flat = self.observations.flatten(obs)
        inputs = self.clone.read(flat, previous_rows(flat[:, self.observations.n_pixels :]))
        return self.returns.values().unscale(self.value(inputs)[0, :, 0].sigmoid()).numpy(force=True)

    # Saving

    def _constructor_args(self) -> dict[str, Any]:
        return {"policies": {"clone": self.clone.constructor_spec()}}

    def _actors(self) -> dict[str, Actor]:
        return {name: child for name, child in self.named_children() if isinstance(child, Actor)}

    def checkpoint_state(self) -> dict[str, Any]:
        return super().checkpoint_state() | {
            "actors": {name: asdict(actor.conduct) for name, actor in self._actors().items()},
            "trials": self.trials and vars(self.trials.without_rows(self.rewards)),
        }

    def recordings(self) -> dict[str, Any]:
        trials = self.trials and vars(self.trials)
        return super().recordings() | {"demonstrations": self.demonstrations, "trials": trials}

    def restore(self, contents: dict[str, Any]) -> None:
        apart = "deterministic_incumbent" in contents["actors"]
        self.deterministic_incumbent = frozen_copy(self.incumbent) if apart else None
        super().restore(contents)
        for name, actor in self._actors().items():
            saved = contents["actors"][name]
            actor.conduct = Conduct(**saved | {"sampling": Sampling(*saved["sampling"])})
        self.demonstrations = [
            Trajectory(self.tensor(inputs), self.tensor(act), *rest)
            for inputs, act, *rest in contents.get("demonstrations", self.demonstrations)
        ]
        self.trials = contents["trials"] and Trials.from_plain(contents["trials"], self.n_updates.device)
        self._experience = None

    def continue_offline(self, offline: Self) -> None:
        """Make a policy that was refined on logs the learner, and the incumbent that has to be beaten."""
        require(
            shapes_of(offline.state_dict()) == shapes_of(self.state_dict()),
            "the offline run's networks have other sizes: the clone and the policy's options must be its own",
        )
        for actor in (self.learner, self.incumbent):
            actor.take_over(offline.learner)
        self.returns.load_state_dict(offline.returns.state_dict())
        self.has_mixed_logs = logs.are_mixed(self.demonstrations, self.actions.width)

    def start_from(self, weights: dict[str, Tensor]) -> None:
        """The other run's policy is only the learner here: the incumbent is still this run's own clone."""
        ours = self.state_dict()
        fixed = ("clone.observations", "clone.actions", "clone.features", "clone.inputs")
        require(
            all(torch.equal(weights[name], ours[name].cpu()) for name in ours if name.startswith(fixed)),
            "its clone scales observations and actions otherwise: pass that run's clone as --bc",
        )
        own = ("incumbent", "candidate", "returns")
        super().start_from({name: x if name.startswith(own) else weights[name] for name, x in ours.items()})

    def __getstate__(self) -> dict[str, Any]:
        """A copy leaves out the experience, which holds the replay buffer and is rebuilt from it."""
        return super().__getstate__() | {"_experience": None, "_cloning_optims": {}}

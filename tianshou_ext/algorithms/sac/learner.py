"""What SAC and DDPG share: networks, acting, and the losses' options. Each has its update in its own file.

Values have a row for each of T tasks, with the main one last, and each loss is a sum over them. Without
sub-tasks, T is 1.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from tianshou.data import Batch, ReplayBuffer
from torch import Tensor, nn

from tianshou_ext.algorithms.sac import losses
from tianshou_ext.algorithms.sac.config import Subtasks
from tianshou_ext.algorithms.sac.losses import ActorOutput
from tianshou_ext.algorithms.sac.networks import Actor, TaskCritics
from tianshou_ext.core.backend import Backend
from tianshou_ext.core.policy import Learner, configure, require_box, require_finite
from tianshou_ext.errors import require
from tianshou_ext.host import OffPolicyBase, TrainingStats
from tianshou_ext.host.spaces import is_bounded
from tianshou_ext.nn.devices import usable_device
from tianshou_ext.nn.features import Features
from tianshou_ext.nn.normalizers import NO_CLIP, RunningNormalizer
from tianshou_ext.nn.observations import ObservationPreprocessor
from tianshou_ext.nn.optim import (
    TargetUpdater,
    adam,
    frozen_copy,
    linear_schedule,
)


@dataclass(kw_only=True)
class ActorCriticStats(TrainingStats):
    """Means over the batch, for the main task.

    `subtasks` has the same for each sub-task, as in `q_0`, and the mixer's `weight_HEAD_DIMENSION`. Those can
    be read as attributes too.
    """

    reward: float
    critic_loss: float
    q: float
    actor_loss: float
    entropy: float | None = None
    alpha: float | None = None
    value_loss: float | None = None
    subtasks: dict[str, float] = field(default_factory=dict)

    def __getattr__(self, name: str) -> float:
        if name not in vars(self).get("subtasks", ()):
            raise AttributeError(name)
        return self.subtasks[name]

    def get_loss_stats_dict(self) -> dict[str, float]:
        main = super().get_loss_stats_dict()
        return {name: mean for name, mean in main.items() if name != "subtasks"} | self.subtasks


class Transitions(NamedTuple):
    """A batch as tensors, with observations [B, O] as the networks take them."""

    obs: Tensor
    obs_next: Tensor
    act: Tensor  # [1, B, A]
    rew: Tensor  # [T, B], scaled
    discount: Tensor  # [T, B]: γ, or 0 at a termination
    weight: Tensor | None  # [B], from a prioritised buffer


class Update(NamedTuple):
    """What an update leaves to report."""

    q: Tensor  # [C, T, B], for C critics
    target: Tensor  # [T, B]
    mixing_weights: Tensor | None  # [T − 1, B, A]
    measures: dict[str, Tensor]  # each [T, B]


Value = Callable[[nn.Module, Tensor, ActorOutput], Tensor]
"""What each task's action is worth to some critics, at observations: [T, B]."""


class ActorCritic(Learner, OffPolicyBase):
    """An actor and its critics. A subclass makes the target networks, and gives `update_networks`."""

    n_subtasks = 0
    subtasks = Subtasks()
    composition: str | None = None  # how the actor composes Gaussians, if it has any

    config_class: ClassVar[type[Any]]
    updates_on_tape = True
    reward_scale: Tensor
    always_eval = ("actor_target", "critics_target", "values_target")

    def __init__(
        self,
        observation_space: gym.Space,
        action_space: gym.Space,
        encoder: nn.Module | None,
        device: str | torch.device,
        backend: Backend,
        options: dict[str, Any],
    ) -> None:
        joined_cameras = options.pop("joined_cameras", False)
        config, box = configure(self.config_class, options), require_box(action_space)
        require(is_bounded(box), f"actions must be bounded, to be scaled from [-1, 1]: not {box}")
        super().__init__(
            {"encoder": encoder},
            observation_space=observation_space,
            action_space=box,
            action_scaling=True,
            backend=backend,
        )
        self.config, self.n_actions = config, math.prod(box.shape)
        self.observations = ObservationPreprocessor(observation_space, config.obs_keys, joined=joined_cameras)
        self.joined_cameras = joined_cameras
        self.normalizes_by_warmup = config.normalize_obs and config.normalize_by_warmup
        self.refuse_idle_options()
        self.action_standardizer = RunningNormalizer(self.n_actions, clip=NO_CLIP)  # they are bounded
        self.register_buffer(
            "reward_scale", self.per_task("reward_scale", config.reward_scale), persistent=False
        )
        self.penalties = {
            name: self.per_task(name, weight)
            for name, weight in vars(config.penalties).items()
            if np.any(weight)
        }
        features = Features(self.observations, "ConvEncoder", encoder)
        self.actor = Actor(
            features,
            self.n_actions,
            self.n_subtasks,
            self.subtasks.head_depth,
            self.composition,
            config,
        )
        self.critics = self._new_critics(self.n_actions, config.critics.count)
        self._target_updaters: list[tuple[TargetUpdater, float, int]] = []
        self.to(usable_device(device))
        self.actor_optim = self._new_optim(self.actor.parameters(), config.actor_lr)
        self.critic_optim = self._new_optim(self.critics.parameters(), config.critic_lr)

    def per_task(self, name: str, value: float | list[float]) -> Tensor:
        """An option as a column [T, 1]."""
        count, column = self.n_subtasks + 1, self.tensor(value)
        require(column.shape in ((), (count,)), f"{name} must be one number, or {count}: one for each task")
        return column.expand(count)[:, None].clone()

    def _new_critics(self, n_actions: int, count: int) -> TaskCritics:
        depth = self.subtasks.head_depth
        return TaskCritics(self.actor.features, n_actions, count, self.n_subtasks, depth, self.config)

    def _new_target(self, online: Any) -> Any:
        """A copy that follows `online`. The sub-tasks' critics may have a pace of their own."""
        target, shared, own = frozen_copy(online), self.config, self.subtasks
        if isinstance(online, TaskCritics) and online.sub is not None:
            pace = own.tau or shared.tau, own.target_interval or shared.target_interval
            self._target_updaters.append((TargetUpdater(target.sub, online.sub), *pace))
            self._target_updaters.append(
                (TargetUpdater(target.main, online.main), shared.tau, shared.target_interval)
            )
        else:
            self._target_updaters.append((TargetUpdater(target, online), shared.tau, shared.target_interval))
        return target

    def _new_optim(self, parameters: Iterable[Tensor], lr: float) -> torch.optim.Optimizer:
        name, decay = self.config.optimizer, self.config.weight_decay
        if name == "rmsprop":
            return torch.optim.RMSprop([p for p in parameters if p.requires_grad], lr, weight_decay=decay)
        return adam(parameters, lr, amsgrad=name == "amsgrad", weight_decay=decay)

    @property
    def gamma(self) -> float:
        """The discount at this update. For a schedule of your own, set `config.gamma` between epochs."""
        c = self.config
        first = c.default_gamma if c.gamma is None else c.gamma
        if c.final_gamma is None:
            return first
        return linear_schedule(int(self.n_updates), first, c.final_gamma, c.gamma_updates)

    # Acting

    def select_action(
        self, obs: Any, state: Batch | None, deterministic: bool
    ) -> tuple[Tensor, Batch | None]:
        flat = self.observations.rows(obs)
        require_finite(flat)
        if self.is_within_training_step and not self.n_updates and not deterministic:
            return self.reward_scale.new_empty(len(flat), self.n_actions).uniform_(-1, 1), None
        if deterministic:
            return self.acting_tape(self._observe_and_act, flat, True), None
        return self._sample(flat, state)

    def _sample(self, flat: Any, state: Batch | None) -> tuple[Tensor, Batch | None]:
        return self._explore(self.acting_tape(self._observe_and_act, flat, False), state)

    def _explore(self, act: Tensor, state: Batch | None) -> tuple[Tensor, Batch | None]:
        """For noise that is not the actor's own."""
        return act, None

    def _observe_and_act(self, flat: Tensor, deterministic: bool) -> Tensor:
        return self._observed_actions(flat, deterministic)[self._acting]

    def _observed_actions(self, flat: Tensor, deterministic: bool) -> Tensor:
        if self.is_within_training_step and self.config.normalize_obs and not self.normalizes_by_warmup:
            self.observations.update(flat)
        return self._actions(self.observations.standardize(flat), deterministic)

    def deterministic_action(self, obs: Any) -> Tensor:
        return self._actions(self.observations(obs), deterministic=True)[self._acting]

    @torch.no_grad()
    def state_values(self, obs: Any) -> np.ndarray:
        x = self.observations(obs)
        q = self._min_q(self.critics, x, self.actor(x, deterministic=True))
        return (q / self.reward_scale)[self._acting].numpy(force=True)

    @property
    def _acting(self) -> int:
        return -1 if self.subtasks.acting is None else self.subtasks.acting

    def _actions(self, obs: Tensor, deterministic: bool) -> Tensor:
        """Every task's, [T, B, A]."""
        raise NotImplementedError

    # Learning

    def process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        if not self.n_updates:
            self.fit_normalizers(buffer)
        return batch

    def fit_normalizers(self, buffer: ReplayBuffer) -> None:
        """Take in the warm-up, however it was collected."""
        if self.config.normalize_obs:
            for rows in np.array_split(buffer.sample_indices(0), 1 + len(buffer) // 4096):
                self.observations.update(self.observations.flatten(buffer.get(rows, "obs")))
                if self.normalizes_by_warmup:
                    self.action_standardizer.update(self.tensor(buffer.act[rows]).reshape(len(rows), -1))
            if self.normalizes_by_warmup:  # what barely moved in the warm-up may move later
                for standardizer in (self.observations.standardizer, self.action_standardizer):
                    standardizer.std.clamp_(min=1e-2)

    def can_learn_in_bulk(self) -> bool:
        """Unless something differs between updates, or a user's own code expects single batches."""
        is_steady = self.config.final_gamma is None and all(every == 1 for *_, every in self._target_updaters)
        methods = self.process_fn, self.learn, self.post_process_fn, type(self).gamma.fget  # type: ignore[attr-defined]
        packages = {getattr(method, "__module__", "").partition(".")[0] for method in methods}
        return is_steady and not self.observations.images and packages <= {"tianshou", "tianshou_ext"}

    def learn(self, batch: Batch, *args: Any, count: int = 1, **kwargs: Any) -> ActorCriticStats:
        number, rows = int(self.n_updates) + 1, self.observations.rows
        due = [number % interval == 0 for _, _, interval in self._target_updaters]
        columns = rows(batch.obs), rows(batch.obs_next), batch.act, *self._task_rewards(batch)
        batches = [column.reshape(count, len(column) // count, -1) for column in columns]
        results = self.tape.each(self._update, batches, vars(batch).get("weight"), self.gamma, due)
        self.n_updates.add_(count)
        names, means, mixing_weights, priorities = zip(*results, strict=True)
        if priorities[0] is not None:
            batch.weight = priorities[0]
        return _stats(dict(zip(names[0], _mean(means), strict=True)), _mean(mixing_weights))

    def _update(
        self, steps: tuple[Tensor, ...], weight: Tensor | None, gamma: Tensor, due: list[bool]
    ) -> tuple[tuple[str, ...], Tensor, Tensor | None, Tensor | None]:
        """The measures' names and means [M, T], the mixer's mean weights, and the new priorities."""
        (obs, obs_next, act, rew, terminated), standardize = steps, self.observations.standardize
        batch = Transitions(
            obs=standardize(obs),
            obs_next=standardize(obs_next),
            act=act[None],
            rew=rew.T * self.reward_scale,
            discount=gamma * (1 - terminated.T),
            weight=weight,
        )
        moving = [
            (update, tau) for (update, tau, _), now in zip(self._target_updaters, due, strict=True) if now
        ]
        q, target, mixing_weights, measures = self.update_networks(batch, moving)
        measures = {"reward": rew.T, "q": q[0]} | measures
        return (
            tuple(measures),
            torch.stack(list(measures.values())).mean(2),
            None if mixing_weights is None else mixing_weights.mean(1),
            None if weight is None else (q - target).abs().mean((0, 1)),
        )

    def update_networks(self, batch: Transitions, due_targets: list[tuple[TargetUpdater, float]]) -> Update:
        """The whole update. `due_targets` are the target networks that move this time, each with its τ."""
        raise NotImplementedError

    def _task_rewards(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Each task's rewards and terminations: [B, T], or [B] for one task."""
        return batch.rew, batch.terminated

    def _q(self, critics: nn.Module, obs: Tensor, act: Tensor) -> Tensor:
        """[C, T, B]"""
        return critics(obs, self.action_standardizer(act) if self.normalizes_by_warmup else act)

    def _min_q(self, critics: nn.Module, obs: Tensor, action: ActorOutput) -> Tensor:
        """The lower of the critics at each task's action, [T, B]."""
        return self._q(critics, obs, action.act).amin(0)

    def _critic_errors(self, q: Tensor, target: Tensor, batch: Transitions, value: Value) -> Tensor:
        """½·(Q − y)² [C, T, B], or what the options under `critics` and a prioritised buffer make of it."""
        options = self.config.critics
        errors = losses.td_error(q, target, options.loss)
        if options.residual:
            with torch.no_grad():
                action_next = self.actor(batch.obs_next)
            online_target = batch.rew + batch.discount * value(self.critics, batch.obs_next, action_next)
            errors = errors.lerp(losses.td_error(q, online_target, "mse"), options.residual)
        return errors if batch.weight is None else errors * batch.weight

    def _with_penalties(self, loss: Tensor, action: ActorOutput) -> Tensor:
        """The actor's `loss` and any regularisers. By default there are none."""
        for name, weight in self.penalties.items():
            loss = loss + weight.to(loss)[:, 0] @ losses.regularizer(name, action)
        if self.subtasks.mixing_penalty and action.weights is not None:
            loss = loss + self.subtasks.mixing_penalty * losses.mixing_regularizer(action.weights)
        return loss


def _mean(tensors: Sequence[Tensor | None]) -> list[list[float]]:
    arrays = [tensor.numpy(force=True) for tensor in tensors if tensor is not None]
    return (sum(arrays[1:], arrays[0]) / len(arrays)).tolist() if arrays else []


def _stats(means: dict[str, list[float]], mixing_weights: list[list[float]]) -> ActorCriticStats:
    subtasks = {f"{name}_{k}": x for name, by_task in means.items() for k, x in enumerate(by_task[:-1])}
    for head, weights in enumerate(mixing_weights):
        subtasks |= {f"weight_{head}_{dimension}": x for dimension, x in enumerate(weights)}
    return ActorCriticStats(**{name: by_task[-1] for name, by_task in means.items()}, subtasks=subtasks)

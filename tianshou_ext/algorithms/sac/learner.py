"""What SAC and DDPG share: networks, acting, and the losses' options. Each has its update in its own file.

Values have a row for each of T tasks, with the main one last, and each loss is a sum over them. Without
sub-tasks, T is 1.
"""

import math
from collections.abc import Callable, Iterable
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
from tianshou_ext.nn.compiling import compiled
from tianshou_ext.nn.devices import usable_device
from tianshou_ext.nn.features import Features
from tianshou_ext.nn.normalizers import NO_CLIP, RunningNormalizer
from tianshou_ext.nn.observations import ObservationPreprocessor
from tianshou_ext.nn.optim import (
    TargetUpdater,
    adam,
    frozen_copy,
    linear_schedule,
    require_finite_loss,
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

    @classmethod
    def detached(cls, q: Tensor, target: Tensor, action: ActorOutput, **measures: Tensor) -> "Update":
        """A compiled update cannot return what it has taken gradients through."""
        weights = None if action.weights is None else action.weights.detach()
        return cls(q.detach(), target, weights, {name: x.detach() for name, x in measures.items()})


Value = Callable[[nn.Module, Tensor, ActorOutput], Tensor]
"""What each task's action is worth to some critics, at observations: [T, B]."""


class ActorCritic(Learner, OffPolicyBase):
    """An actor and its critics. A subclass makes the target networks, and gives `update_networks`."""

    n_subtasks = 0
    subtasks = Subtasks()
    composition: str | None = None  # how the actor composes Gaussians, if it has any

    config_class: ClassVar[type[Any]]
    stats_class = ActorCriticStats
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
        flat = self.observations.flatten(obs)
        require_finite(flat)
        if self.is_within_training_step and not self.n_updates and not deterministic:
            return flat.new_empty(len(flat), self.n_actions).uniform_(-1, 1), None
        if self.is_within_training_step and self.config.normalize_obs and not self.normalizes_by_warmup:
            self.observations.update(flat)
        return self._act(self.observations.standardize(flat), state, deterministic)

    def deterministic_action(self, obs: Any) -> Tensor:
        return self._act(self.observations(obs), None, deterministic=True)[0]

    @property
    def _acting(self) -> int:
        return -1 if self.subtasks.acting is None else self.subtasks.acting

    def _act(self, obs: Tensor, state: Batch | None, deterministic: bool) -> tuple[Tensor, Any]:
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

    def learn(self, batch: Batch, *args: Any, **kwargs: Any) -> ActorCriticStats:
        rewards, terminated = self._task_rewards(batch)
        rew = self.tensor(rewards)
        transitions = Transitions(
            obs=self.observations(batch.obs),
            obs_next=self.observations(batch.obs_next),
            act=self.tensor(batch.act).reshape(1, len(batch.act), -1),
            rew=rew * self.reward_scale,
            discount=self.tensor(np.where(terminated, 0, self.gamma)),
            weight=self.tensor(batch.weight) if "weight" in batch else None,
        )
        count = int(self.n_updates) + 1
        due = [(update, tau) for update, tau, interval in self._target_updaters if count % interval == 0]
        update_networks = type(self).update_networks
        if self.config.compile and count > 1:
            update_networks = compiled(update_networks)
        update = update_networks(self, transitions, due)
        self.n_updates += 1
        if transitions.weight is not None:
            batch.weight = (update.q - update.target).abs().mean((0, 1))  # the new priorities
        return self._stats({"reward": rew, "q": update.q[0]} | update.measures, update.mixing_weights)

    def update_networks(self, batch: Transitions, due_targets: list[tuple[TargetUpdater, float]]) -> Update:
        """The whole update. `due_targets` are the target networks that move this time, each with its τ."""
        raise NotImplementedError

    def _task_rewards(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Each task's rewards and terminations, [T, B]."""
        return batch.rew[None], batch.terminated[None]

    def _q(self, critics: nn.Module, obs: Tensor, act: Tensor) -> Tensor:
        """[C, T, B]"""
        return critics(obs, self.action_standardizer(act) if self.normalizes_by_warmup else act)

    def _min_q(self, critics: nn.Module, obs: Tensor, action: ActorOutput) -> Tensor:
        """The lower of the critics at each task's action, [T, B]."""
        q = self._q(critics, obs, action.act)
        return q.min(0).values if q.requires_grad else q.amin(0)  # each is the faster where it is used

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

    def _stats(self, measures: dict[str, Tensor], mixing_weights: Tensor | None) -> ActorCriticStats:
        means = dict(zip(measures, torch.stack(list(measures.values())).mean(2).tolist(), strict=True))
        require_finite_loss(sum(map(sum, means.values())))
        subtasks = {f"{name}_{k}": x for name, by_task in means.items() for k, x in enumerate(by_task[:-1])}
        if mixing_weights is not None:
            for head, weights in enumerate(mixing_weights.mean(1).tolist()):
                subtasks |= {f"weight_{head}_{dimension}": x for dimension, x in enumerate(weights)}
        return ActorCriticStats(**{name: by_task[-1] for name, by_task in means.items()}, subtasks=subtasks)

"""The one update behind SAC, DDPG, HIU-SAC and HIU-DDPG. Each loss is a sum over tasks, the main one last."""

import math
from collections.abc import Iterable
from dataclasses import make_dataclass
from functools import cache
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
from tianshou_ext.core.policy import Learner, configure, require_box, require_finite
from tianshou_ext.errors import require
from tianshou_ext.host import OffPolicyBase, TrainingStats
from tianshou_ext.host.spaces import is_bounded
from tianshou_ext.nn.compiling import compiled
from tianshou_ext.nn.features import Features
from tianshou_ext.nn.normalizers import RunningNormalizer
from tianshou_ext.nn.observations import ObservationPreprocessor
from tianshou_ext.nn.optim import (
    TargetUpdater,
    adam,
    frozen_copy,
    gradient_step,
    linear_schedule,
    require_finite_loss,
)


class Transitions(NamedTuple):
    """A batch as tensors. `rew` and `discount` are [T, B], and `weight` is a prioritised buffer's."""

    obs: Tensor
    obs_next: Tensor
    act: Tensor
    rew: Tensor
    discount: Tensor
    weight: Tensor | None


class ActorCritic(Learner, OffPolicyBase):
    """Critics learn y = r + γ·(1 − terminated)·v(s'), and then the actor climbs them.

    A subclass says what v is, and makes the target networks that it needs.
    """

    config_class: ClassVar[type[Any]]
    reward_scale: Tensor
    always_eval = ("actor_target", "critics_target", "values_target")

    def __init__(
        self,
        *,
        observation_space: gym.Space,
        action_space: gym.Space,
        encoder: nn.Module | None = None,
        device: str | torch.device = "cpu",
        **options: Any,
    ) -> None:
        config, box = configure(self.config_class, options), require_box(action_space)
        require(is_bounded(box), f"actions must be bounded, to be scaled from [-1, 1]: not {box}")
        super().__init__(
            {"encoder": encoder}, observation_space=observation_space, action_space=box, action_scaling=True
        )
        self.config, self.n_actions = config, math.prod(box.shape)
        self.n_subtasks = getattr(config, "n_subtasks", 0)
        require(
            self.n_subtasks is not None, "n_subtasks is needed: the length of the sub-task rewards in info"
        )
        self.observations = ObservationPreprocessor(observation_space, config.obs_keys)
        self.action_standardizer = RunningNormalizer(self.n_actions)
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
            config.networks,
        )
        self.critics = self._new_critics(self.n_actions, config.critics.count)
        self._target_updaters: list[tuple[TargetUpdater, float, int]] = []
        self.to(device)
        self.actor_optim = self._new_optim(self.actor.parameters(), config.optimizer.actor_lr)
        self.critic_optim = self._new_optim(self.critics.parameters(), config.optimizer.critic_lr)

    def per_task(self, name: str, value: float | list[float]) -> Tensor:
        """An option as a column [T, 1]."""
        count, column = self.n_subtasks + 1, self.tensor(value)
        require(column.shape in ((), (count,)), f"{name} must be one number, or {count}: one for each task")
        return column.expand(count)[:, None].clone()

    def _new_critics(self, n_actions: int, count: int) -> TaskCritics:
        depth, sizes = self.subtasks.head_depth, self.config.networks
        return TaskCritics(self.actor.features, n_actions, count, self.n_subtasks, depth, sizes)

    def _new_target(self, online: Any) -> Any:
        """A copy that follows `online`. The sub-tasks' critics may have a pace of their own."""
        target, shared, own = frozen_copy(online), self.config.targets, self.subtasks
        if isinstance(online, TaskCritics) and online.sub is not None:
            pace = own.tau or shared.tau, own.interval or shared.interval
            self._target_updaters.append((TargetUpdater(target.sub, online.sub), *pace))
            self._target_updaters.append(
                (TargetUpdater(target.main, online.main), shared.tau, shared.interval)
            )
        else:
            self._target_updaters.append((TargetUpdater(target, online), shared.tau, shared.interval))
        return target

    def _new_optim(self, parameters: Iterable[Tensor], lr: float) -> torch.optim.Optimizer:
        name, decay = self.config.optimizer.name, self.config.optimizer.weight_decay
        if name == "rmsprop":
            return torch.optim.RMSprop([p for p in parameters if p.requires_grad], lr, weight_decay=decay)
        return adam(parameters, lr, amsgrad=name == "amsgrad", weight_decay=decay)

    @property
    def composition(self) -> str | None:
        """How the actor composes Gaussians, if it has any."""
        return None

    @property
    def subtasks(self) -> Subtasks:
        return getattr(self.config, "subtasks", _NO_SUBTASKS)

    @property
    def gamma(self) -> float:
        """The discount at this update. For a schedule of your own, set `config.gamma` between epochs."""
        c = self.config
        first = c.default_gamma if c.gamma is None else c.gamma
        return (
            first
            if c.final_gamma is None
            else linear_schedule(int(self.n_updates), first, c.final_gamma, c.gamma_updates)
        )

    # Acting

    def select_action(
        self, obs: Any, state: Batch | None, deterministic: bool
    ) -> tuple[Tensor, Batch | None]:
        flat = self.observations.flatten(obs)
        require_finite(flat)
        if self.is_within_training_step and not self.n_updates and not deterministic:
            return flat.new_empty(len(flat), self.n_actions).uniform_(-1, 1), None
        if self.is_within_training_step and self.config.normalize == "running":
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
        if self.config.normalize != "none" and not self.n_updates:  # the warm-up, however it was collected
            for rows in np.array_split(buffer.sample_indices(0), 1 + len(buffer) // 4096):
                self.observations.update(self.observations.flatten(buffer.get(rows, "obs")))
                if self.config.normalize == "fixed":
                    self.action_standardizer.update(self.tensor(buffer.act[rows]).reshape(len(rows), -1))
            if self.config.normalize == "fixed":  # what barely moved in the warm-up may move later
                for standardizer in (self.observations.standardizer, self.action_standardizer):
                    standardizer.std.clamp_(min=1e-2)
        return batch

    def learn(self, batch: Batch, *args: Any, **kwargs: Any) -> TrainingStats:
        rewards, terminated = self._task_rewards(batch)
        rows = Transitions(
            obs=self.observations.flatten(batch.obs),
            obs_next=self.observations.flatten(batch.obs_next),
            act=self.tensor(batch.act),
            rew=self.tensor(rewards),
            discount=self.tensor(np.where(terminated, 0, self.gamma)),
            weight=self.tensor(batch.weight) if "weight" in batch else None,
        )
        update = type(self)._gradient_steps
        if self.config.compile and self.n_updates:
            update = compiled(update)
        measures, means, priorities = update(self, rows)
        if priorities is not None:
            batch.weight = priorities

        count = int(self.n_updates.add_(1))
        for updater, tau, interval in self._target_updaters:
            if count % interval == 0:
                updater(tau)
        kind, names = _stats_class(measures, self.n_subtasks, self.n_actions)
        require_finite_loss(sum(numbers := means.tolist()))
        return kind(**dict(zip(names, numbers, strict=True)))

    def _task_rewards(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Each task's rewards and terminals, [T, B]."""
        return batch.rew[None], batch.terminated[None]

    def _gradient_steps(self, rows: Transitions) -> tuple[tuple[str, ...], Tensor, Tensor | None]:
        """The measures' names; their means by task, then the heads' mean weights; and new priorities."""
        obs = self.observations.standardize(rows.obs)
        q, errors, priorities = self._fit_critics(obs, rows)
        report = {"reward": rows.rew, "critic_loss": errors.sum(0), "q": q[0]}

        output = self.actor(obs)
        value = self._value(self.critics, obs, output)
        report["actor_loss"], loss = -value.detach(), value.sum() / -len(obs)
        for name, weight in self.penalties.items():
            loss = loss + weight.to(loss)[:, 0] @ losses.regularizer(name, output)
        if self.subtasks.mixing_penalty:
            loss = loss + self.subtasks.mixing_penalty * losses.mixing_regularizer(output.weights)
        gradient_step(self.actor_optim, loss)

        report |= self._after_actor(obs, output, value.detach())
        means = torch.stack(list(report.values())).detach().mean(2).flatten()
        if output.weights is not None:
            means = torch.cat([means, output.weights.detach().mean(1).flatten()])
        return tuple(report), means, priorities

    def _fit_critics(self, obs: Tensor, rows: Transitions) -> tuple[Tensor, Tensor, Tensor | None]:
        """The values and their losses [C, T, B], detached, and for weighted rows their new priorities."""
        c, obs_next = self.config.critics, self.observations.standardize(rows.obs_next)
        rew = rows.rew * self.reward_scale
        with torch.no_grad():
            target = rew.addcmul(rows.discount, self._next_value(obs_next))
        if c.min_target is not None or c.max_target is not None:
            target = target.clamp(c.min_target, c.max_target)
        q = self._q(self.critics, obs, rows.act.reshape(1, len(obs), -1))
        errors, priorities = losses.td_error(q, target, c.loss), None
        if c.residual:
            with torch.no_grad():
                output = self.actor(obs_next)
            online_target = rew + rows.discount * self._value(self.critics, obs_next, output)
            errors = errors.lerp(losses.td_error(q, online_target, "mse"), c.residual)
        if rows.weight is not None:
            errors, priorities = errors * rows.weight, (q.detach() - target).abs().mean((0, 1))
        gradient_step(self.critic_optim, errors.sum() / len(obs))
        return q.detach(), errors.detach(), priorities

    def _q(self, critics: nn.Module, obs: Tensor, act: Tensor) -> Tensor:
        return critics(obs, self.action_standardizer(act) if self.config.normalize == "fixed" else act)

    def _value(self, critics: nn.Module, obs: Tensor, output: ActorOutput) -> Tensor:
        """What each task's action is worth, [T, B]: the lower of the critics."""
        q = self._q(critics, obs, output.act)
        return q.min(0).values if q.requires_grad else q.amin(0)  # each is the faster where it is used

    def _next_value(self, obs_next: Tensor) -> Tensor:
        raise NotImplementedError

    def _after_actor(self, obs: Tensor, output: ActorOutput, value: Tensor) -> dict[str, Tensor]:
        """Any further steps, and what they report."""
        return {}


_NO_SUBTASKS = Subtasks()


@cache
def _stats_class(measures: tuple[str, ...], n_subtasks: int, n_actions: int) -> tuple[type, list[str]]:
    """Tianshou logs only the float fields of a dataclass, and how many there are depends on the task."""
    suffixes = [*(f"_{task}" for task in range(n_subtasks)), ""]
    names = [measure + suffix for measure in measures for suffix in suffixes]
    names += [f"weight_{head}_{dimension}" for head in range(n_subtasks) for dimension in range(n_actions)]
    fields = [(name, float) for name in names]
    return make_dataclass("ActorCriticStats", fields, bases=(TrainingStats,), kw_only=True), names

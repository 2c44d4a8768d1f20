"""What all our policies share, on top of the host's bases."""

import math
import os
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import gymnasium as gym
import numpy as np
import torch
from tianshou.data import Batch
from tianshou.env import BaseVectorEnv
from torch import Tensor, nn

from tianshou_ext import registry
from tianshou_ext.config.checks import configure as configure
from tianshou_ext.config.needs import Context, refuse_unmet, unmet_needs
from tianshou_ext.core.backend import Taped
from tianshou_ext.core.deployment import Deployment
from tianshou_ext.core.graph import Graph
from tianshou_ext.core.summary import describe_result, describe_tasks
from tianshou_ext.data.episodes.episode import Episodes
from tianshou_ext.data.episodes.matching import Matched
from tianshou_ext.data.episodes.schema import Schema
from tianshou_ext.data.episodes.validation import select_observations
from tianshou_ext.envs.checked import CheckedEnv
from tianshou_ext.envs.info import HUMAN_ACTIONS, RESTING_ACTION, TAKEN_ACTION, TAKEOVER
from tianshou_ext.envs.limit import LimitedVectorEnv, largest_changes
from tianshou_ext.envs.skills import check_action_space
from tianshou_ext.errors import InputError, require
from tianshou_ext.host.batches import batch_of
from tianshou_ext.nn.features import describe_object_encoder, describe_pretrained
from tianshou_ext.nn.frozen import frozen_parts, set_mode
from tianshou_ext.nn.observations import ObservationPreprocessor
from tianshou_ext.storage.checkpoint import write_checkpoint
from tianshou_ext.storage.spaces import space_to_data


def require_box(action_space: gym.Space) -> gym.spaces.Box:
    if not isinstance(action_space, gym.spaces.Box) or not np.issubdtype(action_space.dtype, np.floating):
        require(
            isinstance(action_space, gym.Space),
            f"action_space must be one Gymnasium space, not {action_space}",
        )
        raise InputError(f"actions must be continuous (a Box): discrete {action_space} is not supported")
    return action_space


def require_finite(numbers: Tensor | np.ndarray) -> None:
    """An exported model cannot raise, so tracing skips this."""
    if type(numbers) is np.ndarray and numbers.size < 64:  # Python's sum of a few is the sooner done
        total = sum(numbers.ravel().tolist())
    else:
        total = 0.0 if torch.compiler.is_compiling() else numbers.sum()
    if not math.isfinite(total):
        raise FloatingPointError("the policy met NaN or infinity while acting: check the observations")


class Learner(Taped):
    """Placed before a host base. A subclass gives `config`, `observations`, `select_action` and `learn`."""

    # Sub-modules that the trainer's `train()` must not reach: frozen parts and target networks.
    always_eval: ClassVar[tuple[str, ...]] = ()

    # Buffers that hold rows of data. In a file to hand over, they are zero.
    recorded_buffers: ClassVar[tuple[str, ...]] = ()

    acts: ClassVar[bool] = True  # False for a model without an actor
    evaluation_envs: ClassVar[int] = 20  # they share the cost of acting, and each takes its memory

    # The options that a run takes from its `--init`, as the weights' shapes follow from them.
    size_options: ClassVar[tuple[str, ...]] = ("width", "depth")

    bounds_from_data = False
    joined_cameras = (
        False  # whether the default encoder reads all cameras as one, joined along their channels
    )
    deployment = Deployment()
    config: Any
    observations: ObservationPreprocessor
    observation_space: gym.Space
    action_space: gym.spaces.Box
    n_updates: Tensor
    lr_scheduler: Any
    is_within_training_step: bool
    action_scaling: bool
    action_bound_method: str | None

    def __init__(self, networks: dict[str, nn.Module | None], **spaces_and_scaling: Any) -> None:
        """`networks` holds the constructor's arguments through which a user may give their own."""
        super().__init__(**spaces_and_scaling)
        self.custom_networks = [name for name, network in networks.items() if network is not None]
        self.frozen_parts = [part.eval() for network in networks.values() for part in frozen_parts(network)]
        encoder = networks.get("encoder")
        self._described = {
            "pretrained_encoder": describe_pretrained(encoder),
            "object_encoder": describe_object_encoder(encoder),
        }
        self.register_buffer("n_updates", torch.zeros((), dtype=torch.long))

    @staticmethod
    def _compile() -> None:
        """Leave numba's four seconds to the first use of Tianshou's return functions, if there is one."""

    def train(self, mode: bool = True) -> Self:
        if mode != self.training:  # the host calls this twice around every update
            vars(self)["training"] = mode
            for name, child in self._modules.items():
                set_mode(child, mode and name not in self.always_eval)
            for part in self.frozen_parts:
                part.eval()
        return self

    def option_context(self) -> Context:
        reader = self.observations
        return Context(
            images=bool(reader.images),
            numbers=bool(reader.vectors),
            frozen_encoder=bool(reader.frozen_encoder),
            networks=self.custom_networks,
        )

    def refuse_idle_options(self) -> None:
        """For a constructor, once it has `config` and `observations`. See `tianshou_ext.config.needs`."""
        refuse_unmet(unmet_needs(self.config, self.option_context()))

    def tensor(self, array: Any) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self.n_updates.device)

    def matched_data(self, episodes: Episodes) -> Episodes:
        """What this policy reads of `episodes`, in its order. A new policy's first data sets its schema."""
        if schema := self.deployment.schema:
            try:
                episodes = schema.match(episodes)
            except InputError as error:
                raise InputError(f"the data does not fit the policy: {error}") from None
        data = select_observations(episodes, self.frame_preprocessor)
        if not (schema or self.n_updates):
            self.deployment = replace(self.deployment, schema=Schema.of(data))
        return data

    @property
    def tasks(self) -> dict[str, int]:
        """Those that it learned: their numbers by name. Of several, it must be told which to do."""
        return self.deployment.schema.tasks if self.deployment.schema else {}

    # Environments

    @property
    def steps_per_action(self) -> int:
        """The environment steps that one step of the collector takes, at most."""
        return 1

    @property
    def frame_preprocessor(self) -> ObservationPreprocessor:
        """The reader of one observation, as the environment gives it."""
        return self.observations

    @property
    def env_action_space(self) -> gym.Space:
        """The space of the actions that reach the environment."""
        return self.action_space

    def check_env(self, env: gym.Env) -> None:
        """Raise unless the spaces of `env` are those that this policy was made for."""
        self.frame_preprocessor.check_space(env.observation_space)
        check_action_space(self.action_space, env.action_space, self.bounds_from_data)

    def matched(self, env: gym.Env) -> gym.Env:
        """`env` with its named columns in this policy's order. Other names, units or rates are refused."""
        schema, own = self.deployment.schema, self.deployment.env_keys.get("human_action", HUMAN_ACTIONS[0])
        return Matched(env, schema, info_actions={*HUMAN_ACTIONS, RESTING_ACTION, own}) if schema else env

    def deploy(self, deployment: Deployment) -> None:
        if deployment.max_action_change is not None:
            largest_changes(deployment.max_action_change, self.env_action_space)  # it may not fit
        self.deployment = deployment

    @property
    def action_limit(self) -> np.ndarray | None:
        """How far each number of an action may be from the one before, in the environment's units."""
        limit = self.deployment.max_action_change
        return None if limit is None else largest_changes(limit, self.env_action_space)

    @property
    def info_keys(self) -> tuple[str, ...]:
        """The entries of an environment's `info` that this policy reads."""
        return () if self.action_limit is None else (RESTING_ACTION, TAKEN_ACTION)

    def checked(self, env: gym.Env, *info_keys: str) -> CheckedEnv:
        """`env` inside a `CheckedEnv` that keeps what this policy reads, and any further `info_keys`."""
        return CheckedEnv(env, self.frame_preprocessor.keys, (*self.info_keys, *info_keys))

    def wrap(self, envs: BaseVectorEnv) -> BaseVectorEnv:
        """`envs` inside any wrapper that this policy needs."""
        return envs if self.action_limit is None else LimitedVectorEnv(envs, self.action_limit)

    # Acting

    def select_action(
        self, obs: Any, state: Batch | None, deterministic: bool
    ) -> tuple[Tensor, Batch | None]:
        """Actions [N, A] before `map_action`, and the state for the next call; zeros mean a new episode."""
        raise NotImplementedError

    def deterministic_action(self, obs: Any) -> Tensor:
        """The actions [N, A] of the actor alone, without noise. It uses only tensors, for export."""
        raise NotImplementedError

    def interrupted(self, state: Any, taken_over: np.ndarray) -> Any:
        """`state` without the plans of those environments [N] in which a person has just taken over."""
        return state

    def acts_deterministically(self, requested: bool | None) -> bool:
        by_default = not self.is_within_training_step and self.config.deterministic_eval
        return by_default if requested is None else requested

    def forward(
        self, batch: Batch, state: Batch | None = None, deterministic: bool | None = None, **kwargs: Any
    ) -> Batch:
        deterministic = self.acts_deterministically(deterministic)
        if state is not None and TAKEOVER in (info := batch.get("info", ())):
            state = self.interrupted(state, info[TAKEOVER])
        with torch.no_grad():
            selected, state = self.select_action(batch.obs, state, deterministic)
        act = selected.cpu().numpy()
        return batch_of(act=act.reshape(-1, *self.action_space.shape), state=state)

    def next_action(self, obs: Any, state: Any, deterministic: bool | None) -> tuple[np.ndarray, Any]:
        """For `Agent`: actions in the environment's units, and the next state. An episode's first is None."""
        is_ready = type(obs) is Batch or (type(obs) is np.ndarray and not obs.dtype.hasobject)
        batch = batch_of(obs=obs) if is_ready else Batch(obs=obs)
        result = (self.eval() if self.training else self)(batch, state, deterministic=deterministic)
        return self.map_action(result.act), result.state

    def map_action(self, act: np.ndarray) -> np.ndarray:
        """The host's, to the last bit, in half the time."""
        if not (self.action_scaling and self.action_bound_method == "clip" and type(act) is np.ndarray):
            return super().map_action(act)  # type: ignore[misc]
        require_finite(act := np.minimum(np.maximum(act, -1.0), 1.0))
        low, high = self.action_space.low, self.action_space.high
        return low + (high - low) * (act + 1.0) / 2.0

    def compute_action(self, obs: Any, info: Any = None, state: Batch | None = None) -> np.ndarray:
        """One action for one observation, dicts included. `Agent` carries state and runs skills too."""
        return self.map_action(self(Batch(obs=np.array([obs])), state).act)[0]

    # Evaluating

    def validate(self) -> dict[str, float]:
        """For an offline policy, held-out measures. The best has the lowest `loss` or `action_error`."""
        return {}

    def state_values(self, obs: Any) -> np.ndarray | None:
        """The values [T] of consecutive observations in the reward's units, if the policy has critics."""
        return None

    def extra_evaluations(self, env: gym.Env) -> dict[str, tuple["Learner", Callable[[gym.Env], gym.Env]]]:
        """What else an evaluation should play, by name: a policy, and the wrapper that makes its task."""
        return {}

    def report(self, evaluator: Any, episodes: int, seed: int) -> dict[str, Any]:
        """What `tianshou_ext.evaluate` returns, given this policy's `Evaluator`."""
        return evaluator(episodes, seed)

    def summary(self, result: dict[str, Any]) -> list[str]:
        """The lines to print for a run's result, or for a `report`."""
        return [describe_result(result), *describe_tasks(result)]

    # Exporting

    def graph(self) -> Graph:
        """What `export` traces. The policy is a copy, and may be changed to make it fit."""
        return Graph(self)

    def drop_planner(self) -> bool:
        """Act from now on without a planner, which cannot be exported. Returns whether there was one."""
        return False

    def initial_state(self) -> dict[str, np.ndarray]:
        """What an exported model carries from step to step, by name: zeros, with a first axis of 1."""
        return {}

    def traced_step(
        self, obs: dict[str, Tensor], state: dict[str, Tensor]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """`next_action` for one observation, by path. It may not branch on a tensor."""
        return self.traced_map_action(self.traced_action(obs)), {}

    def traced_action(self, obs: Any) -> Tensor:
        """The action before `map_action`, with the noise of an evaluation."""
        if self.acts_deterministically(None):
            return self.deterministic_action(obs)
        return self.select_action(obs, None, deterministic=False)[0]

    def traced_map_action(self, act: Tensor) -> Tensor:
        """`map_action` for one action, on tensors."""
        space: Any = self.action_space
        if isinstance(space, gym.spaces.Discrete):
            return act + int(space.start)
        low, high = (torch.tensor(bound, dtype=torch.float32) for bound in (space.low, space.high))
        act = act.reshape(1, *space.shape)
        act = act.tanh() if self.action_bound_method == "tanh" else act
        act = low + (high - low) * (act + 1) / 2 if self.action_scaling else act
        return act.maximum(low).minimum(high)

    # Saving

    def constructor_spec(self) -> dict[str, Any]:
        """Plain data from which `load` calls the constructor again."""
        known = next(kind for kind in type(self).__mro__ if kind is Learner or registry.is_registered(kind))
        return {
            "policy": known.__name__,
            "subclass": None if known in (type(self), Learner) else type(self).__name__,
            "options": asdict(self.config),
            "own_networks": self.custom_networks,
            "joined_cameras": self.joined_cameras,
            **({"deployment": deployment} if (deployment := self.deployment.to_data()) else {}),
            **{kind: described for kind, described in self._described.items() if described},
            **self._constructor_args(),
        }

    def _constructor_args(self) -> dict[str, Any]:
        """The constructor's other arguments: `spaces`, or the specs of other `policies`."""
        spaces = {"observation_space": self.observation_space, "action_space": self.action_space}
        return {"spaces": {name: space_to_data(space) for name, space in spaces.items()}}

    def optimizers(self) -> dict[str, torch.optim.Optimizer]:
        return {
            f"{path}.{name}".lstrip("."): attribute
            for path, module in self.named_modules()
            if path.split(".")[0] not in self.always_eval
            for name, attribute in vars(module).items()
            if isinstance(attribute, torch.optim.Optimizer)
        }

    def checkpoint_state(self) -> dict[str, Any]:
        """All that is handed over, which is no row of any episode."""
        optimizers = {name: optim.state_dict() for name, optim in self.optimizers().items()}
        blanks = {name: x.new_zeros(()).expand_as(x) for name, x in self._recorded_weights().items()}
        weights = self.state_dict() | blanks
        return {"blueprint": self.constructor_spec(), "weights": weights, "optimizers": optimizers}

    def recordings(self) -> dict[str, Any]:
        """The entries that `restore` needs beside those, for training to go on exactly."""
        return {"recorded_weights": self._recorded_weights()}

    def _recorded_weights(self) -> dict[str, Tensor]:
        return {
            f"{path}.{name}".lstrip("."): module.get_buffer(name)
            for path, module in self.named_modules()
            for name in getattr(module, "recorded_buffers", ())
        }

    def restore(self, contents: dict[str, Any]) -> None:
        weights = contents["weights"] | contents.get("recorded_weights", {})
        self.load_state_dict(weights)
        for name, optim in self.optimizers().items():
            optim.load_state_dict(contents["optimizers"][name])

    def start_from(self, weights: dict[str, Tensor]) -> None:
        """Take another run's weights, normalisers and counters, for `--init`. The optimisers start anew."""
        self.load_state_dict(weights)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write weights, normalisers, optimisers, options and spaces, but no data, for `load`."""
        write_checkpoint(Path(path), self.checkpoint_state())

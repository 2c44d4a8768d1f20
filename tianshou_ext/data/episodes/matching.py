"""An environment or a robot against a `Schema`.

An environment may say more of itself than its spaces do, in its `metadata`: "observation_names" (a list, or
one for each path of a dict), "action_names" and "render_fps". Its `dt` gives a rate too.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from tianshou_ext.data.episodes.episode import ColumnNames, Episodes
from tianshou_ext.data.episodes.schema import Orders, Part, Schema, column_order, part_key, reordered
from tianshou_ext.errors import InputError, require
from tianshou_ext.nn.observations import leaves

ENVIRONMENT = "the environment"


def schema_of_env(env: gym.Env, paths: Collection[str] | None = None) -> Schema:
    """For a policy that learns without data, from the `paths` of the observation. It knows no ranges."""
    names, rates, shapes = declared_names(env), declared_rates(env), _shapes(env)
    keys = [key for key in shapes if not paths or key == "act" or key in map(part_key, paths)]
    schema = Schema({key: Part(shapes[key], names.get(key)) for key in keys}, rates[0] if rates else None)
    return schema if all(map(schema.has_rate, rates)) else replace(schema, fps=None)


def in_order_of(env: gym.Env, episodes: Episodes, other: str = ENVIRONMENT) -> Episodes:
    """Data to train on for `env`: with its named columns in the environment's order."""
    wanted, names = declared_names(env), episodes.column_names
    if "obs" in names and "obs" not in wanted:  # a bare array stands for the part that has its names
        wanted["obs"] = next(
            (one for key, one in wanted.items() if key != "act" and set(one) == set(names["obs"])), []
        )
    orders = {key: column_order(key, wanted.get(key), names[key], other, "the data") for key in names}
    return episodes.reordered({key: order for key, order in orders.items() if order})


def check_env(schema: Schema, env: gym.Env, other: str = ENVIRONMENT) -> Orders:
    """Refuse what shows without a reset: other parts, names, bounds or rate. Gives the orders of columns."""
    rates, shapes = declared_rates(env), _shapes(env)
    if rates and not any(map(schema.has_rate, rates)):
        raise InputError(
            f"{other} says that it has {rates[0]:.3g} steps a second, and {schema.source} {schema.fps:.3g}: "
            "record and act at one rate, or if they do, correct its metadata['render_fps']"
        )
    orders, spaces = schema.orders(shapes, declared_names(env), other), leaves(env.observation_space, "obs")
    for key, found in schema.keys_among(shapes, other).items():
        ranges, space = schema.parts[key].ranges, spaces.get(found)
        if ranges and isinstance(space, gym.spaces.Box):
            low, high = (reordered(bound, orders, found).ravel() for bound in (space.low, space.high))
            if rescaled := ranges.beyond(low, high):
                bounds = f"{low[rescaled.column]:.4g} to {high[rescaled.column]:.4g}"
                raise schema.other_units(key, rescaled, f"is bounded by {bounds} in the space of {other}")
    return orders


class Matched(gym.Wrapper):
    """`env` with its columns in the order of `schema`, or else refused by the end of its first `reset`.

    `info_actions` are the entries of `info` that hold an action, and so are put in that order too.
    """

    def __init__(
        self, env: gym.Env, schema: Schema, other: str = ENVIRONMENT, info_actions: Collection[str] = ()
    ) -> None:
        super().__init__(env)
        self._schema, self._other, self._info_actions = schema, other, info_actions
        self._orders, self._has_started = check_env(schema, env, other), False
        if self._orders:
            self.observation_space = _reordered_space(env.observation_space, self._orders, "obs")
            self.action_space = _reordered_space(env.action_space, self._orders, "act")
            names = {key: reordered(one, self._orders, key) for key, one in declared_names(env).items()}
            self.metadata = env.metadata | {
                "action_names": list(names.pop("act", ())),
                "observation_names": {key.partition("/")[2]: list(one) for key, one in names.items()},
            }

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self._in_order(*self.env.reset(**kwargs))
        if not self._has_started:
            self._schema.check_start(obs, self._other)
            self._has_started = True
        return obs, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if "act" in self._orders:
            action = np.asarray(action)[np.argsort(self._orders["act"])]
        obs, reward, terminated, truncated, info = self.env.step(action)
        obs, info = self._in_order(obs, info)
        return obs, reward, terminated, truncated, info

    def _in_order(self, obs: Any, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        if not self._orders:
            return obs, info
        given = [key for key in self._info_actions if info.get(key) is not None]
        actions = {key: reordered(info[key], self._orders, "act") for key in given}
        return reordered(obs, self._orders, "obs"), info | actions


def declared_names(env: gym.Env) -> ColumnNames:
    metadata, shapes = env.metadata or {}, _shapes(env)
    observed = metadata.get("observation_names", {})
    by_path = leaves(observed) if isinstance(observed, Mapping) else {"": observed}
    given = {part_key(path): one for path, one in by_path.items()}
    if shapes.get("act"):  # the names of a `Discrete` are those of its choices
        given["act"] = metadata.get("action_names", ())
    names = {key: [str(name) for name in one] for key, one in given.items() if len(one)}
    for key, one in names.items():
        require(
            shapes.get(key) == (len(set(one)),) == (len(one),),
            f"the environment's metadata names the columns of {key} {one}, but its spaces have {shapes}: "
            "give each column a name of its own, and a dict a list for each part",
        )
    return names


def declared_rates(env: Any) -> list[float]:
    """Either may be the rate of the steps: some `dt` are the physics', and some videos play faster."""
    fps = (env.metadata or {}).get("render_fps")
    while isinstance(env, gym.Wrapper) and "dt" not in vars(env):
        env = env.env
    dt = getattr(env, "dt", None)
    rates = [fps, 1 / dt if isinstance(dt, float) and dt else None]
    return [float(rate) for rate in rates if rate and 0 < rate < math.inf]


def _shapes(env: gym.Env) -> dict[str, tuple[int, ...]]:
    spaces = leaves(env.observation_space, "obs") | {"act": env.action_space}
    return {key: space.shape for key, space in spaces.items() if space.shape is not None}


def _reordered_space(space: Any, orders: Orders, key: str) -> Any:
    if isinstance(space, gym.spaces.Dict):
        parts = [(name, _reordered_space(part, orders, f"{key}/{name}")) for name, part in space.items()]
        return gym.spaces.Dict(parts)
    if key not in orders or isinstance(space, gym.spaces.MultiBinary):
        return space
    require(
        isinstance(space, gym.spaces.Box), f"the columns of {key} stand in another order: reorder {space}"
    )
    return gym.spaces.Box(space.low[orders[key]], space.high[orders[key]], dtype=space.dtype)

"""The one boundary between a user's environment and everything that learns from it."""

import copy
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from torch import Tensor

from tianshou_ext.envs.info import CONFIRMED_SUCCESS, HUMAN_ACTIONS, INTERVENING, SUCCESS_KEYS, is_taken_over
from tianshou_ext.errors import InputError, describe_error, require


class CheckedEnv(gym.Wrapper):
    """Copies what the environment returns, casts it to its declared space, and refuses what does not fit.

    Torch tensors are taken, and so are rewards and flags of shape (1,). Whatever the environment raises
    becomes an `InputError` that says where, with the original as its cause.

    Args:
        obs_keys: the parts of a dict observation that are read (default: all). The others are only copied.
        info_keys: the entries of `info` to keep beside the success flag. The others are dropped, as a buffer
            cannot store an entry that changes its shape. A step in which a person took over is refused,
            unless an entry that says so is kept.
    """

    def __init__(
        self, env: gym.Env, obs_keys: Collection[str] | None = None, info_keys: Iterable[str] = ()
    ) -> None:
        super().__init__(env)
        self._info_keys = tuple(info_keys)
        self._keeps_takeovers = not {INTERVENING, *HUMAN_ACTIONS}.isdisjoint(self._info_keys)
        self._layout = _layout(env.observation_space, "", obs_keys)

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self._call("reset", ("obs", "info"), **kwargs)
        return _observation(obs, self._layout, ""), self._info(info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if isinstance(action, np.ndarray):
            action = action.copy()  # the environment may write into it
        names = ("obs", "reward", "terminated", "truncated", "info")
        obs, reward, terminated, truncated, info = self._call("step", names, action)
        return (
            _observation(obs, self._layout, ""),
            float(_finite_number(reward, "reward")),
            bool(_finite_number(terminated, "terminated")),
            bool(_finite_number(truncated, "truncated")),
            self._info(info),
        )

    def _call(self, method: str, names: tuple[str, ...], *args: Any, **kwargs: Any) -> Any:
        try:
            result = getattr(self.env, method)(*args, **kwargs)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"the environment's {method} raised {describe_error(error)}") from error
        if not isinstance(result, tuple | list) or len(result) != len(names):
            raise InputError(f"the environment's {method} must return ({', '.join(names)}), as in Gymnasium")
        return result

    def _info(self, info: Any) -> dict[str, Any]:
        if type(info) is dict and not info:
            return {}
        if not isinstance(info, Mapping):
            raise InputError(f"the environment's info must be a dict, not {type(info).__name__}")
        kept = {key: copied(info[key]) for key in self._info_keys if key in info}
        kept |= {key: is_success(info, key) for key in SUCCESS_KEYS if info.get(key) is not None}
        if info.get(CONFIRMED_SUCCESS) is not None:
            kept[SUCCESS_KEYS[-1]] = kept.get(SUCCESS_KEYS[-1]) or is_success(info, CONFIRMED_SUCCESS)
        if not self._keeps_takeovers and is_taken_over(info):
            raise InputError(
                "the environment reports that a person took over, and their work would count as the "
                "policy's: pass --robot, which bc and refine take"
            )
        return kept


def is_success(info: Mapping[str, Any], key: str) -> bool:
    """Whether the flag `info[key]` is set. A NaN is not a success."""
    flag = _number(info[key], f"info[{key!r}]")
    return bool(flag) and not math.isnan(flag)


def _layout(space: gym.Space, path: str, keys: Collection[str] | None) -> Any:
    """`space` as plain dicts, with None for each part that is not read or is not an array."""
    is_read = not path or keys is None or any(f"{path}/".startswith(f"{key}/") for key in keys)
    if not isinstance(space, gym.spaces.Dict):
        return space if is_read and space.shape is not None else None
    parts = {key: _layout(part, _join(path, key), keys) for key, part in space.items()}
    return parts if any(part is not None for part in parts.values()) else None


def _join(path: str, key: str) -> str:
    return f"{path}/{key}" if path else key


def _name(path: str) -> str:
    return f"observation {path!r}" if path else "observation"


def _observation(obs: Any, layout: Any, path: str) -> Any:
    if layout is None:
        return copied(obs)
    if not isinstance(layout, dict):
        return _cast(obs, layout, _name(path))
    if not isinstance(obs, Mapping):
        raise InputError(f"the environment's {_name(path)} is {type(obs).__name__}, but its space is a Dict")
    parts = {}
    for key, part in layout.items():
        if key in obs:
            parts[key] = _observation(obs[key], part, _join(path, key))
        else:
            require(part is None, f"the environment's {_name(path)} lacks {key!r}, which its space declares")
    return parts


def _cast(value: Any, space: Any, name: str) -> Any:
    given = _numbers(value, name)
    if given.shape != space.shape:
        require(
            list(given.squeeze().shape) == [size for size in space.shape if size != 1],
            f"the environment's {name} has shape {given.shape}, but its space has {space.shape}",
        )
        given = given.reshape(space.shape)
    if given.dtype.kind == "f" and np.count_nonzero(np.isfinite(given)) < given.size:  # sooner than `all`
        raise InputError(f"the environment's {name} holds NaN or infinity")
    if given.dtype == space.dtype:
        return given.copy()[()]
    with np.errstate(all="ignore"):
        cast = given.astype(space.dtype)
    kept = np.isfinite(cast) if cast.dtype.kind == "f" else cast == given
    if not kept.all():
        raise InputError(f"the environment's {name} holds {given[~kept][0]}, but its space is {space.dtype}")
    return cast[()]


def _finite_number(value: Any, name: str) -> float:
    if not math.isfinite(number := _number(value, name)):
        raise InputError(f"the environment's {name} is {number}")
    return number


def _number(value: Any, name: str) -> float:
    if isinstance(value, float | int):
        return value
    array = _numbers(value, name)
    if array.size != 1:
        raise InputError(f"the environment's {name} must be one number, but has shape {array.shape}")
    return array.item()


def _numbers(value: Any, name: str) -> np.ndarray:
    try:
        array = value.numpy(force=True) if isinstance(value, Tensor) else np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"the environment's {name} is not an array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"the environment's {name} must be numeric, not {' '.join(repr(value).split()):.60}")
    return array


def copied(value: Any) -> Any:
    """A deep copy, with arrays in place of tensors."""
    if isinstance(value, Mapping):
        return {key: copied(part) for key, part in value.items()}
    if isinstance(value, Tensor):
        value = value.numpy(force=True)
    return value.copy() if isinstance(value, np.ndarray) else copy.deepcopy(value)

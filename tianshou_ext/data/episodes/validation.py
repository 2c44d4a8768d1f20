"""Checking recorded episodes against the spaces of an environment."""

import math
from dataclasses import replace
from itertools import product
from typing import Any

import gymnasium as gym
import numpy as np

from tianshou_ext.data.episodes.actions import check_shape, scale_to_unit
from tianshou_ext.data.episodes.episode import Episode, Episodes
from tianshou_ext.data.episodes.outliers import filled_forward, wild_readings
from tianshou_ext.data.episodes.views import is_image
from tianshou_ext.errors import InputError, require
from tianshou_ext.host.action_spaces import CHOICES, column_bounds, flat_space
from tianshou_ext.nn.observations import GOALS, TASK, ObservationPreprocessor, is_depth, leaves

MOST_CHOICES = 32  # integers with more values than this are positions or counts, and not choices
USUAL_DEPTHS = 0.9  # the share of a map that is surely measured, and no sensor's code for too far


def infer_observation_space(episodes: Episodes) -> gym.Space:
    """For data without an environment."""
    boxes: dict[str, gym.Space] = {}
    for path, part in leaves(episodes[0].obs).items():
        if part.dtype == np.uint8:
            boxes[path] = gym.spaces.Box(0, 255, part.shape[1:], np.uint8)
        elif is_depth(part.shape[1:], part.dtype):
            frames = [leaves(one.obs)[path][[0, -1]] for one in episodes]
            boxes[path] = gym.spaces.Box(0, 2 * float(np.quantile(frames, USUAL_DEPTHS)), part.shape[1:])
        elif part.dtype.kind in "biuf":
            boxes[path] = gym.spaces.Box(-np.inf, np.inf, part.shape[1:])
    return boxes[""] if "" in boxes else gym.spaces.Dict(boxes)


def infer_action_space(episodes: Episodes) -> gym.spaces.Box:
    """For data without an environment: unbounded, so that a model takes the data's range."""
    act = np.concatenate(_actions(episodes))
    require(
        act.dtype.kind == "f" or len(np.unique(act)) > MOST_CHOICES,
        "the data's actions are a few integers, and discrete actions are not supported: "
        "if they are continuous, pass --env or store them as floats",
    )
    bound = 1.0 if episodes.action_units == "unit" else np.inf
    return gym.spaces.Box(-bound, bound, act.shape[1:] or (1,))


def infer_discrete_space(episodes: Episodes) -> gym.Space | None:
    """For data without an environment: the range of its actions, if each is one of a few integers."""
    act = np.concatenate(_actions(episodes))
    if act.dtype.kind == "f" or not len(act):
        return None
    first, last = act.min(0).astype(int), act.max(0).astype(int)
    if (counts := last - first + 1).max() > MOST_CHOICES:
        return None
    if counts.size == 1:
        return gym.spaces.Discrete(counts.item(), start=first.item())
    return (
        gym.spaces.MultiDiscrete(last + 1)
        if first.min() >= 0
        else gym.spaces.MultiDiscrete(counts, start=first)
    )


def matching_keys(episodes: Episodes, observation_space: Any, with_goal: bool = False) -> list[str] | None:
    """The `obs_keys` with which the data fits a dict space, or None if there is nothing to choose.

    Flat data is the one part that has its shape, or of several, the one named `observation`. Dict data is the
    parts that it holds. `with_goal` is for a policy that reads an episode's `goal` as one more.
    """
    wanted = {path: part for path, part in leaves(observation_space).items() if path != TASK}
    given = leaves(episodes[0].obs)
    goal = next((path for path in GOALS if path in wanted and path not in given), None)
    if with_goal and goal and len(wanted) > 1 and episodes[0].goal is not None:
        del wanted[goal]
        return [*(matching_keys(episodes, wanted) or wanted), goal]
    if len(wanted) == 1:
        return None
    if "" not in given:
        shared = [path for path in wanted if path in given]
        _refuse_renamed(
            {path: part for path, part in given.items() if shared and path not in wanted},
            {path: part for path, part in wanted.items() if path not in given},
        )
        return shared if 0 < len(shared) < len(wanted) else None
    shape = given[""].shape[1:]
    shapes = {path: part.shape for path, part in wanted.items() if isinstance(part, gym.spaces.Box)}
    fitting = [path for path in shapes if shapes[path] in (shape, shape or (1,))]
    if "observation" in fitting:
        return ["observation"]
    require(
        fitting,
        f"the data does not fit the environment: its observations have shape {shape}, and the environment's "
        f"parts are {', '.join(f'{path} {shapes[path]}' for path in shapes)}",
    )
    require(
        len(fitting) == 1,
        f"the data's observations could be any of {', '.join(fitting)}: "
        f"say which with obs_keys, as in --policy.obs_keys [{fitting[0]}] "
        "(--pretrain.policy.obs_keys for a run that is trained first)",
    )
    return fitting


def _refuse_renamed(recorded: dict[str, np.ndarray], spaces: dict[str, gym.Space]) -> None:
    """Of the parts that only one side has, two that are alike may be one, which must not go unseen."""
    for (name, part), (path, space) in product(recorded.items(), spaces.items()):
        are_images = is_image(part.shape[1:], part.dtype) and is_image(space.shape or (), space.dtype)
        require(
            not are_images and part.shape[1:] != space.shape,
            f"the data does not fit the environment: it has {name}, and the environment {path}. If they are "
            "the same, give them one name; if not, list the parts to use with --policy.obs_keys",
        )


def with_bare_names_moved(episodes: Episodes) -> Episodes:
    """A bare array may have become a dict's first part."""
    first = next(iter(episodes[0].columns()))
    episodes.column_names = {first if key == "obs" else key: x for key, x in episodes.column_names.items()}
    return episodes


def select_observations(episodes: Episodes, observations: ObservationPreprocessor) -> Episodes:
    """The episodes with only the chosen parts of their observations, which must fit the spaces."""
    selected = []
    for episode in episodes:
        obs, lone = episode.obs, next(iter(observations.spaces.values()))
        if isinstance(obs, np.ndarray) and obs.ndim == 1 and lone.shape == (1,):
            obs = obs[:, None]
        try:
            parts = observations.select(obs)
        except InputError as error:
            raise InputError(f"the data does not fit the environment: {error}") from None
        for path, part in parts.items():
            space = observations.spaces[path]
            is_alike = path not in observations.images or (part.dtype == np.uint8) == (
                space.dtype == np.uint8
            )
            require(
                part.shape[1:] == space.shape and is_alike,
                f"the data does not fit the environment: it has {part.dtype} observations of shape "
                f"{part.shape[1:]}, not {space.dtype} of shape {space.shape}",
            )
        selected.append(replace(episode, obs=parts.get("", parts)))
    return with_bare_names_moved(episodes.with_episodes(selected))


def check_action_shape(episodes: Episodes, space: gym.spaces.Box) -> None:
    check_shape(_actions(episodes), space)


def bounds_of_data(space: gym.spaces.Box, episodes: Episodes) -> gym.spaces.Box:
    """The part of `space` that the data's actions span."""
    require(
        episodes.action_units != "unit",
        "actions in [-1, 1] need an environment with bounds to scale them to: "
        "if they are in its own units, pass --action-units env",
    )
    actions = _actions(episodes)
    act = np.concatenate(actions).reshape(-1, space.low.size)
    act = filled_forward(act, wild_readings(act, list(map(len, actions)))).reshape(-1, *space.shape)
    low, high = (
        extreme.clip(space.low, space.high).astype(np.float32) for extreme in (act.min(0), act.max(0))
    )
    return gym.spaces.Box(low, high)


def with_unit_actions(episodes: Episodes, space: gym.spaces.Box) -> list[Episode]:
    """The episodes with flat float32 actions, scaled from the bounds of `space` to [-1, 1] and clipped."""
    actions = scale_to_unit(_actions(episodes), episodes.action_units, space, episodes.out_of_bounds)
    return [replace(one, act=act) for one, act in zip(episodes, actions, strict=True)]


def policy_actions(episodes: Episodes, space: gym.Space) -> list[Episode]:
    """The episodes with their actions [T, A] checked against `space`, as a policy gives them.

    That is before `map_action`: in [-1, 1], or in a space of choices alone, counted from 0.
    """
    low, high, is_choice = column_bounds(space)
    if is_choice.any():
        act = np.concatenate([one.reshape(len(one), math.prod(one.shape[1:])) for one in _actions(episodes)])
        chosen = act[:, is_choice].astype(float) if act.shape[1] == len(low) else None
        require(
            chosen is not None and (chosen == chosen.round().clip(low[is_choice], high[is_choice])).all(),
            f"the data does not fit the environment: some actions are not in {space}",
        )
    if isinstance(space, CHOICES):
        indices = (act.reshape(-1, len(low)).astype(int) - low for act in _actions(episodes))
        return [replace(one, act=act) for one, act in zip(episodes, indices, strict=True)]
    check_action_shape(episodes, box := flat_space(space))
    return with_unit_actions(episodes, box)


def _actions(episodes: Episodes) -> list[np.ndarray]:
    require(episodes[0].act is not None, "the data has no actions; name them with keys={'act': NAME}")
    return [np.asarray(episode.act) for episode in episodes]

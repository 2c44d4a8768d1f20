"""The environments of several tasks as one, whose observation says which task it is."""

from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, closing
from functools import partial
from inspect import Parameter, signature
from typing import Any

import gymnasium as gym
import numpy as np

from tianshou_ext.data.episodes.episode import in_task_order
from tianshou_ext.data.episodes.matching import schema_of_env
from tianshou_ext.data.episodes.tasks import ONE_TASK, listed_tasks, one_hot, task_named
from tianshou_ext.envs.info import TASK_NAME
from tianshou_ext.envs.make import TASK_IN_ID, import_named, limited, step_limit
from tianshou_ext.envs.robot import Robot
from tianshou_ext.errors import InputError, require
from tianshou_ext.nn.observations import BARE, leaves, space_with_task, with_task


class TaskEnv(gym.Wrapper):
    """Plays several tasks, and adds to each observation the part `task_one_hot`.

    An episode's task is `options["task"]`, or else follows from its seed, so that consecutive seeds take the
    tasks in turn, as resets without a seed do. An observation that is no dict becomes the part `observation`.

    Args:
        envs: an environment for each task that is to be played, by its name. Or one for all, which sets up
            the task `options["task"]` in `reset`, and names the task that it has set up in `info["task"]`.
        tasks: all those of the policy, as `Episodes.tasks` gives them. Default: the names in `envs`.
    """

    def __init__(self, envs: gym.Env | Mapping[str, gym.Env], tasks: Collection[str] | None = None) -> None:
        self._is_shared = isinstance(envs, gym.Env)
        names = in_task_order(tasks or (envs if isinstance(envs, Mapping) else ()))
        require(len(names) > 1, f"TaskEnv needs the names of two tasks or more, not {listed_tasks(names)}")
        self.tasks = {name: tasks[name] if isinstance(tasks, Mapping) else i for i, name in enumerate(names)}
        given = envs if isinstance(envs, Mapping) else dict.fromkeys(names, envs)
        self._envs = {task_named(name, self.tasks): given[name] for name in in_task_order(given)}
        require(self._envs, "TaskEnv needs an environment")
        super().__init__(first := next(iter(self._envs.values())))
        _require_alike(self._envs)
        spaces = [env.observation_space for env in self._envs.values()]
        self.observation_space = space_with_task(_widest(spaces), len(names))
        columns = (first.metadata or {}).get("observation_names", {})
        named = columns if isinstance(columns, Mapping) else {BARE: columns}
        self.metadata = {**(first.metadata or {}), "observation_names": named, "tasks": names}
        self._turn = -1

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        self._turn = self._turn + 1 if seed is None else seed
        asked = (options or {}).get(TASK_NAME)
        played = list(self._envs)
        task = played[self._turn % len(played)] if asked is None else task_named(asked, self.tasks)
        require(task in played, f"there is no environment for {task!r}, only for {listed_tasks(played)}")
        self.env = self._envs[task]
        result = self.env.reset(seed=seed, options={**(options or {}), TASK_NAME: task})
        require(
            isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping),
            "the environment's reset must return (obs, info), as in Gymnasium",
        )
        obs, info = result
        task = self._task_set_up(task, info.get(TASK_NAME))
        self._one_hot = one_hot(task, self.tasks)
        return with_task(obs, self._one_hot.copy()), {**info, TASK_NAME: task}

    def _task_set_up(self, asked: str, reported: Any) -> str:
        """An environment that ignores the option would score one task under all the names."""
        if not self._is_shared:
            is_another = str(reported) in self.tasks.keys() - {asked}
            require(not is_another, f"the environment was asked for {asked!r}, and set up {reported!r}")
            return asked
        require(
            reported is not None,
            f"the environment does not say which of {listed_tasks(self.tasks)} it plays: give the function "
            "that makes it an argument `task`, or let its reset read options['task'] and return "
            f"info['task']. To play one, pass eval --task NAME; to train on all as one, {ONE_TASK}",
        )
        return task_named(reported, self.tasks)

    def step(self, action: Any) -> Any:
        obs, *rest = self.env.step(action)
        return with_task(obs, self._one_hot.copy()), *rest

    def close(self) -> None:
        for env in {id(env): env for env in self._envs.values()}.values():
            env.close()


def _require_alike(envs: Mapping[str, gym.Env]) -> None:
    def traits(env: gym.Env) -> dict[str, Any]:
        shapes = {path or BARE: part.shape for path, part in leaves(env.observation_space).items()}
        schema = schema_of_env(env)
        names = [part.names for part in schema.parts.values()]
        return {"observations": shapes, "actions": env.action_space, "columns": names, "rate": schema.fps}

    (first, ours), *others = ((name, traits(env)) for name, env in envs.items())
    for name, theirs in others:
        for what in ours:
            require(
                ours[what] == theirs[what],
                f"one policy needs the same {what} in all tasks, but {first!r} has {ours[what]}, and "
                f"{name!r} has {theirs[what]}",
            )


def _widest(spaces: list[Any]) -> gym.Space:
    """Each task may have bounds of its own, as for its goals."""
    first = spaces[0]
    if isinstance(first, gym.spaces.Dict):
        return gym.spaces.Dict([(key, _widest([space[key] for space in spaces])) for key in first])
    if not isinstance(first, gym.spaces.Box):
        return first
    low, high = np.min([x.low for x in spaces], 0), np.max([x.high for x in spaces], 0)
    return gym.spaces.Box(low, high, dtype=low.dtype.type)


def task_argument(source: Any, options: Mapping[str, Any]) -> Parameter | None:
    """The argument `task` of what `make_env` would call, if it has one that `options` leave open."""
    if TASK_NAME in options:
        return None
    if isinstance(source, str) and TASK_IN_ID in source:
        return Parameter(TASK_NAME, Parameter.KEYWORD_ONLY)
    try:
        return signature(import_named(source) if isinstance(source, str) else source).parameters.get(
            TASK_NAME
        )
    except Exception:  # it is an id, or else making it will say what is wrong
        return None


def needs_task(source: Any, options: Mapping[str, Any]) -> bool:
    argument = task_argument(source, options)
    return argument is not None and argument.default is Parameter.empty


def for_tasks(
    make_env: Callable[..., gym.Env],
    source: Any,
    options: Mapping[str, Any],
    tasks: Mapping[str, int],
    only: str | int | None = None,
) -> Callable[..., gym.Env]:
    """`make_env`, which makes `source` with `options`, for a policy that knows `tasks`.

    Its environments play them all, or `only` one, which by default is any that `options` name.
    """
    if only is None and len(tasks) > 1:
        only = options.get(TASK_NAME)
    played = None if only is None else task_named(only, tasks)
    if isinstance(make_env, Robot):
        return make_env.wrapped(partial(_of_one, tasks, played)) if len(tasks) > 1 else make_env
    if len(tasks) < 2:
        return partial(make_env, task=min(tasks)) if tasks and needs_task(source, options) else make_env
    if task_argument(source, options):
        return partial(_of_each, make_env, tasks, [played] if played else list(tasks))
    return lambda **more: _of_one(tasks, played, make_env(**more))


def _of_one(tasks: Mapping[str, int], played: str | None, env: gym.Env) -> gym.Env:
    return TaskEnv({played: env} if played else env, tasks)


def _of_each(
    make_env: Callable[..., gym.Env], tasks: Mapping[str, int], played: list[str], /, **more: Any
) -> gym.Env:
    """Its step limit is the longest of theirs."""
    with ExitStack() as made:
        envs = {}
        for name in played:
            try:
                envs[name] = made.enter_context(closing(limited(make_env(task=name, **more))))
            except InputError as error:
                raise InputError(f"for the task {name!r}, {error}") from error.__cause__
        env, limits = TaskEnv(envs, tasks), [step_limit(one) or 0 for one in envs.values()]
        made.pop_all()
    return gym.wrappers.TimeLimit(env, max(limits)) if all(limits) else env

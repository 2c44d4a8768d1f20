"""Recording episodes that a person, a saved policy, or the two together play."""

import os
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from tianshou_ext.core.summary import describe_rate
from tianshou_ext.data.episodes.matching import ENVIRONMENT, declared_names, schema_of_env
from tianshou_ext.data.episodes.schema import RATE_TOLERANCE, Schema
from tianshou_ext.data.episodes.tasks import listed_tasks, task_named
from tianshou_ext.data.formats.minari_writer import MinariWriter, Take, claimed
from tianshou_ext.envs.checked import CheckedEnv
from tianshou_ext.envs.clock import Clock
from tianshou_ext.envs.info import (
    DISCARD,
    HUMAN_ACTIONS,
    INTERVENING,
    RESTING_ACTION,
    ROLES,
    SUCCESS_KEYS,
    TASK_NAME,
    VERDICT,
    human_action,
)
from tianshou_ext.envs.make import limited, step_limit
from tianshou_ext.envs.monitor import rate
from tianshou_ext.envs.people.teleoperated import DEVICES, Teleoperated
from tianshou_ext.envs.tasks import TaskEnv, task_argument
from tianshou_ext.envs.watch import ROBOT, require_match
from tianshou_ext.errors import InputError, require
from tianshou_ext.interrupts import GRACE, raise_if_stopped, stoppable
from tianshou_ext.nn.devices import set_threads
from tianshou_ext.nn.observations import BARE, TASK
from tianshou_ext.nn.seeding import all_seeded
from tianshou_ext.runs.agent import Agent
from tianshou_ext.runs.evaluation import rehearse, watched
from tianshou_ext.runs.folder import environment_for
from tianshou_ext.runs.record import label
from tianshou_ext.runs.task import env_factory

EPISODES = 10
FIRST_SEED = 1_000_000  # far from the starts of `eval`, which a clone should not have seen
MOST_DISCARDS = 100  # in a row
SAVING = 120.0  # seconds that a signal waits for a finished episode to be written
INFO_KEYS = (*HUMAN_ACTIONS, INTERVENING, RESTING_ACTION, DISCARD, VERDICT)


@dataclass
class Recorded:
    """What one call of `record` added to the data set in `path`, which now has `total_episodes`.

    `successes` has an entry for each new episode: None if neither the person nor the task judged it.
    `takeovers` has the number of steps in which the person took over.
    """

    path: Path
    seeds: list[int]
    lengths: list[int]
    successes: list[bool | None]
    takeovers: list[int]
    discarded: int = 0
    total_episodes: int = 0

    def __str__(self) -> str:
        parts = [f"{len(self.lengths)} episodes of {sum(self.lengths):,} steps recorded"]
        if any(success is not None for success in self.successes):
            parts.append(f"success {describe_rate(rate('success', self.successes))}")
        if any(self.takeovers):
            parts.append(
                f"a person took over in {np.count_nonzero(self.takeovers)}, for {sum(self.takeovers):,} steps"
            )
        if self.discarded:
            parts.append(f"{self.discarded} discarded")
        return f"{self.path}: {', '.join(parts)}; the set has {self.total_episodes}"


def record(
    out: str | os.PathLike[str],
    *,
    env: str | Callable[..., gym.Env] | None = None,
    env_kwargs: dict[str, Any] | None = None,
    env_keys: dict[str, str] | None = None,
    person: Any = None,
    policy: str | os.PathLike[str] | Agent | None = None,
    task: str | int | None = None,
    episodes: int | None = None,
    seed: int | Sequence[int] | None = None,
    fps: float | None = None,
    position_targets: bool | None = None,
    deterministic: bool | None = None,
    robot: bool | None = None,
    progress: bool = False,
) -> Recorded:
    """Play `episodes` (default: 10) into the Minari data set `out`, which is made or appended to.

    Args:
        env, env_kwargs, env_keys: as for `train`. Default: those of the policy's run.
        person: who steers, as for `Teleoperated`: "keyboard", "gamepad", a teleoperator of LeRobot, or a
            function of the observation. Beside a policy, they take over, and those steps are marked.
        policy: a run folder, a checkpoint or an `Agent`.
        task: what the episodes show. The environment and a policy for several tasks are told it.
        seed: of the first episode's start, or one for each. Default: after those that the set has.
        fps: the steps in a second. Default: for a device the environment's rate, and else no waiting.
        position_targets: as for `Teleoperated`.
        deterministic: whether the policy acts without noise. Default: as its run's evaluation.
        robot: whether the environment is a real one, which is then watched. Default: as the policy's run.
        progress: print a line for each episode.
    """
    require(person is not None or policy is not None, "nobody would act: give --person, --policy or both")
    require(person is not None or position_targets is None, "--position-targets needs --person")
    require(policy is not None or deterministic is None, "--deterministic needs --policy")
    require(isinstance(env_kwargs or {}, dict), f"env_kwargs must be a JSON object, not {env_kwargs}")
    require(
        isinstance(env_keys or {}, dict) and set(env_keys or ()) <= ROLES.keys(),
        f"env_keys must name some of {', '.join(ROLES)}, not {env_keys}",
    )
    clock = None if fps is None else Clock(fps, follows=True)
    listed, episodes = _checked_seeds(seed, episodes)
    folder, name, saved_kwargs = Path(out).expanduser(), env, dict[str, Any]()
    agent = _agent(policy, deterministic, robot)
    if agent and not isinstance(policy, Agent):
        saved, saved_kwargs = environment_for(policy or "", label(env) if callable(env) else env)
        name = env or saved
    require(name, "there is no environment to record in: pass --env")
    deployed = agent.policy.deployment if agent else None
    robot = bool(deployed and deployed.robot) if robot is None else robot
    keys = env_keys or (deployed.env_keys if deployed else {})
    options, task = saved_kwargs | (env_kwargs or {}), _checked_task(task, agent)
    if task and task_argument(name, options):
        options[TASK_NAME] = task
    make_env = env_factory(name, options, keys, strict=bool(env_keys))

    with stoppable(), claimed(folder), ExitStack() as stack:
        is_watched = isinstance(person, str) and person in DEVICES and not robot
        made = _rendering(make_env) if is_watched and "render_mode" not in options else make_env()
        opened = [made]
        stack.callback(lambda: _close(opened[-1]))
        declared = schema_of_env(made).fps
        if robot and declared:
            Schema({}, declared, source=ROBOT).check_rate(fps, "--fps")
        writer = MinariWriter(folder, made, _spec(name, made), declared_names(made), declared or fps)
        if person is not None:
            opened.append(steered := Teleoperated(made, person, fps=fps, position_targets=position_targets))
            require(
                steered.person.can_take_over or not agent,
                "this teleoperator has no button for taking over, and there is no display for a window",
            )
        player = _Player(opened[-1], agent, clock if person is None else None, robot, task)
        player.needs_rest = robot and isinstance(person, str) and person in DEVICES
        first = max([FIRST_SEED - 1, *writer.seeds]) + 1 if seed is None else listed[0]
        result = Recorded(folder, [], [], [], [], total_episodes=writer.n_episodes)
        while (kept := len(result.seeds)) < episodes:
            start = listed[kept] if len(listed) > 1 else first + kept + result.discarded
            if take := player.play(start):
                with stoppable(SAVING):
                    writer.add(take)
                _count(take, result)
            else:
                result.discarded += 1
            if progress:
                print(_describe(take, writer.n_episodes - 1), file=sys.stderr, flush=True)
    player.warn_if_slow((declared or fps) if robot else fps)
    return result


def _checked_seeds(seed: Any, episodes: int | None) -> tuple[list[int], int]:
    seeds = [] if seed is None else list(np.ravel(seed))
    require(
        all(isinstance(one, Integral) and 0 <= int(one) < 2**31 for one in seeds) and (seeds or seed is None),
        f"a seed must be a whole number from 0 to 2**31, not {seed}",
    )
    require(
        episodes is None or (isinstance(episodes, Integral) and episodes > 0),
        f"episodes must be a positive whole number, not {episodes}",
    )
    if len(seeds) > 1:
        require(episodes in (None, len(seeds)), f"{len(seeds)} seeds were given, for {episodes} episodes")
        episodes = len(seeds)
    return list(map(int, seeds)), episodes or EPISODES


def _checked_task(task: str | int | None, agent: Agent | None) -> str | None:
    known = agent.policy.tasks if agent else {}
    if task is None:
        require(
            len(known) < 2, f"the policy must be told its task: pass --task, one of {listed_tasks(known)}"
        )
        return next(iter(known), None)
    require(isinstance(task, str | int) and task != "", f"a task must be a name or a number, not {task!r}")
    return task_named(task, known) if known else str(task)


def _agent(policy: Any, deterministic: bool | None, robot: bool | None) -> Agent | None:
    if policy is None:
        return None
    set_threads(1)
    if isinstance(policy, Agent):
        deterministic = policy.deterministic if deterministic is None else deterministic
        return Agent(policy.policy, deterministic, robot=robot)
    require(isinstance(policy, str | os.PathLike), "policy must be a run or an Agent; a function is a person")
    agent = Agent.load(policy, deterministic=deterministic, robot=robot)
    require(agent.policy.acts, f"{policy} holds a {type(agent.policy).__name__}, which has no actor")
    return agent


def _rendering(make_env: Callable[..., gym.Env]) -> gym.Env:
    """A person needs a picture. An environment that draws none may have cameras, or a window of its own."""
    try:
        return make_env(render_mode="rgb_array")
    except InputError:
        return make_env()


def _spec(name: Any, env: gym.Env) -> Any:
    """Only an id says all about an environment. A function may have wrapped it in any way."""
    spec = env.unwrapped.spec
    if not (isinstance(name, str) and spec and name.rpartition(":")[2] in (spec.id, spec.name)):
        return None
    kwargs = {key: value for key, value in spec.kwargs.items() if key != "render_mode"}
    return replace(spec, kwargs=kwargs, max_episode_steps=step_limit(env), additional_wrappers=())


def _close(env: gym.Env) -> None:
    with stoppable(GRACE):  # a signal waits until the motors have stopped
        env.close()


class _Player:
    """Plays one episode at a time. Without an `agent`, `env` must be `Teleoperated`."""

    needs_rest = False  # whether a device would otherwise send a robot to the middle of its range

    def __init__(
        self, env: gym.Env, agent: Agent | None, clock: Clock | None, robot: bool, task: str | None
    ) -> None:
        self._task, self._is_bare = task, not isinstance(env.observation_space, gym.spaces.Dict)
        env = limited(CheckedEnv(env, info_keys=INFO_KEYS))
        self._tells_task = bool(agent and len(agent.policy.tasks) > 1)
        self._env = env = (
            TaskEnv({task: env}, agent.policy.tasks) if agent and task and self._tells_task else env
        )
        self._agent, self._clock, self._discards = agent, clock, 0
        self._intervals: list[float] = []
        if agent:
            require_match(agent.policy.deployment.schema, env, ROBOT if robot else ENVIRONMENT)
            try:
                agent.policy.check_env(env)
            except InputError as error:
                raise InputError(f"the policy was made for other spaces: {error}") from None
            rehearse(agent.policy, env.observation_space)
            self._env = watched(agent.policy, self._env) if robot else self._env

    def play(self, seed: int) -> Take | None:
        """None if the episode is discarded."""
        with all_seeded(seed, torch.device("cpu")):
            take, info = self._steps(seed)
        verdict = info.get(VERDICT)
        if verdict == "discard" or info.get(DISCARD):
            self._discards += 1
            require(self._discards < MOST_DISCARDS, f"{MOST_DISCARDS} episodes in a row were discarded")
            return None
        self._discards = 0
        if flags := [flag for flag in take.successes if flag is not None]:
            take.marks["success"] = verdict == "success" if verdict else any(flags)
        if self._task:
            take.marks["task"] = self._task
        return take

    def _as_given(self, obs: Any) -> Any:
        """Without the part that tells the policy its task."""
        if not self._tells_task:
            return obs
        return obs[BARE] if self._is_bare else {key: part for key, part in obs.items() if key != TASK}

    def _steps(self, seed: int) -> tuple[Take, dict[str, Any]]:
        env, agent = self._env, self._agent
        obs, info = env.reset(seed=seed, **{"options": {TASK_NAME: self._task}} if self._task else {})
        require(
            not self.needs_rest or RESTING_ACTION in info,
            f"to steer a robot by a device, let its reset return info[{RESTING_ACTION!r}]",
        )
        take, truncated, times = Take(seed, [self._as_given(obs)]), False, []
        if agent:
            agent.reset()
        if self._clock:
            self._clock.restart()
        while not (take.terminated or truncated):
            action = agent.act(obs, info=info) if agent else None
            raise_if_stopped()
            times.append(time.perf_counter())
            obs, reward, take.terminated, truncated, info = env.step(action)
            if (human := human_action(info, env.action_space)) is not None:
                action = human
            take.obs.append(self._as_given(obs))
            take.act.append(info[HUMAN_ACTIONS[1]] if action is None else action)
            take.rew.append(float(reward))
            take.takeovers.append(bool(agent) and human is not None)
            take.successes.append(next((bool(info[key]) for key in SUCCESS_KEYS if key in info), None))
            if self._clock:
                self._clock.wait()
        self._intervals += np.diff(times).tolist()
        return take, info

    def warn_if_slow(self, fps: float | None) -> None:
        if fps and self._intervals and (kept := 1 / np.mean(self._intervals)) * RATE_TOLERANCE < fps:
            warnings.warn(f"the recording kept {kept:.3g} steps a second, not {fps:.3g}", stacklevel=3)


def _count(take: Take, result: Recorded) -> None:
    result.seeds.append(take.seed)
    result.lengths.append(len(take.rew))
    result.successes.append(take.marks.get("success"))
    result.takeovers.append(sum(take.takeovers))
    result.total_episodes += 1


def _describe(take: Take | None, number: int) -> str:
    if take is None:
        return "discarded"
    ending = {True: ", success", False: ", failure", None: ""}[take.marks.get("success")]
    helped = f", {sum(take.takeovers)} taken over" if any(take.takeovers) else ""
    return f"episode {number}, seed {take.seed}: {len(take.rew)} steps{helped}{ending}"

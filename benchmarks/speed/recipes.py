"""Every recipe through `train`, a stock Tianshou script and `Agent`, at a small and a large size.

Each is timed beside itself with `backend="torch"`. The environment costs almost nothing, so all that is
timed is ours or Tianshou's. The speed table gets the worst of each way, and RECIPES all of them.
"""

import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import pandas as pd
from tianshou import trainer
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv

import tianshou_ext as ext
from benchmarks.reports.results import RECIPES, WAYS
from benchmarks.speed.timing import Row, in_turns
from tianshou_ext.config.merging import merge
from tianshou_ext.envs.monitor import Monitor
from tianshou_ext.host import OfflineBase, OffPolicyBase

HORIZON = 20
BACKENDS = ("auto", "auto", "torch", "auto")  # of a run's stretches. The first records, and is not timed


class Size(NamedTuple):
    n_obs: int
    n_actions: int
    width: int
    batch_size: int
    shortened: int  # how many times shorter a stretch is


SIZES = {"small": Size(7, 3, 40, 48, 1), "large": Size(53, 11, 288, 136, 4)}
WARM = {"warmup_steps": 160, "warmup_updates": 0}
OVER_SKILLS = WARM | {"skills": "skills", "n_envs": 4}
FROM_PIXELS = {"env": "TianshouExt/Hunter-v0", "n_envs": 8, "rollout_steps": 8}
OBJECTS = FROM_PIXELS | {"oracle": True, "env_kwargs": {"labels": True}}
# For each: the steps of a stretch at the small size, and options.
JOBS: dict[str, tuple[int, dict[str, Any]]] = {
    "bc": (200, {}),
    "refine": (960, {"bc": "bc", "warmup_steps": 160, "n_envs": 2, "policy.critic_warmup": 0}),
    "skills": (120, {}),
    "skill-sac": (960, OVER_SKILLS),
    "tdmpc": (160, {"warmup_steps": 32, "warmup_updates": 0}),
    "skill-tdmpc": (960, OVER_SKILLS | {"policy.distill_updates": 0}),
    "icvf": (120, {}),
    **dict.fromkeys(("sac", "ddpg", "hiu-sac", "hiu-ddpg"), (256, {"warmup_steps": 32})),
    "mdgps": (640, {"policy.n_conditions": 2, "policy.fit_updates": 50, "policy.episode_length": HORIZON}),
    **dict.fromkeys(("ppo", "rrl"), (256, FROM_PIXELS)),
    **dict.fromkeys(("ocarl", "smorl"), (256, OBJECTS)),
}


class Drift(gym.Env):
    """Actions push the first numbers of the observation. It pays for being near 0."""

    def __init__(self, size: Size) -> None:
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size.n_obs,))
        self.action_space = gym.spaces.Box(-1, 1, (size.n_actions,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = self.np_random.standard_normal(self.observation_space.shape, np.float32)
        return self.obs, {}

    def step(self, action):
        self.obs = 0.95 * self.obs
        self.obs[: len(action)] += 0.1 * action
        return self.obs, float(abs(self.obs[0]) < 0.5), False, False, {}


def drift(size: Size, has_subtasks: bool = False) -> gym.Env:
    env = gym.wrappers.TimeLimit(Drift(size), HORIZON)
    return ext.SubtaskRewards(env, lambda obs, *_: obs[:2]) if has_subtasks else env


def cost(x, u, t):
    return x.square().sum() + u.square().sum()


def demonstrations(env: gym.Env) -> ext.Episodes:
    def one(seed: int) -> ext.Episode:
        obs, acts, rews = [env.reset(seed=seed)[0]], [], []
        for noise in np.random.randn(HORIZON, *env.action_space.shape):
            acts.append(np.float32(np.tanh(0.3 * noise - obs[-1][: len(noise)])))
            obs_next, rew, *_ = env.step(acts[-1])
            obs.append(obs_next)
            rews.append(rew)
        return ext.Episode(*map(np.array, (obs, acts, rews)))

    return ext.Episodes(map(one, range(40)))


class Stretches:
    """The CPU seconds of a step under each back end. Of two stretches, the quicker counts."""

    def __init__(self) -> None:
        self.seconds, self._ends = dict.fromkeys(BACKENDS, np.inf), list[tuple[int, float]]()

    def end(self, policy: Any, step: int) -> None:
        if self._ends:
            (first, began), backend = self._ends[-1], policy.backend
            self.seconds[backend] = min(self.seconds[backend], (time.process_time() - began) / (step - first))
        policy.backend = BACKENDS[(len(self._ends) + 1) % len(BACKENDS)]
        self._ends.append((step, time.process_time()))


def through_train(recipe: str, out: Path, options: dict[str, Any]) -> tuple[dict[str, float], Any]:
    """With its logs, and with an evaluation in each stretch."""
    stretches, policies = Stretches(), []

    def callback(result: Any) -> None:
        policies.append(result.agent.policy)
        stretches.end(policies[-1], result.get("env_steps") or result["updates"])

    ext.train(recipe, out=out, callback=callback, **options)
    return stretches.seconds, policies[-1]


def through_script(policy: Any, config: Any, make_env: Callable[[], gym.Env], data: Any) -> dict[str, float]:
    """Tianshou's own environments, collector, buffer and `run_training`."""
    stretches, steps, per_action = Stretches(), config.eval_every, policy.steps_per_action
    shared = {"max_epochs": 1, "batch_size": config.batch_size, "verbose": False, "show_progress": False}
    if isinstance(policy, OfflineBase):
        params = trainer.OfflineTrainerParams(
            buffer=policy.process_buffer(data), epoch_num_steps=steps, **shared
        )
    else:
        envs, is_off_policy = (
            Monitor(DummyVectorEnv([make_env] * config.n_envs)),
            isinstance(policy, OffPolicyBase),
        )
        rollout = getattr(config, "rollout_steps", HORIZON * getattr(policy, "n_conditions", 1))
        rows = config.n_envs * (2 if is_off_policy else rollout)
        buffer = VectorReplayBuffer(20_000 if is_off_policy else rows, config.n_envs)
        collector = Collector(policy, policy.wrap(envs), buffer)
        shared |= {"training_collector": collector, "collection_step_num_env_steps": rows}
        shared |= {"epoch_num_steps": steps // per_action}
        if is_off_policy:
            collector.collect(n_step=2 * HORIZON * config.n_envs, reset_before_collect=True)
            rate = max(config.updates_per_transition, 1 / rows)
            params = trainer.OffPolicyTrainerParams(update_step_num_gradient_steps_per_sample=rate, **shared)
        else:
            params = trainer.OnPolicyTrainerParams(
                update_step_num_repetitions=getattr(config, "repeat", 1), **shared
            )
    for count in range(len(BACKENDS)):
        policy.run_training(params)
        stretches.end(policy, count * steps if isinstance(policy, OfflineBase) else envs.env_steps)
    return stretches.seconds


def through_agent(policy: Any, env: gym.Env) -> dict[str, float]:
    agent, obs = ext.Agent(policy), env.reset(seed=0)[0]

    def episode(backend: str) -> None:
        policy.backend = backend
        agent.reset()
        for _ in range(HORIZON):
            agent.act(obs)

    seconds = in_turns({name: partial(episode, name) for name in ("auto", "torch")}, turns=3, calls=1)
    return {name: total / HORIZON for name, total in seconds.items()}


def time_recipe(recipe: str, size: Size, folder: Path) -> Iterator[tuple[str, dict[str, float]]]:
    (steps, own), make_env = JOBS[recipe], partial(drift, size, recipe.startswith("hiu"))
    steps, data = steps // size.shortened, demonstrations(drift(size))
    options = {"steps": len(BACKENDS) * steps, "eval_every": steps, "checkpoint_every": len(BACKENDS) * steps}
    options |= {"batch_size": size.batch_size, "policy.width": size.width, "progress": False}
    options |= {name: str(folder / x) if name in ("bc", "skills") else x for name, x in own.items()}
    if "env" in own:
        make_env = partial(gym.make, own["env"], **own.get("env_kwargs", {}))
        options["policy.width"] = size.width if recipe == "ppo" else min(size.width, 96)
    given: dict[str, Any] = {"env": make_env} | ({"cost": cost} if recipe == "mdgps" else {})
    if recipe in ("bc", "skills", "icvf", "refine"):
        given["data"] = data
    if recipe not in ("bc", "skills", "icvf"):
        options |= {"eval_episodes": 1 + (recipe == "refine"), "final_episodes": 1}
    elif recipe != "icvf":
        options["final_episodes"] = 0
    seconds, policy = through_train(recipe, folder / recipe, given | options)
    yield "train", seconds
    if recipe == "mdgps":
        make_env = lambda: ext.Conditions(drift(size), range(policy.n_conditions))  # noqa: E731
    policy.lr_scheduler, config = None, merge(recipe, options, dict.fromkeys(given, "given"))
    yield "script", through_script(policy, config, make_env, data)
    if policy.acts:
        yield "agent", through_agent(policy, make_env())


def measure() -> Iterator[Row]:
    rows = []
    for name, size in SIZES.items():
        with tempfile.TemporaryDirectory() as folder:
            for recipe in JOBS:
                for way, seconds in time_recipe(recipe, size, Path(folder)):
                    ratio = None if "env" in JOBS[recipe][1] else seconds["torch"] / seconds["auto"]
                    rows.append((recipe, name, way, seconds["auto"], ratio))
    table = pd.DataFrame(rows, columns=["recipe", "size", "way", "seconds", "ratio"])
    table.to_csv(RECIPES, index=False, float_format="%.3g")
    for way, words in WAYS.items():
        worst = table.loc[table[table.way == way].ratio.idxmin()]
        job = f"The recipe that gains least through {words}: a step of `{worst.recipe}`, {worst['size']}"
        yield Row(job, worst.seconds, f"{worst.ratio:.2f} x as fast as torch")

"""The updates of `refine`, `bc` and `skill-sac` in the kernel and in torch, at the sizes of real tasks."""

import copy
from collections.abc import Iterator

import numpy as np
from gymnasium.spaces import Box

import tianshou_ext as ext
from benchmarks.sac_speed import UPDATES, updates
from benchmarks.timing import Row, race

N_OBS, N_ACTIONS, LENGTH = 39, 28, 200
SPACES = {"observation_space": Box(-np.inf, np.inf, (N_OBS,)), "action_space": Box(-1, 1, (N_ACTIONS,))}


def episodes(count: int, n_actions: int = N_ACTIONS, n_obs: int = N_OBS) -> ext.Episodes:
    def one() -> ext.Episode:
        obs = np.float32(np.random.randn(LENGTH + 1, n_obs).cumsum(0))
        act = np.float32(np.random.uniform(-1, 1, (LENGTH, n_actions)))
        return ext.Episode(obs, act, np.random.rand(LENGTH))

    return ext.Episodes([one() for _ in range(count)])


def trained_clone(data: ext.Episodes) -> ext.BCPolicy:
    sizes = data[0].obs.shape[1:], data[0].act.shape[1:]
    clone = ext.BCPolicy(observation_space=Box(-np.inf, np.inf, sizes[0]), action_space=Box(-1, 1, sizes[1]))
    updates(clone, clone.process_buffer(data), 256)()
    return clone


def beside_torch(job: str, policy, buffer, batch: int) -> Row:
    plain = copy.deepcopy(policy)
    plain.backend = "torch"
    in_torch = updates(plain, buffer, batch)
    ours = {job: updates(policy, buffer, batch), "torch": in_torch}
    return race(ours, {"our torch update": in_torch}, calls=1, per=UPDATES)[0]


def measure() -> Iterator[Row]:
    for task, sizes in {"Push-T": (2, 5), "the door": (N_ACTIONS, N_OBS)}.items():
        data = episodes(25, *sizes)
        refiner = ext.RefinePolicy(clone=trained_clone(data), demonstrations=data, critic_warmup=0)
        yield beside_torch(f"`refine` update, {task}", refiner, episodes(10, *sizes).to_buffer(), 128)
    clone = trained_clone(data := episodes(25))
    yield beside_torch("`bc` update", clone, clone.process_buffer(data), 256)
    learner = ext.SkillPriorSACPolicy(skills=ext.SkillVAEPolicy(**SPACES, skill_size=10))
    yield beside_torch("`skill-sac` update", learner, episodes(10, 10).to_buffer(), 128)

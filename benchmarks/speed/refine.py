"""The updates of `refine`, `bc` and the skills at the sizes of real tasks, and taking in an episode."""

from collections.abc import Iterator

import numpy as np
from gymnasium.spaces import Box
from tianshou.data import ReplayBuffer

import tianshou_ext as ext
from benchmarks.speed.sac import beside_torch, updates
from benchmarks.speed.timing import Call, Row, in_turns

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
    spaces = {"observation_space": Box(-np.inf, np.inf, sizes[0]), "action_space": Box(-1, 1, sizes[1])}
    clone = ext.BCPolicy(**spaces, head="flow", chunk_size=4, temperature=0.5)
    updates(clone, clone.process_buffer(data), 256)()
    return clone


def taking_in() -> Row:
    """One more episode, into a replay that holds few rows and into one that holds many."""
    clone = trained_clone(data := episodes(5, 2, 5))
    steps = episodes(1, 2, 5).to_buffer()

    def with_replay(count: int) -> Call:
        policy, buffer = (
            ext.RefinePolicy(clone=clone, demonstrations=data),
            ReplayBuffer((count + 200) * LENGTH),
        )
        buffer.update(episodes(count, 2, 5).to_buffer())
        policy.experience_of(buffer)
        return lambda: (buffer.update(steps), policy.experience_of(buffer))

    seconds = in_turns({"few": with_replay(50), "many": with_replay(5_000)})
    ratio = f"{seconds['many'] / seconds['few']:.2f} x as long as with 10,000"
    return Row("`refine` takes in an episode, with 1,000,000 rows of replay", seconds["many"], ratio)


def measure() -> Iterator[Row]:
    for task, sizes in {"Push-T": (2, 5), "the door": (N_ACTIONS, N_OBS)}.items():
        data = episodes(25, *sizes)
        refiner = ext.RefinePolicy(clone=trained_clone(data), demonstrations=data, critic_warmup=0)
        yield beside_torch(f"`refine` update, {task}", refiner, episodes(10, *sizes).to_buffer(), 128)
    yield taking_in()
    clone = trained_clone(data := episodes(25))
    yield beside_torch("`bc` update", clone, clone.process_buffer(data), 256)
    skills = ext.SkillVAEPolicy(**SPACES, skill_size=10)
    yield beside_torch("`skills` update", skills, skills.process_buffer(data), 128)
    learner = ext.SkillPriorSACPolicy(skills=skills)
    yield beside_torch("`skill-sac` update", learner, episodes(10, 10).to_buffer(), 128)

"""TD-MPC's update and planner beside a plain, step-by-step version, on one thread."""

import copy

import gymnasium as gym
import numpy as np
from tianshou.data import Batch

from benchmarks.baselines.plain_tdmpc import PlainTDMPC
from benchmarks.speed.timing import Row, race
from tianshou_ext import TDMPCPolicy, UniformVectorReplayBuffer

N_ENVS, N_OBS, N_ACTIONS, BATCH = 8, 4, 10, 128
SIZES = {"latent_size": 32, "width": 128, "encoder_width": 128, "unroll_steps": 3, "plan_horizon": 3}
# The original's update, which is the one that the plain version makes.
ORIGINAL = {
    "latent_model": "plain",
    "activation": "relu",
    "td_lambda": 0,
    "actor_steps": None,
    "pre_tanh_penalty": 0,
}
SEARCH = {"iterations": 3, "samples": 128, "actor_samples": 6, "elites": 16, "schedule": 0}


def build(mixed_precision: bool = False) -> tuple[TDMPCPolicy, PlainTDMPC, UniformVectorReplayBuffer]:
    rng = np.random.default_rng(0)
    buffer = UniformVectorReplayBuffer(8_000, N_ENVS, random_seed=0)
    obs = rng.normal(size=(1001, N_ENVS, N_OBS))
    never = np.zeros(N_ENVS, bool)
    for t in range(1000):
        act, rew = rng.uniform(-1, 1, (N_ENVS, N_ACTIONS)).astype(np.float32), rng.random(N_ENVS)
        cut = never | (t % 100 == 99)
        buffer.add(Batch(obs=obs[t], act=act, rew=rew, obs_next=obs[t + 1], terminated=never, truncated=cut))
    policy = TDMPCPolicy(
        observation_space=gym.spaces.Box(-np.inf, np.inf, (N_OBS,)),
        action_space=gym.spaces.Box(-1, 1, (N_ACTIONS,)),
        normalize_obs=False,
        mixed_precision=mixed_precision,
        **SIZES,
        **ORIGINAL,
        **SEARCH,
    )
    policy.is_within_training_step = True
    return policy, PlainTDMPC(policy), buffer


def measure() -> list[Row]:
    policy, plain, buffer = build()
    mixed, obs = build(mixed_precision=True)[0], buffer.obs[:N_ENVS]
    update = {
        "TD-MPC update": lambda: policy.update(sample_size=BATCH, buffer=buffer),
        "the same with `mixed_precision`": lambda: mixed.update(sample_size=BATCH, buffer=buffer),
    }
    policy.update(sample_size=BATCH, buffer=buffer)
    twin = copy.deepcopy(policy)
    twin.backend, in_torch = "torch", lambda: twin(Batch(obs=obs))
    plan = {f"TD-MPC plans for {N_ENVS} environments": lambda: policy(Batch(obs=obs))}
    plan["the same with `mixed_precision`"] = lambda: mixed(Batch(obs=obs))
    planners = {"torch": in_torch, "a plain version": lambda: [plain.plan(one) for one in obs]}
    learners = {
        "torch": lambda: twin.update(sample_size=BATCH, buffer=buffer),
        "a plain version": lambda: plain.update(buffer, BATCH),
    }
    return [*race(update, learners), *race(plan, planners)]

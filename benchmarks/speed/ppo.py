"""OCARL's networks beside IMPALA's, and our PPO beside Tianshou's and Stable-Baselines3's, on one thread."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO as SB3PPO
from stable_baselines3.common.env_util import make_vec_env
from tianshou.algorithm import PPO
from tianshou.algorithm.modelfree.reinforce import DiscreteActorPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector
from tianshou.env import DummyVectorEnv
from tianshou.utils import LazyLogger
from tianshou.utils.net.discrete import DiscreteActor, DiscreteCritic
from torch import nn

import encoders
import tianshou_ext as ext
from benchmarks.speed.timing import Row, peak_gigabytes, race
from tianshou_ext.config.merging import policy_options
from tianshou_ext.host import epochs

HUNTER = partial(gym.make, "TianshouExt/Hunter-v0")
N_ENVS, ROWS, BATCH, REPEAT = 8, 256, 256, 4  # the paper's work for each step, in shorter rollouts


def paper_policy(recipe: str) -> ext.ObjectCentricPPOPolicy:
    env, options = HUNTER(labels=recipe == "ocarl"), policy_options(recipe, "paper")
    kind = (
        partial(ext.OCARLPolicy, detector=encoders.Oracle(4))
        if recipe == "ocarl"
        else ext.ObjectCentricPPOPolicy
    )
    return kind(observation_space=env.observation_space, action_space=env.action_space, **options)


def forward_and_backward(recipe: str) -> Callable[[], None]:
    torch.set_num_threads(1)
    policy, env = paper_policy(recipe), HUNTER(spawn="Z4C4", labels=recipe == "ocarl")
    obs = np.array([env.reset(seed=seed)[0] for seed in range(BATCH)])
    inputs, encoder = policy.perception.inputs(obs, policy.perception.detect(obs)), policy.encoder

    def call() -> None:
        features, loss = encoder.with_loss(*inputs) if recipe == "ocarl" else (encoder(*inputs), 0)
        (policy.head(features).sum() + loss).backward()

    return call


def memory_of_ocarl() -> tuple[float, float]:
    """The peak GB of a new process on Linux, before a pass and after it."""
    call, before = forward_and_backward("ocarl"), peak_gigabytes()
    call()
    return before, peak_gigabytes()


def shared_network() -> nn.Module:
    """What `ObjectCentricPPOPolicy` has below its last layer."""
    hidden = [layer for n_in in (2048, 256, 256) for layer in (nn.Linear(n_in, 256), nn.ReLU())]
    return nn.Sequential(encoders.ImpalaEncoder((3, 64, 64)), *hidden)


def cycle(learner) -> Callable[[], object]:
    """A rollout and its updates. Our buffer spares both learners the stock trainer's scan."""
    buffer = ext.UniformVectorReplayBuffer(ROWS, N_ENVS)
    collector = Collector(learner, DummyVectorEnv([HUNTER] * N_ENVS), buffer)
    collector.reset()
    return partial(
        next, epochs(learner, collector, steps=ROWS, batch_size=BATCH, repeat=REPEAT, logger=LazyLogger())
    )


def stock_ppo() -> PPO:
    env = HUNTER()
    net = ext.EncoderNet(env.observation_space, shared_network())
    actor = DiscreteActor(preprocess_net=net, action_shape=9, softmax_output=False)
    policy = DiscreteActorPolicy(actor=actor, action_space=env.action_space)
    critic, adam = DiscreteCritic(preprocess_net=net), AdamOptimizerFactory(lr=5e-4)
    return PPO(policy=policy, critic=critic, optim=adam, max_grad_norm=0.5)


def sb3_cycle() -> Callable[[], object]:
    network = {
        "features_extractor_class": ext.EncoderExtractor,
        "features_extractor_kwargs": {"new_encoder": shared_network},
        "net_arch": [],
    }
    envs = make_vec_env(lambda: HUNTER(), N_ENVS)
    model = SB3PPO(
        "CnnPolicy", envs, 5e-4, ROWS // N_ENVS, BATCH, REPEAT, ent_coef=0.01, policy_kwargs=network
    )
    return partial(model.learn, ROWS, reset_num_timesteps=False)


def measure() -> list[Row]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        before, peak = fresh.submit(memory_of_ocarl).result()
    job = f"OCARL's two passes at batch {BATCH}, which take the process from {before:.2f} to {peak:.2f} GB"
    passes = race({job: forward_and_backward("ocarl")}, {"IMPALA's": forward_and_backward("ppo")}, 3, 1)
    peers = {"Tianshou": cycle(stock_ppo()), "SB3": sb3_cycle()}
    return passes + race(
        {f"PPO with IMPALA, {ROWS} steps and their updates": cycle(paper_policy("ppo"))}, peers, 3, 1
    )

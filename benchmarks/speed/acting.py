"""`Agent.act` on one vector observation, beside Stable-Baselines3's `predict` with hidden layers as wide.

With cameras, it stands beside the forward pass of its own networks.
"""

from collections.abc import Iterator

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import SAC

import tianshou_ext as ext
from benchmarks.speed.refine import N_OBS, SPACES, episodes, trained_clone
from benchmarks.speed.sac import Noise, updates
from benchmarks.speed.timing import Row, faster, in_turns


def beside_predict(name: str, policy, width: int) -> Row:
    env, obs = Noise(), np.random.randn(N_OBS).astype(np.float32)
    vars(env).update(SPACES)
    theirs = SAC("MlpPolicy", env, buffer_size=1, policy_kwargs={"net_arch": [width] * 2})
    agent = ext.Agent(policy)
    rivals = {"ours": lambda: agent.act(obs), "SB3": lambda: theirs.predict(obs, deterministic=True)}
    seconds = in_turns(rivals, calls=200)
    return Row(f"`Agent.act` of {name}", seconds["ours"], faster({"SB3": seconds["SB3"] / seconds["ours"]}))


def beside_networks() -> Row:
    """With chunks of one action, so that every call runs the networks."""
    camera = gym.spaces.Box(0, 255, (96, 96, 3), np.uint8)
    space = gym.spaces.Dict(front=camera, wrist=camera, state=SPACES["observation_space"])
    policy = ext.BCPolicy(observation_space=space, action_space=SPACES["action_space"], chunk_size=1).eval()
    agent, obs, images = ext.Agent(policy), space.sample(), 255 * torch.rand(2, 1, 3, 96, 96)
    numbers = torch.zeros(1, N_OBS)

    @torch.no_grad()
    def bare() -> None:
        keypoints = [encoder(x) for encoder, x in zip(policy.features.encoder, images, strict=True)]
        policy.heads.sample(
            torch.cat([*keypoints, numbers], 1), torch.randn(1, *policy.heads.shape), policy.sampling
        )

    seconds = in_turns({"ours": lambda: agent.act(obs), "bare": bare}, calls=20)
    ratio = f"{seconds['ours'] / seconds['bare']:.2f} x as long as its networks alone"
    return Row("`Agent.act` of `bc` with two cameras of 96 x 96", seconds["ours"], ratio)


def measure() -> Iterator[Row]:
    for width in (64, 256):
        yield beside_predict(f"SAC, 2 x {width}", ext.SACPolicy(**SPACES, width=width), width)
    refiner = ext.RefinePolicy(clone=trained_clone(data := episodes(2)), demonstrations=data, critic_warmup=0)
    yield beside_predict("`bc`", refiner.clone, 256)
    updates(refiner, data.to_buffer(), 128)()  # from then on, its critics choose among samples
    yield beside_predict("`refine`", refiner, 256)
    yield beside_networks()

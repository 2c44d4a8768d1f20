"""`Agent.act` on one vector observation, beside Stable-Baselines3's `predict` with hidden layers as wide."""

from collections.abc import Iterator

import numpy as np
from stable_baselines3 import SAC

import tianshou_ext as ext
from benchmarks.refine_speed import N_OBS, SPACES, episodes, trained_clone
from benchmarks.sac_speed import Noise
from benchmarks.timing import Row, faster, in_turns


def beside_predict(name: str, policy, width: int) -> Row:
    env, obs = Noise(), np.random.randn(N_OBS).astype(np.float32)
    vars(env).update(SPACES)
    theirs = SAC("MlpPolicy", env, buffer_size=1, policy_kwargs={"net_arch": [width] * 2})
    agent = ext.Agent(policy)
    rivals = {"ours": lambda: agent.act(obs), "SB3": lambda: theirs.predict(obs, deterministic=True)}
    seconds = in_turns(rivals, calls=200)
    return Row(f"`Agent.act` of {name}", seconds["ours"], faster({"SB3": seconds["SB3"] / seconds["ours"]}))


def measure() -> Iterator[Row]:
    for width in (64, 256):
        yield beside_predict(f"SAC, 2 x {width}", ext.SACPolicy(**SPACES, width=width), width)
    yield beside_predict("`refine`", ext.RefinePolicy(clone=trained_clone(episodes(2))), 256)

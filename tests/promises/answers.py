"""What a saved run answers. Each archive holds the answers of the commit that wrote it."""

import zlib

import numpy as np
import torch
from tianshou.data import PrioritizedVectorReplayBuffer, VectorReplayBuffer

import tianshou_ext as ext
from tianshou_ext.runs.resume.replay import ReplayFiles
from tianshou_ext.storage.checkpoint import read_with_training
from tianshou_ext.storage.plain import from_plain


def actions(path, observations, deterministic):
    """Those of one episode, so that a chunk, a skill or a plan carries over."""
    agent = ext.Agent.load(path, deterministic=deterministic)
    np.random.seed(0)
    torch.manual_seed(0)
    return [agent.act(obs).tolist() for obs in observations]


def values(path, observations):
    """For a policy that does not act: the value of each observation, with the last one as the goal."""
    policy = ext.load(path)
    return [float(policy.value(obs, observations[-1])) for obs in observations]


def replay(folder):
    """The number of transitions that the run's files put into an empty buffer, and their checksums."""
    state = from_plain(read_with_training(folder / "policy.pt")["training"])["replay"]
    sizes = {"total_size": len(state["rings"]) * state["capacity"], "buffer_num": len(state["rings"])}
    if "priorities" in state:
        buffer = PrioritizedVectorReplayBuffer(**sizes, alpha=0.6, beta=0.4)
    else:
        buffer = VectorReplayBuffer(**sizes)
    ReplayFiles(folder / "replay", buffer).load(state)
    held = VectorReplayBuffer.sample_indices(buffer, 0)
    columns = {
        name: getattr(buffer, name)[held]
        for name in ("obs", "act", "rew", "terminated", "truncated", "obs_next")
    }
    if "priorities" in state:
        columns["priority"] = buffer.weight[held]
    return {"length": len(buffer)} | {name: zlib.crc32(x.tobytes()) for name, x in columns.items()}

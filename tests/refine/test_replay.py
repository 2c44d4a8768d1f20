"""The replay that holds features in place of frames."""

from functools import partial

import numpy as np
import pytest
import torch
from tianshou.env import DummyVectorEnv

from tests.refine.cases import new_refine
from tests.tasks import CameraLine, PixelLine
from tianshou_ext.algorithms.refine.replay import EncodingBuffer
from tianshou_ext.algorithms.refine.trajectories import encode
from tianshou_ext.host.buffer import UniformVectorReplayBuffer
from tianshou_ext.host.collector import LeanCollector


def collect(policy, kind, buffer):
    collector = LeanCollector(policy, DummyVectorEnv([kind] * 2), buffer)
    collector.reset(reset_buffer=False, gym_reset_kwargs={"seed": 0})
    torch.manual_seed(0)
    collector.collect(n_step=100)
    return policy.experience_of(buffer)


@pytest.mark.parametrize("kind", [PixelLine, CameraLine])
@pytest.mark.parametrize("size", [200, 60], ids=["with room", "overwritten"])
def test_it_gives_the_experience_of_the_frames_and_encodes_each_once(kind, size):
    policy, seen = new_refine(kind), []

    def counted(obs):
        seen.append(len(obs))
        return encode(policy.clone, obs)

    plain = collect(policy, kind, UniformVectorReplayBuffer(size, 2))
    ours = collect(policy, kind, EncodingBuffer(size, 2, counted))
    rows = ours.n_demo_rows + np.flatnonzero(ours.is_online)
    assert len(rows)
    np.testing.assert_array_equal(ours.is_online, plain.is_online)
    for got, expected in zip(ours.transitions(rows), plain.transitions(rows), strict=True):
        torch.testing.assert_close(got, expected, atol=1e-3, rtol=1e-3)
    assert ours.buffer.obs.shape[1] < 70
    assert 100 < sum(seen) < 130


def test_one_that_was_loaded_with_frames_goes_on_with_frames():
    policy = new_refine(PixelLine)
    buffer = EncodingBuffer(400, 2, partial(encode, policy.clone))
    vars(buffer).update(vars(collect(policy, PixelLine, UniformVectorReplayBuffer(400, 2)).buffer))
    assert collect(policy, PixelLine, buffer).is_online.sum() > 100
    assert buffer.obs.dtype == np.uint8

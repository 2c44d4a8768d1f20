"""The bridge to each Tianshou, and the buffer."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tianshou.data import Batch, Collector, VectorReplayBuffer
from torch import nn

from tests import host_training
from tests.tasks import Line
from tianshou_ext import UniformVectorReplayBuffer
from tianshou_ext.host import OfflineBase, OffPolicyBase, OnPolicyBase, TrainingStats, epochs
from tianshou_ext.host.spaces import action_space_of


def recorder(base):
    """A policy written for Tianshou 1.2 that notes which hooks the host calls."""

    class Recorder(base):
        def __init__(self):
            super().__init__(action_space=Line().action_space, action_scaling=True)
            self.net, self.calls, self.learn_options = nn.Linear(1, 1), [], None
            self.optim = torch.optim.SGD(self.parameters(), lr=1.0)
            self.lr_scheduler = torch.optim.lr_scheduler.ExponentialLR(self.optim, 0.5)

        def forward(self, batch, state=None, **kwargs):
            return Batch(act=np.zeros((len(batch.obs), 1)))

        def exploration_noise(self, act, batch):
            return act + 0.5

        def process_buffer(self, buffer):
            self.calls.append("process_buffer")
            return buffer

        def process_fn(self, batch, buffer, indices):
            self.calls.append("process_fn")
            return batch

        def learn(self, batch, **options):
            self.calls.append("learn")
            self.learn_options = options
            self.optim.step()
            return TrainingStats()

        def post_process_fn(self, batch, buffer, indices):
            self.calls.append("post_process_fn")

    return Recorder()


def noisy_collector(policy, **options):
    collector = Collector(
        policy, host_training.vector(Line), VectorReplayBuffer(400, 4), exploration_noise=True, **options
    )
    collector.reset()
    return collector


UPDATE = ["process_fn", "learn", "post_process_fn"]


def test_off_policy_hooks_are_called_in_order():
    policy = recorder(OffPolicyBase)
    collector = noisy_collector(policy)
    next(epochs(policy, collector, steps=4, batch_size=2, updates_per_step=0.5))
    assert policy.calls == UPDATE * 2
    assert policy.optim.param_groups[0]["lr"] == 0.25
    assert (collector.buffer[:].act == 0.5).all()


def test_on_policy_learn_gets_its_options():
    policy = recorder(OnPolicyBase)
    next(epochs(policy, noisy_collector(policy), steps=8, batch_size=2, repeat=3))
    assert policy.calls == UPDATE
    assert policy.learn_options == {"batch_size": 2, "repeat": 3}


def test_offline_buffer_is_processed_once():
    policy = recorder(OfflineBase)
    collector = noisy_collector(policy)
    collector.collect(n_step=8)
    next(epochs(policy, collector.buffer, steps=2, batch_size=2))
    assert policy.calls == ["process_buffer", *UPDATE * 2]


@pytest.mark.parametrize("asked", [False, True])
def test_the_buffer_is_scanned_only_on_request(asked, monkeypatch):
    scans = []
    monkeypatch.setattr(VectorReplayBuffer, "hasnull", lambda self: bool(scans.append(1)))
    policy = recorder(OffPolicyBase)
    collector = noisy_collector(policy, raise_on_nan_in_buffer=asked)
    next(epochs(policy, collector, steps=4, batch_size=2))
    assert bool(scans) == asked
    assert len(pickle.loads(pickle.dumps(collector.buffer))) == 4


def test_many_updates_draw_no_bar(capsys):
    policy = recorder(OffPolicyBase)
    next(epochs(policy, noisy_collector(policy), steps=4, batch_size=2, updates_per_step=10))
    assert capsys.readouterr() == ("", "")


def test_state_dict_is_plain_and_works_inside_a_parent():
    parent = nn.ModuleDict({"inner": recorder(OffPolicyBase)})
    state = parent.state_dict()
    for _ in range(2):
        parent.load_state_dict(state)
    assert list(state) == ["inner.net.weight", "inner.net.bias"]


def test_action_space_is_read_above_wrappers():
    env = gym.Wrapper(Line())
    env.action_space = gym.spaces.Box(-5, 5, (1,))
    envs = host_training.vector(lambda: env, count=1)
    assert action_space_of(envs).high == 5


def fill(buffer, steps):
    """`steps` holds, for each row to add, its environment and whether it ends an episode."""
    for number, (env, done) in enumerate(steps):
        row = Batch(obs=[number], act=[0], rew=[0.0], terminated=[done], truncated=[False], obs_next=[0])
        buffer.add(row, buffer_ids=[env])
    return buffer


@given(st.lists(st.tuples(st.integers(0, 2), st.booleans()), min_size=1, max_size=30))
def test_our_buffer_agrees_with_the_stock_one(steps):
    ours, theirs = fill(UniformVectorReplayBuffer(12, 3), steps), fill(VectorReplayBuffer(12, 3), steps)
    rows = theirs.sample_indices(0)
    assert set(ours.sample_indices(500)) == set(rows)
    np.testing.assert_array_equal(ours.next(rows), theirs.next(rows))


@given(st.lists(st.lists(st.tuples(st.integers(0, 2), st.booleans()), min_size=1, max_size=4), min_size=1))
def test_our_buffer_stores_and_counts_episodes_as_the_stock_one_does(calls):
    """One call may hold several rows of one environment, and the rings wrap round."""
    ours, theirs = UniformVectorReplayBuffer(12, 3), VectorReplayBuffer(12, 3)
    for number, call in enumerate(calls):
        ids, ends = map(np.array, zip(*call, strict=True))
        x = number + np.arange(len(ids)) / 4
        rows = Batch(obs={"x": x}, act=-x, rew=x, terminated=ends & (x < 3), truncated=ends, info={"y": x})
        np.testing.assert_equal(ours.add(rows, ids), theirs.add(rows, ids))
    np.testing.assert_equal((ours.last_index, ours._lengths), (theirs.last_index, theirs._lengths))
    assert ours[:] == theirs[:]


@pytest.mark.parametrize("n_rows", [6, 7, 30])
def test_our_buffer_draws_each_filled_row_alike(n_rows):
    """Whether or not its environments hold equally many."""
    buffer = fill(UniformVectorReplayBuffer(12, 3, random_seed=0), [(i % 3, False) for i in range(n_rows)])
    drawn = np.random.RandomState(0).randint(len(buffer), size=50)
    np.testing.assert_array_equal(buffer.sample_indices(50), np.sort(buffer.sample_indices(0))[drawn])


def test_our_buffer_draws_environments_independently():
    def distinct_times(kind):
        buffer = fill(kind(4000, 8), [(i % 8, False) for i in range(4000)])
        return len(set(buffer.sample_indices(256) % 500))

    assert distinct_times(VectorReplayBuffer) < 60 < 170 < distinct_times(UniformVectorReplayBuffer)

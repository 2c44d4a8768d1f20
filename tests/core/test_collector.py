"""Our lean ways of collecting against Tianshou's own."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tianshou.data import Batch, Collector
from tianshou.env import DummyVectorEnv
from tianshou.utils.torch_utils import policy_within_training_step

import tianshou_ext as ext
from tests.families import CASES
from tianshou_ext.envs.rewind import Rewindable
from tianshou_ext.host.batches import stacked
from tianshou_ext.host.collector import LeanCollector, LeanVectorEnv
from tianshou_ext.nn.observations import leaves
from tianshou_ext.runs.evaluation import Evaluator

NAMES = ("RefinePolicy", "SkillPriorSACPolicy", "DDPGPolicy", "HIUSACPolicy")
each_case = pytest.mark.parametrize(
    ("case", "kind"),
    [
        pytest.param(case, kind, id=case.name)
        for case in CASES
        if case.name in NAMES
        for kind in case.kinds[:2]
    ],
)


def assert_same_columns(ours, theirs):
    ours, theirs = leaves(ours), leaves(theirs)
    assert ours.keys() == theirs.keys()
    for path, column in ours.items():
        assert column.dtype == theirs[path].dtype, path
        np.testing.assert_array_equal(column, theirs[path], path)


@each_case
def test_the_lean_collector_stores_what_the_stock_one_does(case, kind):
    policy, found = case.new(kind), []
    for collector_class, envs_class in ((LeanCollector, LeanVectorEnv), (Collector, DummyVectorEnv)):
        torch.manual_seed(0)
        envs = policy.wrap(Rewindable(envs_class([lambda: policy.checked(kind())] * 3), seed=0))
        collector = collector_class(policy, envs, ext.UniformVectorReplayBuffer(150, 3))
        collector.reset()
        with policy_within_training_step(policy):
            stats = [collector.collect(n_step=steps) for steps in (3, 90, 30)]
        summary = [(one.n_collected_steps, list(one.returns), list(one.lens)) for one in stats]
        found.append((collector.buffer[:], (summary, collector.collect_step, collector.collect_episode)))
    assert_same_columns(found[0][0], found[1][0])
    assert found[0][1] == found[1][1] and found[0][1][2] > 3


@each_case
def test_evaluating_without_a_collector_plays_the_same_episodes(case, kind):
    evaluator = Evaluator(case.new(kind), kind, 4)
    assert evaluator.play(6, 0) == evaluator.play(6, 0, on_step=lambda *_: None)


ENTRIES = st.sampled_from([True, 1, 2.5, np.float32([1, 2]), {"inner": 3}])


@given(st.dictionaries(st.sampled_from("abc"), ENTRIES, min_size=1), st.sets(st.sampled_from("bc")))
def test_stacking_dicts_gives_what_a_batch_does(entries, missing):
    items = np.array([entries, {key: x for key, x in entries.items() if key not in missing} or entries])
    assert_same_columns(stacked(items), Batch(column=items).column)

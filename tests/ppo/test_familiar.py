"""OCARL in scenes whose kinds of object never met in training."""

import numpy as np
import pytest
import torch
from tianshou.data import Batch
from tianshou.utils.torch_utils import policy_within_training_step

import encoders
import tianshou_ext as ext
from tests.cases import train
from tianshou_ext.algorithms.ppo.familiar import FamiliarScenes
from tianshou_ext.envs.hunter import COW, EMPTY, WALL, ZOMBIE, Hunter
from tianshou_ext.envs.hunter_tiles import TILES


def new_env(spawn="Z4C0/Z0C4"):
    return Hunter(spawn, labels=True)


def observed(grids):
    return Batch(image=TILES[grids].swapaxes(2, 3).reshape(-1, 64, 64, 3), labels=grids)


def mixed_grids():
    return np.stack([new_env("Z4C4").reset(seed=seed)[0]["labels"] for seed in range(16)])


def trained(**options):
    env = new_env()
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    policy = ext.OCARLPolicy(**spaces, detector=encoders.Oracle(WALL), width=8, **options)
    train(policy, new_env, updates=8)
    return policy.eval()


def well_trained(**options):
    """As if it had seen many worlds of either kind."""
    policy, grids = trained(**options), mixed_grids()
    assert policy.familiar.together[-1, -1] > 0
    worlds = observed(np.concatenate([np.where(grids == kind, EMPTY, grids) for kind in (COW, ZOMBIE)]))
    objects = policy.perception.objects(policy.perception.detect(worlds))
    policy.familiar.count(policy.encoder.category_map(objects).repeat(200, 1, 1, 1))
    return policy


@pytest.mark.parametrize(
    ("apart", "together", "strangers"),
    [(5_000, 0, True), (5_000, 1, True), (5_000, 100, False), (500, 0, False)],
)
def test_strangers_are_common_kinds_that_hardly_ever_meet(apart, together, strangers):
    scenes = FamiliarScenes(3)  # the third kind is never seen
    frames = torch.eye(4)[torch.tensor([[0, 3]] * apart + [[1, 3]] * apart + [[0, 1]] * together)]
    scenes.count(frames[:, None])
    assert scenes.strangers.nonzero().tolist() == ([[0, 1], [1, 0]] if strangers else [])


def test_a_mixed_world_is_played_as_its_better_part_but_never_in_training():
    policy, grids = well_trained(), mixed_grids()
    parts = [policy.values(observed(np.where(grids == kind, EMPTY, grids))) for kind in (COW, ZOMBIE)]
    np.testing.assert_allclose(policy.values(observed(grids)), np.maximum(*parts), atol=1e-5)
    with policy_within_training_step(policy):
        assert not np.allclose(policy.values(observed(grids)), np.maximum(*parts), atol=1e-5)


def test_the_counts_are_saved(tmp_path):
    (policy := well_trained()).save(tmp_path / "policy.pt")
    loaded, obs = ext.load(tmp_path / "policy.pt").eval(), observed(mixed_grids())
    np.testing.assert_array_equal(loaded.values(obs), policy.values(obs))


def test_the_form_that_is_exported_chooses_the_same_parts(monkeypatch):
    policy, grids = well_trained(), mixed_grids()
    grids[0] = np.where(grids[0] == COW, EMPTY, grids[0])  # a familiar one
    expected = policy.values(observed(grids))
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    traced = [policy.values(observed(grid[None]))[0] for grid in grids]
    np.testing.assert_allclose(traced, expected, atol=1e-5)


def test_turned_off_it_reads_the_whole_scene_as_in_training():
    policy, obs = well_trained(familiar_scenes=False), observed(mixed_grids())
    outside = policy.values(obs)
    with policy_within_training_step(policy):
        np.testing.assert_array_equal(policy.values(obs), outside)

from itertools import product

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.ndimage import label

from tests.vectors import cases
from tianshou_ext import InputError
from tianshou_ext.envs import hunter
from tianshou_ext.envs.hunter_tiles import TILES

DIRECTIONS = dict(zip(["up", "down", "left", "right"], hunter.DIRECTIONS, strict=True))


@pytest.mark.reference
@cases("objects", "hunter_walls")
def test_walls(case):
    anchors = [tuple(case.inputs[f"anchor_{n}"]) for n in (1, 2)]
    case.check(grid=hunter.build_walls(anchors, [DIRECTIONS[case.inputs[f"direction_{n}"]] for n in (1, 2)]))


@pytest.mark.reference
@cases("objects", "hunter_step")
def test_step(case):
    grid = np.array(case.inputs["grid"])
    moves = {(row, column): DIRECTIONS[name] for row, column, name in case.inputs["zombie_moves"]}
    reward, bitten, cleared = hunter.play(grid, case.action, moves.get)
    case.check(grid=grid, reward=reward, terminated=bitten or cleared, cleared=cleared)


def test_every_draw_of_walls_leaves_one_floor_with_room_for_all():
    anchors = product(product((1, 2), repeat=2), product((4, 5, 6), repeat=2))
    for draw in product(anchors, product(hunter.DIRECTIONS, repeat=2)):
        floor = hunter.build_walls(*draw) == hunter.EMPTY
        assert label(floor)[1] == 1
        assert floor.sum() > hunter.MOST_CREATURES


@pytest.mark.parametrize("options", [{}, {"noise": 0.1, "labels": True, "render_mode": "rgb_array"}])
def test_passes_gymnasiums_checker(options):
    check_env(gym.make("TianshouExt/Hunter-v0", **options).unwrapped)


def test_the_image_shows_the_labels():
    obs, _ = hunter.Hunter("z2c3", labels=True).reset(seed=0)
    assert np.bincount(obs["labels"].ravel())[1:4].tolist() == [2, 1, 3]
    for row, column in product(range(8), repeat=2):
        cell = obs["image"][8 * row : 8 * row + 8, 8 * column : 8 * column + 8]
        np.testing.assert_array_equal(cell, TILES[obs["labels"][row, column]])


def test_random_play_returns_what_it_does_in_the_original():
    env, rng, total = gym.make("TianshouExt/Hunter-v0", spawn="Z1C0/Z0C1"), np.random.default_rng(0), 0
    for seed in range(500):
        env.reset(seed=seed)
        for _ in range(64):
            _, reward, terminated, truncated, _ = env.step(rng.integers(9))
            total += reward
            if terminated:
                break
        assert terminated or truncated
    assert total / 500 == pytest.approx(2.02, abs=0.4)


@pytest.mark.parametrize("spawn", ["Z4", "Z0C0", "Z40C40", "Z1C1/"])
def test_a_bad_spawn_is_refused(spawn):
    with pytest.raises(InputError, match=spawn):
        hunter.Hunter(spawn)

"""The bundled maze, its demonstrations, and the demo from end to end at a tiny size."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest

import tianshou_ext as ext
from tianshou_ext.cli import main
from tianshou_ext.commands import demo, demo_picture
from tianshou_ext.envs.maze import GOAL, START, Maze
from tianshou_ext.envs.maze_demos import save_demonstrations
from tianshou_ext.errors import import_extra


def test_it_is_the_large_point_maze_step_for_step():
    ours = gym.make("TianshouExt/Maze-v0")
    theirs = gym.make("gymnasium_robotics:PointMaze_Large-v3", continuing_task=False)
    ours.reset(seed=3)
    theirs.reset(seed=3, options={"reset_cell": START, "goal_cell": GOAL})
    for step, act in enumerate(np.random.uniform(-1, 1, (800, 2)), 1):
        (obs, *rest, _), (their_obs, *their_rest, _) = ours.step(act), theirs.step(act)
        assert (obs.tolist(), rest) == (their_obs["observation"].tolist(), their_rest)
        assert rest[-1] == (step == 800)


def test_no_demonstration_shows_the_task(tmp_path):
    trips, maze = save_demonstrations(tmp_path / "trips.npz", seed=0, steps=3000), Maze()
    episodes = ext.load_episodes(tmp_path / "trips.npz")
    spans = [maze.distances_to(maze.cell_at(trip.obs[-1]))[maze.cell_at(trip.obs[0])] for trip in episodes]
    assert len(episodes) == trips
    assert 5 < max(spans) <= 10 < maze.distances_to(GOAL)[START] == 15


def test_a_missing_extra_names_the_command_that_installs_it():
    with pytest.raises(ext.InputError, match=r"pip install 'tianshou-ext\[robotics\]'"):
        import_extra("not_installed", "robotics")


@pytest.mark.slow
def test_the_demo_runs_every_stage(tmp_path, monkeypatch, capsys):
    small = {"final_episodes": 1, "progress": False}
    monkeypatch.setattr(demo, "save_demonstrations", partial(save_demonstrations, steps=600))
    policy = {"pretrain_updates": 2, "distill_updates": 2}
    online = {"steps": 400, "eval_every": 400, "eval_episodes": 1, "policy": policy}
    for recipe in demo.OPTIONS:
        monkeypatch.setitem(
            demo.OPTIONS, recipe, small | (online if recipe == "skill-tdmpc" else {"steps": 10})
        )
    del demo.OPTIONS["icvf"]["final_episodes"]
    monkeypatch.setattr(demo_picture, "EPISODES", 1)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs/demo").mkdir(parents=True)
    assert main(["demo"]) == 0
    assert "400 environment steps" in capsys.readouterr().out
    assert (tmp_path / "runs/demo-2/demo.png").read_bytes().startswith(b"\x89PNG")
    assert ext.Agent.load("runs/demo-2/policy").act(np.zeros(4)).shape == (2,)
    assert ext.load("runs/demo-2/policy").is_pretrained

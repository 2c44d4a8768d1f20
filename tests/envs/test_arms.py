"""The peg insertion and the pusher."""

import os
import subprocess
import sys
from configparser import ConfigParser
from ctypes.util import find_library
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import tianshou_ext as ext
from tianshou_ext.envs import arms

mujoco = pytest.importorskip("mujoco")
PEG, PUSHER = "TianshouExt/PegInsertion-v0", "TianshouExt/Pusher-v0"


def towards(env, sites, gaps, stiffness):
    """The action of springs that pull `sites` across their `gaps`."""
    model, data, n_joints = env.unwrapped.model, env.unwrapped.data, env.action_space.shape[0]
    jacobian = np.zeros((len(sites), 3, model.nv))
    for rows, site in zip(jacobian, sites, strict=True):
        mujoco.mj_jacSite(model, data, rows, None, model.site(site).id)
    action = -(stiffness * np.asarray(gaps)) @ np.vstack(jacobian)[:, :n_joints] / model.actuator_gear[:, 0]
    return action / max(1, abs(action).max())


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("name", [PEG, PUSHER])
def test_gymnasium_s_checker(name):
    check_env(gym.make(name).unwrapped, skip_render_check=True)


@pytest.mark.parametrize(("between", "count"), [(False, 4), (True, 40)])
def test_the_hole_is_at_a_corner_or_between_them(between, count):
    env = gym.make(PEG, between=between)
    gaps = np.array([env.reset(seed=seed)[0][14:16] for seed in range(40)])
    assert len(np.unique(gaps, axis=0)) == count
    assert np.ptp(gaps, axis=0) == pytest.approx(0.2, abs=0.03 if between else 1e-6)


@pytest.mark.parametrize(("aside", "height"), [(0.0, 0.0), (0.08, 0.1)])
def test_the_peg_goes_in_only_over_the_hole(aside, height):
    env = gym.make(PEG)
    obs = env.reset(seed=0)[0]
    for t in range(100):
        target = np.tile([aside, 0, np.interp(t, [45, 80], [0.12, -0.01])], 2)
        obs, _, terminated, truncated, info = env.step(
            towards(env, ["tip", "top"], obs[14:20] - target, np.tile([150, 150, 60], 2))
        )
    assert obs[16] == pytest.approx(height, abs=0.01)
    assert (info["success"], terminated, truncated) == (not aside, False, True)


def test_the_puck_rests_until_it_is_pushed_and_can_be_pushed_to_the_goal():
    env = gym.make(PUSHER)
    start = env.reset(seed=0)[0]
    obs, reward, *_, info = env.step(np.zeros(3))
    hand, (x, y) = np.hypot(*obs[10:12]), obs[12:]
    assert (obs.tolist(), info["success"]) == (start.tolist(), False)
    assert [*info["sub_reward"], reward] == pytest.approx(-hand - 3 * abs(np.array([x, y, np.hypot(x, y)])))
    successes = []
    for t in range(49):
        obs, *_, info = env.step(towards(env, ["hand"], [*(obs[10:12] + (t > 12) * obs[12:]), 0], 15))
        successes.append(info["success"])
    assert any(successes)


def test_actions_are_clipped_and_cost_their_square():
    def first_step(action):
        env = gym.make(PEG)
        env.reset(seed=0)
        return env.step(np.full(7, action))[:2]

    (obs, reward), (wild_obs, wild_reward) = first_step(1.0), first_step(9.0)
    assert (obs.tolist(), reward) == (wild_obs.tolist(), wild_reward)
    assert first_step(0.0)[1] - reward == pytest.approx(0.07)


def test_without_mujoco_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mujoco", None)
    with pytest.raises(ext.InputError, match=r"pip install 'tianshou-ext\[robotics\]'"):
        gym.make(PUSHER)


def test_the_models_are_installed_with_the_package():
    (setup := ConfigParser()).read(Path(__file__).parents[2] / "setup.cfg")
    folder = Path(arms.__file__).parent
    assert set(folder.glob(setup["options.package_data"]["tianshou_ext.envs"])) == set(
        folder.glob("models/*")
    )


@pytest.mark.slow
@pytest.mark.skipif(not find_library("EGL_mesa"), reason="nothing here draws without a display")
def test_both_render():
    """In a process of its own, as MuJoCo chooses how to draw when it is imported."""
    script = f"""
import gymnasium as gym, tianshou_ext
for name in {PEG, PUSHER}:
    with gym.make(name, render_mode="rgb_array") as env:
        env.reset(seed=0)
        before = env.render()
        env.step(env.action_space.high)
        assert before.shape == (320, 320, 3) and (env.render() != before).any()
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"MUJOCO_GL": "egl"}, check=True)

"""A saved policy meets more data, an environment, a robot and observations that are wired otherwise."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace

import gymnasium as gym
import h5py
import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, settings

import tianshou_ext as ext
from tests.data.test_schema import DEGREES, HOME, Arm, Rig, rewirings
from tianshou_ext.algorithms.refine.report import warn_about_rewards
from tianshou_ext.algorithms.refine.trajectories import Trajectory
from tianshou_ext.data.episodes.schema import Schema
from tianshou_ext.envs import watch
from tianshou_ext.envs.watch import PATIENCE, FrozenCameras, WatchedRobot

SMALL = {"steps": 1, "batch_size": 4, "progress": False, "policy": {"width": 8, "keypoints": 0}}
IN_DEGREES = Rig(scales=dict.fromkeys(HOME, DEGREES))


class Driven(Arm):
    """Keeps the actions that it gets."""

    def __init__(self, rig):
        super().__init__(rig)
        self.got = []

    def step(self, action):
        obs, *_ = super().step(action)
        self.got.append(self.sent)
        return obs, 0.0, len(self.got) % 2 == 0, False, {}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    ext.train("bc", data=Rig().record(), out=(out := tmp_path_factory.mktemp("clone")), **SMALL)
    return out


def played(run, env, **options):
    ext.evaluate(run, env=lambda: env, episodes=1, **options)
    return env.unwrapped.got


@pytest.mark.slow
@settings(max_examples=20)
@given(rewirings().filter(lambda rewiring: rewiring[0] == Rig()))
def test_each_use_gives_the_clean_result_or_a_refusal_that_names_the_column(run, rewiring):
    _, rig, fault = rewiring
    arm = Driven(rig)
    if fault:
        for use in (
            lambda: ext.evaluate(run, data=rig.record()),
            lambda: played(run, arm if rig.joints == list(HOME) else ext.load(run).matched(arm)),
            lambda: played(
                run, Driven(replace(rig, joints=[x for x in HOME if x in rig.joints])), robot=True
            ),
        ):
            with pytest.raises(ext.InputError, match=fault):
                use()
        assert not arm.got
        return
    assert ext.evaluate(run, data=rig.record()) == pytest.approx(ext.evaluate(run, data=Rig().record()))
    if rig != Rig():
        with pytest.raises(ext.InputError, match="in the order pan, lift, elbow, height"):
            played(run, arm)
    assert played(run, ext.load(run).matched(arm), robot=True) == played(run, Driven(Rig()))


def test_a_new_policy_takes_the_order_of_its_environment(tmp_path):
    rig = Rig(list(HOME)[::-1])
    ext.train("bc", data=Rig().record(), env=lambda: Driven(rig), final_episodes=1, out=tmp_path, **SMALL)
    part = ext.load(tmp_path).deployment.schema.parts["obs/state"]
    assert part.names == rig.names
    assert part.ranges.low == pytest.approx([HOME[name] for name in rig.names], abs=0.15)


@pytest.mark.filterwarnings("ignore:the clone never earned")
@pytest.mark.parametrize(("recipe", "option"), [("bc", "init"), ("refine", "bc")])
def test_a_run_that_builds_on_another_is_held_to_its_data(recipe, option, run, tmp_path):
    options = {option: run, "out": tmp_path, "final_episodes": 1} | SMALL
    if recipe == "refine":
        options |= {"steps": 8, "warmup_updates": 0, "policy": {"assume_success": True, "width": 8}}
    for data, rig in [(IN_DEGREES, Rig()), (Rig(), IN_DEGREES)]:
        with pytest.raises(ext.InputError, match="degrees in place of radians"):
            ext.train(recipe, data=data.record(), env=lambda rig=rig: Driven(rig), **options)
    ext.train(recipe, data=Rig(list(HOME)[::-1]).record(), env=lambda: Driven(Rig()), **options)
    assert ext.load(tmp_path).deployment.schema == ext.load(run).deployment.schema


@pytest.mark.parametrize("recipe", ["bc", "skills"])
def test_further_data_does_not_move_the_bounds_under_the_weights(recipe, tmp_path):
    def data(high):
        obs = np.linspace(-1, high, 21, dtype=np.float32)[:, None]
        return ext.load_episodes([{"obs": obs, "act": 3 * obs[:-1]}] * 2)

    options = {"steps": 1, "batch_size": 4, "progress": False}
    ext.train(recipe, data=data(1), out=tmp_path / "first", **options)
    ext.train(recipe, data=data(0), init=tmp_path / "first", out=tmp_path / "more", **options)
    assert ext.load(tmp_path / "more").action_space == ext.load(tmp_path / "first").action_space


def test_an_agent_refuses_other_units_and_on_a_robot_a_frozen_camera(run):
    with pytest.raises(ext.InputError, match=r"'pan'.*degrees in place of radians"):
        ext.Agent.load(run).act(Arm(IN_DEGREES).reset()[0])
    obs, agent = Arm(Rig()).reset()[0], ext.Agent.load(run, robot=True)
    for _ in range(PATIENCE):
        agent.act(obs)
    with pytest.raises(ext.InputError, match="same frame"):
        agent.act(obs | {"state": obs["state"] + 0.1})


def test_an_exported_model_says_what_it_was_trained_on(run, tmp_path):
    ext.export(run, tmp_path / "policy.onnx")
    described = {one.key: json.loads(one.value) for one in onnx.load(tmp_path / "policy.onnx").metadata_props}
    assert described["steps_per_second"] == 30
    assert described["observations"]["obs/top"] == {"camera": True}
    for columns in (described["observations"]["obs/state"], described["action"]):
        assert columns["names"] == list(HOME)
        assert columns["usual_low"] == pytest.approx(list(HOME.values()), abs=0.15)


@pytest.mark.parametrize(
    ("is_noisy", "moves", "repeats", "stops_after"),
    [
        (True, False, 0, 30),
        (False, True, 0, 30),
        (False, False, 0, None),
        (True, True, 0.5, 60),
        (True, True, 1, None),
    ],
    ids=["a sensor", "a moving arm", "a rendered still", "a slow camera", "a picture of the goal"],
)
def test_repeated_frames_stop_a_robot_unless_they_are_ordinary(is_noisy, moves, repeats, stops_after):
    schema, (obs, _) = Schema.of(Rig().record()), Arm(Rig()).reset()
    top = replace(schema.parts["obs/top"], view=replace(schema.parts["obs/top"].view, repeats=repeats))
    cameras = FrozenCameras(Schema({"obs/top": top, "obs/state": schema.parts["obs/state"]}))
    cameras(obs | {"top": obs["top"] + is_noisy})
    cameras(obs)
    obs["state"] = obs["state"] + 0.1 * moves
    for _ in range((stops_after or 100) - 2):
        cameras(obs)
    if stops_after:
        with pytest.raises(ext.InputError, match="camera obs/top has given the same frame"):
            [cameras(obs) for _ in range(2)]


@pytest.mark.parametrize(
    ("declares", "seconds", "is_busy", "is_stopped"),
    [
        (False, 1 / 30, False, False),
        (False, 0.1, False, True),
        (False, 0.01, False, True),
        (False, 0.0001, True, False),
        (True, 0.1, False, True),
        (True, 0.1, True, False),
        (True, 0.01, False, False),
    ],
)
def test_a_robot_must_keep_the_rate_of_the_recordings(declares, seconds, is_busy, is_stopped, monkeypatch):
    class Clock:
        now = 0.0
        perf_counter = staticmethod(lambda: Clock.now)
        process_time = staticmethod(lambda: Clock.now * is_busy)

    class Timed(gym.Wrapper):
        def step(self, action):
            Clock.now += seconds
            return super().step(action)

    monkeypatch.setattr(watch, "time", Clock)
    arm = Arm(Rig(fps=30 if declares else None))
    (env := WatchedRobot(Timed(arm), Schema.of(Rig().record()))).reset()
    refusal = pytest.raises(ext.InputError, match=f"has {1 / seconds:.3g} steps a second")
    with refusal if is_stopped else nullcontext():
        for _ in range(20):
            env.step(arm.obs["state"])


@pytest.mark.parametrize(
    ("recorded", "paid"),
    [([0], [0]), ([-1], [-1, 0]), ([0, 1], [-1, -1, 0]), ([0, 1], [-1]), ([0, 1], [0, 10])],
)
def test_recorded_rewards_that_are_not_the_environments_are_refused(recorded, paid):
    with pytest.raises(ext.InputError, match="assume_success"):
        warn_about_rewards(
            np.array(paid, float), False, [Trajectory(None, None, torch.tensor(recorded), True)]
        )


def test_recorded_cameras_are_left_out_only_if_the_user_says_so(tmp_path):
    with h5py.File(data := tmp_path / "episode_0.hdf5", "w") as file:
        take = Rig().take(0)
        file["observations/images/top"], file["observations/qpos"] = take.obs["top"], take.obs["state"]
        file["action"] = take.obs["state"] + 0.01
    options = {"data": data, "out": tmp_path / "run", "steps": 1, "progress": False}
    with pytest.raises(ext.InputError, match=r"--cameras true.*--cameras false"):
        ext.train("bc", **options)
    assert not ext.train("bc", cameras=False, **options).agent.policy.observations.images


def test_a_robot_is_not_driven_from_a_thread_that_hears_no_signal(run):
    with ThreadPoolExecutor() as pool, pytest.raises(ext.InputError, match="main thread"):
        pool.submit(played, run, Driven(Rig()), robot=True).result()

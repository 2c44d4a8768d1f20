"""The adapter for LeRobot's robots and teleoperators, on fakes of their interfaces."""

import time

import numpy as np
import pytest

import tianshou_ext as ext
from tests.data.videos import SIZES, write_video_folder
from tests.record.stand_ins import GOAL, MOTORS, Follower, Leader, LeaderWithButtons, TeleopEvents, arm
from tests.record.test_devices import type_keys
from tianshou_ext.envs import clock
from tianshou_ext.envs.people import window


@pytest.fixture(autouse=True)
def _without_a_display(monkeypatch, tmp_path):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.chdir(tmp_path)


def test_names_cameras_and_rate_go_from_the_robot_into_the_data():
    robot = Follower({"top": (32, 48, 3), "wrist": (16, 16, 3)})
    leader = LeaderWithButtons(robot)
    result = ext.record(
        "demos", env=lambda: arm(robot, image_size=8, fps=200, seconds=1), person=leader, episodes=2
    )
    assert result.successes == [True, True]
    assert not (robot.is_connected or leader.is_connected)
    data = ext.load_episodes("demos")
    assert (data.column_names, data.fps) == ({"obs/state": list(MOTORS), "act": list(MOTORS)}, 200)
    shapes = {path: part.shape[1:] for path, part in data[0].obs.items()}
    assert shapes == {"images.top": (8, 12, 3), "images.wrist": (8, 8, 3), "state": (2,)}
    assert np.allclose([[one[name] for name in MOTORS] for one in robot.sent], [*data[0].act, *data[1].act])
    state = data[0].obs["state"]
    assert np.allclose(state[1:], (state[:-1] + data[0].act) / 2, atol=1e-4)
    assert abs(state[-1] - GOAL).max() < 3
    assert data[0].obs["images.top"][..., 0].mean() > 50 > data[0].obs["images.top"][..., 1].mean()
    assert set(ext.load_episodes("demos", cameras="top", image_size=16)[0].obs) == {"images.top", "state"}


def test_a_recording_joins_a_folder_that_lerobot_wrote(tmp_path):
    write_video_folder(tmp_path / "theirs")
    robot = Follower({name.rpartition(".")[2]: (*size, 3) for name, size in SIZES.items()})
    robot.send_action, robot.action_features = lambda action: action, {"grip": float}
    robot.get_observation = lambda: (
        {"pan.pos": 1.0, "lift.pos": 2.0}
        | {name: np.zeros(shape, np.uint8) for name, shape in robot.cameras.items()}
    )
    ext.record("ours", env=lambda: arm(robot, fps=10, seconds=0.1), person=lambda _: [0.5], episodes=1)
    theirs, both = (ext.load_episodes(data, cameras=True) for data in ("theirs", ["theirs", "ours"]))
    assert len(both) == len(theirs) + 1
    assert both[-1].obs.keys() == theirs[0].obs.keys()
    unpaid = ext.load_episodes(["theirs", "ours"], cameras=True, keys={"rew": None})
    assert [one.rew for one in unpaid] == [None] * len(both)


@pytest.fixture
def now(monkeypatch):
    """Holds a time that only sleeping moves on."""
    now = [0.0]
    monkeypatch.setattr(clock.time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(clock.time, "sleep", lambda seconds: now.append(now.pop() + seconds))
    return now


def test_a_slow_camera_does_not_delay_the_later_steps_of_a_person(now):
    robot, delays, ends = Follower(), iter([0.01, 0.08, 0, 0]), []
    robot.get_observation = lambda: time.sleep(next(delays)) or Follower.get_observation(robot)
    env = ext.Teleoperated(arm(robot, fps=10, seconds=1), LeaderWithButtons(robot))
    env.reset()
    for _ in range(3):
        env.step(np.zeros(2))
        ends.append(now[0])
    env.close()
    assert ends == pytest.approx([0.18, 0.2, 0.3])


def test_the_clock_waits_for_the_tick_and_never_hurries(now):
    env, sent = arm(Follower(), fps=10, seconds=1), []
    env.reset()
    for work in (0.02, 0.07, 0.35, 0.0, 0.0):
        time.sleep(work)
        env.step(np.zeros(2))
        sent.append(now[0])
    env.close()
    assert sent == pytest.approx([0.1, 0.2, 0.55, 0.65, 0.75])


def test_bounds_clip_and_wheels_stop_between_episodes():
    robot = Follower(motors=("pan.pos", "x.vel"))
    env = arm(robot, bounds={"x.vel": (-1, 1)}, seconds=0.002)
    obs, info = env.reset()
    assert info["resting_action"].tolist() == [obs[0], 0]
    assert [env.step([500, 3])[3] for _ in range(2)] == [False, True]
    env.reset()
    env.step([2, -1])
    env.close()
    assert [list(one.values()) for one in robot.sent] == [[500, 1], [500, 1], [500, 0], [2, -1], [2, 0]]


def test_a_teleoperators_buttons_take_over_and_discard():
    robot = Follower()
    env = ext.Teleoperated(arm(robot), leader := LeaderWithButtons(robot))
    env.reset()
    infos = [env.step(np.float32([100, -100]) * 0.3)[4] for _ in range(4)]
    assert [info["is_intervention"] for info in infos] == [False, False, True, True]
    leader.get_teleop_events = lambda: dict.fromkeys(TeleopEvents, True) | {TeleopEvents.SUCCESS: False}
    assert env.step(np.zeros(2))[4]["verdict"] == "discard"
    env.close()


def test_a_leader_arm_takes_over_while_shift_is_held(monkeypatch):
    monkeypatch.setattr(window, "HIDDEN", ())
    robot = Follower()
    env = ext.Teleoperated(arm(robot), Leader(robot))
    type_keys("space")
    env.reset()
    type_keys("+left_shift")
    assert [env.step(np.zeros(2))[4]["is_intervention"] for _ in range(2)] == [False, True]
    type_keys("return")
    assert env.step(np.zeros(2))[1:3] == (1, True)
    env.close()


def test_without_a_display_a_leader_arm_still_records():
    robot = Follower()
    assert ext.record("demos", env=lambda: arm(robot), person=Leader(robot), episodes=1).lengths == [12]


def unplugged(device):
    device.is_plugged_in = False
    return device


def gamepad(robot):
    device = LeaderWithButtons(robot)
    device.action_features = {"dtype": "float32", "shape": (2,), "names": {"delta_x": 0, "delta_y": 1}}
    return device


def shrunk(robot):
    robot.observation_features["top"] = (32, 32, 3)
    return arm(robot)


@pytest.mark.parametrize(
    ("env", "person", "message"),
    [
        (
            lambda x: arm(unplugged(x)),
            Leader,
            "cannot connect the robot Follower: ConnectionError: Could not",
        ),
        (arm, lambda x: unplugged(Leader(x)), "cannot connect the teleoperator Leader"),
        (arm, gamepad, "gives delta_x, delta_y, and not the actions pan.pos, lift.pos"),
        (lambda x: arm(x, bounds={"pan": (0, 1)}), Leader, "bounds names 'pan'"),
        (lambda x: arm(type(x)), Leader, "takes a Robot of LeRobot"),
        (shrunk, Leader, r"the camera top gave uint8 frames of \(16, 16, 3\)"),
    ],
)
def test_a_device_that_is_absent_or_does_not_fit_moves_nothing(env, person, message, tmp_path):
    robot = Follower({"top": (16, 16, 3)})
    with pytest.raises(ext.InputError, match=message):
        ext.record("demos", env=lambda: env(robot), person=person(robot))
    assert not (robot.sent or robot.is_connected or list(tmp_path.iterdir()))


def test_one_robot_is_not_opened_twice():
    env = arm(Follower())
    with pytest.raises(ext.InputError, match=r"in use already.*pass --robot"):
        arm(Follower())
    env.close()
    arm(Follower()).close()

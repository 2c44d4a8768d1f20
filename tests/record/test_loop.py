"""The robot's page, from its first command to its last, on a stand-in for LeRobot's arms."""

import re
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import tianshou_ext as ext
from tests.commands import run
from tests.record.stand_ins import Follower, LeaderWithButtons
from tianshou_ext.algorithms.refine import policy as refine_policy
from tianshou_ext.envs.clock import Clock

PAGE = Path(__file__).parents[2] / "docs/robot.md"
CLONE = "--{0}steps 30 --{0}policy.width 32"
SMALL = {
    "record": "--episodes 4",
    "train bc": f"{CLONE.format('')} --progress false",
    "eval": "--episodes 2",
    "train refine": f"{CLONE.format('pretrain.')} --steps 60 --eval-episodes 2 --final-episodes 1 "
    "--warmup-updates 1 --batch-size 8 --progress false",
}


@pytest.fixture
def robot(monkeypatch):
    """LeRobot's modules give it and its leader, with small frames, short episodes and no waiting."""
    robot, adapt = Follower({"top": (24, 32, 3)}), ext.lerobot_env
    modules = {
        "cameras.opencv": {"OpenCVCameraConfig": dict},
        "robots.so_follower": {"SO101Follower": lambda _: robot, "SO101FollowerConfig": dict},
        "teleoperators.so_leader": {
            "SO101Leader": lambda _: LeaderWithButtons(robot),
            "SO101LeaderConfig": dict,
        },
    }
    for name, members in modules.items():
        monkeypatch.setitem(sys.modules, f"lerobot.{name}", SimpleNamespace(**members))
    small = {"seconds": 0.4, "image_size": 24, "reset": Follower.go_home}
    monkeypatch.setattr(ext, "lerobot_env", lambda robot, **options: adapt(robot, **options | small))
    monkeypatch.setattr(Clock, "wait", lambda _: None)
    monkeypatch.setattr(refine_policy, "CLONE_UPDATES", 5)
    return robot


@pytest.mark.slow
def test_the_loop_runs_as_the_page_gives_it(robot, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    names, sent = {"tianshou_ext": ext}, {}
    text = PAGE.read_text().partition("## The loop in a simulator")[0]  # which is a benchmark
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", text, re.M | re.S):
        if file := re.match(r"# (\w+\.py)\n", code):
            Path(file[1]).write_text(code)
        elif language == "python":
            exec(code, names)
        else:
            command, before = code.removeprefix("tianshou-ext ").strip(), len(robot.sent)
            small = next((flags for start, flags in SMALL.items() if command.startswith(start)), "")
            assert run(f"{command} {small}") == 0
            sent[command] = np.array([list(action.values()) for action in robot.sent[before:]])
        assert not robot.is_connected

    steps = [command.split()[0] for command in sent]
    assert steps == ["record", "inspect", "train", "eval", "record", "train", "export"]
    assert [bool(len(actions)) for actions in sent.values()] == ["--robot" in command for command in sent]
    data = list(ext.load_episodes("demos"))
    assert [(one.success, one.takeover) for one in data[:4]] == [(True, None)] * 4
    assert any(one.takeover is not None and 0 < one.takeover.mean() < 1 for one in data[4:])
    assert np.allclose(np.concatenate([one.act for one in data[4:]]), list(sent.values())[4])
    assert all(Path(name).stat().st_size for name in ("frames.png", "reports/clone/index.html", "arm.onnx"))
    assert (
        run("record --env other_arm.py:make --person tests.record.stand_ins:go_right --robot --out other")
        == 0
    )

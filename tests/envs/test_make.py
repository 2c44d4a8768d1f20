"""Environments by id, module and file."""

import json
import re
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from tests.commands import SHORT, run
from tests.tasks import Line
from tianshou_ext import InputError
from tianshou_ext.envs import packages
from tianshou_ext.envs.make import import_named, limited, make_env

BRIEF = f"{SHORT} --n-envs 2 --steps 40 --batch-size 8 --eval-every 40 --eval-episodes 1"
SOURCE = """
from {sibling} import GOAL
from tests.tasks import Line

def make(limit=12):
    return Line(limit, GOAL)
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def write_env(path, sibling, goal):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(SOURCE.format(sibling=sibling))
    Path(path).with_stem(sibling).write_text(f"GOAL = {goal}")


def test_a_file_is_never_confused_with_a_module_of_its_name():
    write_env("json.py", "near_goal", 0.3)
    write_env("far away/json.py", "far_goal", 0.9)
    near, far = make_env("json.py:make", {"limit": 5}), make_env("far away/json.py:make")
    assert (near.goal, near.limit, far.goal) == (0.3, 5, 0.9)
    assert import_named("./json.py:make") is import_named("json.py:make")


def test_a_file_trains_in_subprocesses_as_it_does_inline():
    write_env("tasks/mine.py", "my_goal", 0.1)
    for workers in ("inline", "subprocess"):
        assert run(f"train sac --env tasks/mine.py:make {BRIEF} --env-workers {workers} --out {workers}") == 0
    assert Path("inline/progress.csv").read_text() == Path("subprocess/progress.csv").read_text()


@pytest.mark.parametrize(
    ("name", "source", "cause"),
    [
        ("mine.py", "", "as in mine.py:make"),
        ("other.py:make", "", "there is no file"),
        ("mine.py:make", "", "mine.py has no function 'make'"),
        ("mine.py:make", "def make(:", r"SyntaxError: .*mine.py, line 1"),
        ("mine.py:make", "def make():\n  return gym", r"NameError: .*'gym'.*mine.py, line 2"),
        ("mine.py:make", "def make(): ...", "gave NoneType"),
    ],
)
def test_a_faulty_file_is_named_with_the_cause(name, source, cause):
    Path("mine.py").write_text(source)
    with pytest.raises(InputError, match=cause):
        make_env(name)


def test_a_known_package_is_imported_in_silence(monkeypatch, capsys, recwarn):
    Path("chatty.py").write_text(
        "import gymnasium, sys, warnings\n"
        "print('hello'); print('news', file=sys.stderr); warnings.warn('old')\n"
        "gymnasium.register('chatty/Line-v0', 'tests.tasks:Line')"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(packages, "PACKAGES", [packages.Package("chatty/", "chatty", "chatty")])
    assert make_env("chatty/Line-v0", {"goal": 0.5}).unwrapped.goal == 0.5
    assert (*capsys.readouterr(), len(recwarn)) == ("", "", 0)


@pytest.mark.parametrize(
    ("name", "module", "install"),
    [
        ("gym_aloha/AlohaInsertion-v0", "gym_aloha", "gym-aloha"),
        ("PickCube-v1", "mani_skill.envs", "mani-skill"),
        ("dm_control/none-such-v0", "shimmy", "tianshou-ext[control]"),
    ],
)
def test_a_missing_package_says_what_to_install(name, module, install, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=re.escape(f"pip install '{install}'")):
        make_env(name)


@pytest.mark.parametrize("module", ["gymnasium_robotics", "minigrid"])
def test_the_pattern_of_a_package_covers_its_ids(module):
    pytest.importorskip(module)
    (pattern,) = [package.ids for package in packages.PACKAGES if package.module == module]
    homes = {name: str(spec.entry_point) for name, spec in gym.registry.items()}
    # Gymnasium-Robotics also takes over old MuJoCo ids, which Gymnasium knows already.
    ids = [name for name, home in homes.items() if home.startswith(module) and ".envs.mujoco." not in home]
    assert ids
    assert [name for name in ids if not re.match(pattern, name)] == []


class OpensMicrowave(gym.Wrapper):
    def step(self, action):
        if self.np_random.random() < 0.3:
            self.unwrapped.data.qpos[22] = -0.75
        return self.env.step(action)


def kitchen():
    options = {"tasks_to_complete": ["microwave", "kettle"], "max_episode_steps": 8}
    return OpensMicrowave(make_env("FrankaKitchen-v1", options))


@pytest.mark.skipif(gym.__version__.startswith("0."), reason="its Kitchen needs Gymnasium 1")
@pytest.mark.slow
def test_kitchen_trains_past_a_completed_task():
    assert run(f"train sac --env {__name__}:kitchen {BRIEF} --final-episodes 1 --out run") == 0
    assert json.loads(Path("run/result.json").read_text())["env_steps"] == 40
    assert max(pd.read_csv("run/progress.csv")["train/return"].dropna()) > 0


def test_an_edited_file_is_read_again(tmp_path):
    for goal in (1, 2):
        (file := tmp_path / "mine.py").write_text(
            f"from tests.tasks import Line\nmake = lambda: Line(goal={goal})"
        )
        assert make_env(f"{file}:make").goal == goal


def test_an_episode_without_an_end_is_refused_and_not_cut(monkeypatch):
    monkeypatch.setattr("tianshou_ext.envs.make.LONGEST_EPISODE", 3)
    (env := limited(Line())).reset()
    assert not any(env.step(np.float32([2]))[3] for _ in range(3))
    with pytest.raises(InputError, match="not ended after 3 steps: give the environment a limit"):
        env.step(np.float32([2]))

"""Matching recorded observations to an environment, and the environment that a data set names."""

import json

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict
from minari.data_collector import EpisodeBuffer

from tests.commands import run
from tianshou_ext import Episodes, InputError, load, load_episodes
from tianshou_ext.commands.inspect import inspect_data
from tianshou_ext.data.episodes.episode import RecordedEnv
from tianshou_ext.data.episodes.validation import matching_keys
from tianshou_ext.envs.recorded import usable_env
from tianshou_ext.runs.config import DataConfig
from tianshou_ext.runs.folder import RunFolder

BRIEF = "--steps 2 --batch-size 8 --progress false"


def space(**sizes):
    return Dict({name: Box(-1, 1, (n,)) if isinstance(n, int) else n for name, n in sizes.items()})


def recorded(obs):
    columns = {name: np.zeros((4, n)) for name, n in obs.items()} if isinstance(obs, dict) else np.zeros(obs)
    return load_episodes([{"obs": columns}])


@pytest.mark.parametrize(
    ("obs", "wanted", "keys"),
    [
        ((4, 3), Box(-1, 1, (3,)), None),
        ((4, 3), space(joints=3), None),
        ((4, 3), space(goal=2, joints=3), ["joints"]),
        ((4,), space(goal=2, height=1), ["height"]),
        ((4, 3), space(goal=2, arm=space(joints=3, grip=1)), ["arm/joints"]),
        ((4, 3), space(achieved_goal=3, desired_goal=3, observation=3), ["observation"]),
        ({"a": 1, "b": 2}, space(a=1, b=2), None),
        ({"c": 3, "a": 1, "unused": 4}, space(a=1, b=2, c=3), ["a", "c"]),
        (
            {"a": 1, "c": 9},
            space(a=1, b=2, c=3),
            ["a", "c"],
        ),  # so that the wrong shape is refused, not dropped
    ],
)
def test_the_data_chooses_the_parts_that_it_holds(obs, wanted, keys):
    assert matching_keys(recorded(obs), wanted) == keys


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        (space(left=3, right=3), "left, right: .*obs_keys"),
        (space(a=1, b=2), r"shape \(3,\).*a \(1,\), b \(2,\)"),
    ],
)
def test_flat_data_that_fits_no_part_or_several_is_refused(wanted, message):
    with pytest.raises(InputError, match=message):
        matching_keys(recorded((4, 3)), wanted)


def test_a_part_under_another_name_is_not_left_out_unseen():
    with pytest.raises(InputError, match="it has object, and the environment object-state"):
        matching_keys(recorded({"arm": 2, "object": 3}), space(arm=2, **{"object-state": 3}))


class Joints(gym.Env):
    observation_space = Box(-np.inf, np.inf, (2,))

    def __init__(self, unit=1.0, bound=2.0, fps=30, dtype="float32"):
        self.unit, self.metadata = unit, {"render_fps": fps}
        self.action_space = Box(-float(bound), float(bound), (2,), dtype)

    def reset(self, *, seed=None, options=None):
        return np.float32([1.0, -1.4]) * self.unit, {}


@pytest.mark.parametrize(
    ("known", "settings", "problem"),
    [
        ({}, {}, None),
        ({}, {"unit": 57.3}, "degrees in place of radians"),
        ({}, {"fps": 10}, "10 steps a second"),
        ({}, {"dtype": "int64"}, "a Box of floats"),
        ({"action_units": "unit"}, {"bound": "inf"}, "--action-units env"),
        ({"tasks": ["push", "pull"]}, {}, "does not say which of 'pull', 'push'"),
    ],
)
def test_inspect_does_not_say_fits_of_what_training_refuses(known, settings, problem, tmp_path):
    path = np.linspace([1.0, -1.4], [1.3, -1.1], 12)
    episodes = load_episodes([{"obs": path, "act": path[1:]}])
    if "tasks" in known:
        episodes = episodes.as_task("push") + episodes.as_task("pull")
    vars(episodes).update(known, fps=30)
    episodes.save(file := tmp_path / "takes.npz")
    summary = inspect_data(DataConfig(data=str(file)), f"{__name__}:Joints", settings)
    assert summary["fits"] == (problem is None) and (problem or "") in "".join(summary["problems"])


def test_inspect_names_the_part_that_flat_data_fits(tmp_path, capsys):
    load_episodes([{"obs": np.zeros((4, 1)), "act": np.full((3, 1), 2.0)}]).save(tmp_path / "flat.npz")
    assert run(f"inspect {tmp_path}/flat.npz --env tests.tasks:DictLine") == 0
    assert capsys.readouterr().out.endswith("DictLine, as its observation's arm/x\n")


@pytest.fixture
def pendulum_set(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    rng, last = np.random.default_rng(0), np.arange(12) == 11
    episode = EpisodeBuffer(
        observations=rng.uniform(-1, 1, (13, 3)).astype(np.float32),
        actions=rng.uniform(-2, 2, (12, 1)).astype(np.float32),
        rewards=np.zeros(12),
        terminations=last & False,
        truncations=last,
    )
    env = gym.make("Pendulum-v1", g=5.0, max_episode_steps=12, render_mode="rgb_array")
    minari.create_dataset_from_buffers("swing-v0", [episode] * 3, env=env)
    return tmp_path / "swing-v0"


@pytest.mark.filterwarnings("ignore::UserWarning")
class TestMinariEnvironment:
    def test_it_stays_with_the_episodes(self, pendulum_set, tmp_path):
        episodes = load_episodes(pendulum_set, action_units="unit")
        (episodes + episodes.filter(bool)).save(tmp_path / "saved.npz")
        assert load_episodes(tmp_path / "saved.npz").env == (
            "Pendulum-v1",
            {"g": 5.0, "max_episode_steps": 12},
        )
        assert (episodes + load_episodes(list(episodes), action_units="unit")).env is None

    def test_inspect_names_it(self, pendulum_set, capsys):
        assert run(f"inspect {pendulum_set} --json") == 0
        summary = json.loads(capsys.readouterr().out)
        assert summary["recorded_in"] == {"id": "Pendulum-v1", "kwargs": {"g": 5.0, "max_episode_steps": 12}}

    @pytest.mark.parametrize(
        "change", [{"id": "os:getcwd"}, {"id": "file.py:make"}, {"additional_wrappers": [{"name": "Mine"}]}]
    )
    def test_one_that_needs_code_is_not_taken(self, pendulum_set, change):
        file = pendulum_set / "data/metadata.json"
        metadata = json.loads(file.read_text())
        spec = json.dumps(json.loads(metadata["env_spec"]) | change)
        file.write_text(json.dumps(metadata | {"env_spec": spec}))
        assert load_episodes(pendulum_set).env is None

    def test_a_run_defaults_to_it(self, pendulum_set, tmp_path):
        assert run(f"train skills --data {pendulum_set} {BRIEF} --out {tmp_path}/run") == 0
        assert RunFolder(tmp_path / "run").environment() == (
            "Pendulum-v1",
            {"g": 5.0, "max_episode_steps": 12},
        )
        assert json.loads((tmp_path / "run/result.json").read_text())["length"] == 12


@pytest.mark.parametrize(("name", "cause"), [("Absent-v0", "cannot make"), ("Pendulum-v1", "shape")])
def test_a_recorded_environment_that_cannot_serve_is_left_with_a_warning(name, cause):
    with pytest.warns(UserWarning, match=f"{name}, is not used: .*{cause}"):
        assert usable_env(Episodes(recorded((4, 2)), env=RecordedEnv(name, {}))) is None


@pytest.mark.parametrize("recipe", ["skills", "icvf"])
def test_flat_data_trains_for_its_part_of_a_dict(recipe, tmp_path):
    rng = np.random.default_rng(0)
    episodes = [{"obs": rng.uniform(-1, 1, (13, 1)), "act": rng.uniform(1, 3, (12, 1))} for _ in range(3)]
    load_episodes(episodes).save(data := tmp_path / "flat.npz")
    assert run(f"train {recipe} --data {data} --env tests.tasks:DictLine {BRIEF} --out {tmp_path}/run") == 0
    assert load(tmp_path / "run").frame_preprocessor.keys == ["arm/x"]
